"""Examples in bulk, as arrays, for training and verification."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Int

from circuits.tasks.brasp import SEPARATOR
from circuits.tasks.counter import Counter
from circuits.tasks.counter_states import States, stratum_of
from circuits.tasks.examples import Example

UNSCORED = -100
"""In place of an answer that counts for neither loss nor accuracy."""


@dataclass(frozen=True)
class Rows:
    tokens: Int[np.ndarray, "row pos"]
    """Padded on the right, where no query can see it."""
    queries: Int[np.ndarray, "row target"]
    answers: Int[np.ndarray, "row target"]
    strata: Int[np.ndarray, "row"]

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, index: slice | np.ndarray) -> "Rows":
        return Rows(
            self.tokens[index], self.queries[index], self.answers[index], self.strata[index]
        )

    @classmethod
    def of(cls, examples: Sequence[Example]) -> Self:
        """The examples must have equally many targets."""
        tokens = np.zeros((len(examples), max(len(e.tokens) for e in examples)), np.int64)
        for row, example in zip(tokens, examples, strict=True):
            row[: len(example.tokens)] = example.tokens
        queries = np.array([[target.query for target in e.targets] for e in examples])
        answers = np.array([[target.answer for target in e.targets] for e in examples])
        return cls(tokens, queries, answers, np.array([e.stratum for e in examples]))


def counter_streams(task: Counter, states: States) -> np.ndarray:
    """The numbers of each stream that ends with a state and its successor, as [row, number]."""
    steps = np.arange(2 - task.numbers, 2).astype(np.uint64)  # negative steps wrap around
    return (states[:, None] + steps) & np.uint64(2**task.bits - 1)


def counter_rows(task: Counter, states: States, every_increment: bool = False) -> Rows:
    """What `Counter.example` gives, scored on the last increment unless told otherwise."""
    n = task.bits
    shifts = np.arange(n, dtype=np.uint64)[:: -1 if task.endian == "big" else 1]
    grid = np.full((len(states), task.numbers, n + 1), SEPARATOR)
    grid[..., :n] = counter_streams(task, states)[..., None] >> shifts & np.uint64(1)
    tokens = grid.reshape(len(states), -1)[:, :-1]
    scored = np.arange(1 if every_increment else task.numbers - 1, task.numbers)
    predicted = (scored[:, None] * (n + 1) + np.arange(n)).ravel()
    queries = np.tile(predicted - 1, (len(states), 1))
    return Rows(tokens, queries, tokens[:, predicted], stratum_of(states))
