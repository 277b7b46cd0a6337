"""Examples as padded tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.tasks.examples import Example


@dataclass(frozen=True)
class Batch:
    """Rows are padded on the right, which causal attention never sees, with their last token."""

    rows: list[int]
    """Where each row is in the list of examples."""
    examples: list[Example]
    tokens: Int[Tensor, "batch pos"]
    lengths: Int[Tensor, "batch"]
    """Of the whole examples, even where `tokens` stops at the last query, less continuations."""
    continued: bool
    queries: Int[Tensor, "batch target"]
    """A row with fewer targets than the others repeats its last."""
    answers: Int[Tensor, "batch target token"]
    rivals: Int[Tensor, "batch target token"]
    """Both are padded with -1."""
    slots: Int[np.ndarray, "batch target"]
    """Where each target is among the targets of all the examples."""
    shared: int = 0
    """Every row has the same tokens before this position."""
    start: int = 0
    """Nothing is read or replaced before this position."""

    @classmethod
    def of(
        cls, examples: Sequence[Example], end: int, device: torch.device, width: int | None = None
    ) -> Self:
        """All these examples in their own order, with their tokens up to `end`.

        Each row is padded to `width` targets, or else to the most that any of them has.
        """
        width = width or max(len(e.targets) for e in examples)
        offsets = target_offsets(examples)[:, None]
        targets = [[*e.targets, *e.targets[-1:] * (width - len(e.targets))] for e in examples]
        return cls(
            rows=list(range(len(examples))),
            examples=list(examples),
            tokens=padded([e.tokens for e in examples], end, device),
            lengths=torch.tensor([len(e.tokens) - e.continuation for e in examples], device=device),
            continued=any(e.continuation for e in examples),
            queries=torch.tensor([[t.query for t in row] for row in targets], device=device),
            answers=_sets([[(t.answer, *t.also_right) for t in row] for row in targets], device),
            rivals=_sets([[(t.rival, *t.also_wrong) for t in row] for row in targets], device),
            slots=np.minimum(offsets[:-1] + np.arange(width), offsets[1:] - 1),
        )

    def as_rows(self, rows: list[int], offsets: Int[np.ndarray, "examples_plus_one"]) -> Self:
        """As these rows of a longer list of examples, whose `target_offsets` are given."""
        return replace(self, rows=rows, slots=self.slots - self.slots[:, :1] + offsets[rows, None])

    def at_queries(
        self, values: Float[Tensor, "batch span ..."]
    ) -> Float[Tensor, "batch target ..."]:
        """Pick the queries out of values for the positions from `start` on."""
        rows = torch.arange(len(self.rows), device=values.device)
        return values[rows[:, None], self.queries - self.start]


def padded(
    rows: Sequence[Sequence[int]], width: int, device: torch.device
) -> Int[Tensor, "batch width"]:
    filled = [[*row[:width], *row[-1:] * (width - len(row))] for row in map(list, rows)]
    return torch.tensor(filled, device=device)


def target_offsets(examples: Sequence[Example]) -> Int[np.ndarray, "examples_plus_one"]:
    """Example i owns the targets from `offsets[i]` up to `offsets[i + 1]`."""
    return np.cumsum([0, *(len(example.targets) for example in examples)])


def _sets(
    rows: list[list[tuple[int, ...]]], device: torch.device
) -> Int[Tensor, "batch target token"]:
    size = max(len(tokens) for row in rows for tokens in row)
    filled = [[tokens + (-1,) * (size - len(tokens)) for tokens in row] for row in rows]
    return torch.tensor(filled, device=device)
