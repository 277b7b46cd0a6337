"""Examples as padded tensors, grouped so that little is spent on padding."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.tasks.examples import Example

_MAX_PADDING = 0.2
"""How much padding a batch may have for each real token, once it is past `_SMALL_BATCH`."""
_SMALL_BATCH = 0.05
"""The share of the token budget below which the cost of another pass outweighs padding."""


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
    shared: int
    """Every row has the same tokens before this position."""
    start: int
    """Nothing is read or replaced before this position."""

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


def plan_batches(
    examples: Sequence[Example],
    starts: Sequence[int],
    ends: Sequence[int],
    shared: int,
    budget: int,
    device: torch.device,
    copies: int = 1,
    done: Container[int] = (),
) -> Iterator[Batch]:
    """Batches of at most `budget` tokens past the shared prefix, or of a single row.

    `copies` is how many times over a batch will be run at once, which makes its padding dearer.
    The rows in `done` are left out.
    """
    offsets = target_offsets(examples)
    firsts = {row: max(start, shared) for row, start in enumerate(starts) if row not in done}
    for rows in _groups(firsts, ends, shared, budget, copies):
        chosen = [examples[row] for row in rows]
        width = max(len(example.targets) for example in chosen)
        targets = [[*e.targets, *e.targets[-1:] * (width - len(e.targets))] for e in chosen]
        first, last = offsets[rows][:, None], offsets[1:][rows][:, None] - 1
        yield Batch(
            rows=rows,
            examples=chosen,
            tokens=padded([e.tokens for e in chosen], max(ends[row] for row in rows), device),
            lengths=torch.tensor([len(e.tokens) - e.continuation for e in chosen], device=device),
            continued=any(e.continuation for e in chosen),
            queries=torch.tensor([[t.query for t in row] for row in targets], device=device),
            answers=_sets([[(t.answer, *t.also_right) for t in row] for row in targets], device),
            rivals=_sets([[(t.rival, *t.also_wrong) for t in row] for row in targets], device),
            slots=np.minimum(first + np.arange(width), last),
            shared=shared,
            start=min(starts[row] for row in rows),
        )


def _sets(
    rows: list[list[tuple[int, ...]]], device: torch.device
) -> Int[Tensor, "batch target token"]:
    size = max(len(tokens) for row in rows for tokens in row)
    filled = [[tokens + (-1,) * (size - len(tokens)) for tokens in row] for row in rows]
    return torch.tensor(filled, device=device)


def _groups(
    starts: Mapping[int, int], ends: Sequence[int], shared: int, budget: int, copies: int
) -> Iterator[list[int]]:
    group: list[int] = []
    end = needed = 0
    for row in sorted(starts, key=lambda row: (starts[row], ends[row])):
        span = ends[row] - starts[row]
        if group:
            size, longest = len(group) + 1, max(end, ends[row])
            work = size * (longest - starts[group[0]])
            wasteful = (work - needed - span) * copies > _MAX_PADDING * (
                needed + span
            ) + _SMALL_BATCH * budget
            if wasteful or size * (longest - shared) > budget:
                yield group
                group, end, needed = [], 0, 0
        group.append(row)
        end, needed = max(end, ends[row]), needed + span
    if group:
        yield group
