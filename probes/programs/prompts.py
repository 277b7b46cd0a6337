"""Many prompts as arrays, on which the steps of a program are computed all at once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int

if TYPE_CHECKING:
    from probes.programs.steps import Step

NONE = -1
"""The token outside a prompt, which `program.py` knows as None."""
_CACHED_BYTES = 2**28

Values = Int[np.ndarray, "row"]


class Alphabet:
    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = tuple(symbols)
        self.numerals = {i: int(s) for i, s in enumerate(symbols) if re.fullmatch(r"-?\d{1,4}", s)}
        others = (i for i in range(len(symbols)) if i not in self.numerals)
        worth = self.numerals | {token: rank for rank, token in enumerate(others)}
        self.values = np.array([*(worth[i] for i in range(len(symbols))), 0], np.int32)
        """By token, with `NONE` last: a numeral's number, or a rank among the other symbols."""

    def spelt(self, numbers: Values) -> Values:
        """The token that is `str` of each number, or `NONE`."""
        distinct, which = np.unique(numbers, return_inverse=True)
        ids = {symbol: i for i, symbol in enumerate(self.symbols)}
        return np.array([ids.get(str(number), NONE) for number in distinct.tolist()])[which]


class Prompts:
    """Each is answered at its last token."""

    def __init__(self, alphabet: Alphabet, tokens: Int[np.ndarray, "pos row"]) -> None:
        """`tokens` is `NONE` after the end of a prompt."""
        self.alphabet, self.tokens = alphabet, np.ascontiguousarray(tokens, np.int16)
        self.inside = self.tokens != NONE
        self.last = self.inside.sum(0, dtype=np.int32) - 1
        self.rows = np.arange(len(self))
        self.places = np.arange(len(tokens), dtype=np.int32)[:, None]
        self.fixed: dict[Step, np.ndarray] = {}
        """Steps that have been set by hand, and so are not computed."""
        self._computed: dict[Step, np.ndarray] = {}
        self._bytes = 0

    @classmethod
    def cut(cls, alphabet: Alphabet, tokens: Int[np.ndarray, "row pos"], last: Values) -> Prompts:
        kept = np.arange(tokens.shape[1])[:, None] <= last
        return cls(alphabet, np.where(kept, tokens.T.astype(np.int16, order="C"), NONE))

    def __len__(self) -> int:
        return self.tokens.shape[1]

    def __getitem__(self, rows: np.ndarray | slice) -> Prompts:
        return Prompts(self.alphabet, self.tokens[:, rows])

    def __add__(self, other: Prompts) -> Prompts:
        return Prompts(self.alphabet, np.concatenate([self.tokens, other.tokens], 1))

    @cached_property
    def values(self) -> Int[np.ndarray, "pos row"]:
        return self.alphabet.values[self.tokens]

    def of(self, step: Step) -> np.ndarray:
        """The step's value on each prompt or, for a mark, at each token of each."""
        if self.fixed and step in self.fixed:
            return self.fixed[step]
        if (found := self._computed.get(step)) is None:
            if self._bytes > _CACHED_BYTES:
                self._computed, self._bytes = {}, 0
            found = self._computed[step] = step.compute(self)
            self._bytes += found.nbytes
        return found

    def number(self, step: Step) -> Values:
        found = self.of(step)
        return self.alphabet.values[found] if step.gives == "token" else found

    def is_numeric(self, step: Step) -> bool:
        """Whether it gives numbers, truth values, or only numerals."""
        return step.gives != "token" or bool(
            np.isin(self.of(step), [*self.alphabet.numerals]).all()
        )

    def at(self, places: Values) -> Values:
        """The token at one place of each prompt."""
        inside = (places >= 0) & (places <= self.last)
        return np.where(inside, self.tokens[places * inside, self.rows], NONE)

    def earlier(self, back: int) -> Int[np.ndarray, "pos row"]:
        """At each place, the token this far before it."""
        shifted = np.full_like(self.tokens, NONE)
        shifted[back:] = self.tokens[: max(len(shifted) - back, 0)]
        return shifted

    def symbols(self, row: int) -> list[str]:
        return [self.alphabet.symbols[x] for x in self.tokens[: self.last[row] + 1, row].tolist()]


def cells(columns: Sequence[np.ndarray], rows: int) -> Values:
    """Numbers the rows from 0, so that those which are equal in every column share a number."""
    found = np.zeros(rows, np.int64)
    for column in columns:
        found = np.unique(refined(found, column), return_inverse=True)[1]
    return found


def refined(numbers: Values, column: Values) -> Values:
    """As `cells` with one more column, but quicker, since it leaves gaps in the numbers."""
    low = int(column.min())
    return numbers * (int(column.max()) - low + 1) + (column - low)
