"""Mean ablation's replacement: a component's average output at each position."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from copy import copy

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.tasks.examples import Example, shared_prefix
from probes.engine.base import Engine, Replacement
from probes.engine.batches import Batch, padded
from probes.engine.interventions import Activations
from probes.graph.sites import Tap

LineUp = Callable[[Example], Sequence[Hashable]]
"""Gives each token of a prompt a key. Tokens with equal keys are averaged together."""


def from_the_end(example: Example) -> Sequence[Hashable]:
    return range(len(example.tokens) - example.continuation - 1, -1, -1)


class Mean(Replacement):
    """The mean over `references` at each position.

    Positions in the prefix that all rows share count from the start. By default the others count
    from the end, so that in prompts of different lengths a query is averaged with queries.
    """

    def __init__(
        self,
        engine: Engine,
        examples: Sequence[Example],
        references: Sequence[Example],
        taps: Collection[Tap],
        folds: Sequence[int] | None = None,
        line_up: LineUp = from_the_end,
    ) -> None:
        """`taps` are measured at once, and any other when it is first asked for.

        `folds` sorts the references into independent groups, numbered from 0.
        Each fold gives one *replicate*: the mean, moved towards that fold's own mean by as much as
        sampling is likely to have moved it from the true one.
        """
        rows = [*examples, *references]
        self._prefix = min(
            shared_prefix(row.tokens for row in rows), *(row.targets[0].query for row in rows)
        )
        self._line_up, self._start = line_up, rows[0].tokens[: self._prefix]
        keys = dict.fromkeys(
            key for each in references for key in line_up(each)[self._prefix :][::-1]
        )
        self._slot_of = {key: slot for slot, key in enumerate(keys, self._prefix)}
        if not all(map(self.covers, examples)):
            raise ValueError("an example has a token that lines up with no reference's")
        self._references, self._folds = references, folds or [0] * len(references)
        self.replicates = max(self._folds) + 1 if any(self._folds) else 0
        self._tables: dict[Tap, Float[Tensor, "table slot ..."]] = {}
        self._measure(engine, taps)
        self._chosen: Int[np.ndarray, "row"] | None = None
        """For each row, which table it reads. By default, all read the mean itself."""

    def _measure(self, engine: Engine, taps: Collection[Tap]) -> None:
        size, count = self._prefix + len(self._slot_of), self.replicates or 1
        references, fold_of = self._references, torch.tensor(self._folds, device=engine.device)
        counts = torch.zeros(count * size, device=engine.device)
        sums: dict[Tap, Tensor] = {}
        # The first pass covers the shared prefix, for which one reference stands for all.
        for first, last, start in ((0, 1, 0), (1, len(references), self._prefix)):
            for batch, activations in engine.observe(references[first:last], taps, start):
                slots, real = self._slots(batch)
                cells = (slots + size * fold_of[first:][batch.rows, None])[real]
                counts += torch.bincount(cells, minlength=len(counts))
                widths = real.sum(1).tolist()
                for tap, values in activations.items():
                    if tap not in sums:
                        sums[tap] = values.new_zeros(len(counts), *values.shape[2:])
                    # Row by row: a GPU adds to a cell that one call names twice in any order.
                    for own, row in zip(cells.split(widths), values, strict=True):
                        sums[tap].index_add_(0, own, row[: len(own)])
        while sums:  # each is dropped as its table is made
            tap, total = sums.popitem()
            self._tables[tap] = _means(total.unflatten(0, (count, size)), counts.view(count, size))

    def covers(self, example: Example) -> bool:
        """Whether each of its tokens lines up with some reference's."""
        lined_up = all(key in self._slot_of for key in self._line_up(example)[self._prefix :])
        shares_start = example.tokens[: self._prefix] == self._start
        return lined_up and shares_start and example.targets[0].query >= self._prefix

    def replicated(self, replicates: Int[np.ndarray, "row"]) -> Mean:
        """For rows that are each to get one of the replicates in place of the mean."""
        other = copy(self)
        other._chosen = replicates + 1
        return other

    def for_rows(self, owners: list[int]) -> Replacement:
        return self if self._chosen is None else self.replicated(self._chosen[owners] - 1)

    def first_change(self, row: int, example: Example) -> int:
        return self._prefix

    def values(self, engine: Engine, batch: Batch, taps: Collection[Tap]) -> Activations:
        if missing := [tap for tap in taps if tap not in self._tables]:
            self._measure(engine, missing)
        slots, _ = self._slots(batch)
        chosen = [0] if self._chosen is None else self._chosen[batch.rows]
        tables = torch.as_tensor(chosen, device=slots.device)[:, None]
        return {tap: self._tables[tap][tables, slots] for tap in taps}

    def by_position(self, tap: Tap) -> Float[Tensor, "pos ..."]:
        """For prompts as long as the longest reference, if they line up from the end."""
        means = self._tables[tap][0]
        return torch.cat([means[: self._prefix], means[self._prefix :].flip(0)])

    def _slots(self, batch: Batch) -> tuple[Int[Tensor, "batch span"], Tensor]:
        """Each position's row in the table of means, and whether it is a token or padding."""
        width, device = batch.tokens.shape[1], batch.tokens.device
        rows = (self._line_up(example)[self._prefix :] for example in batch.examples)
        slots = [[*range(self._prefix), *map(self._slot_of.__getitem__, keys)] for keys in rows]
        real = torch.arange(batch.start, width, device=device) < batch.lengths[:, None]
        return padded(slots, width, device)[:, batch.start :], real


def _means(
    sums: Float[Tensor, "fold slot ..."], counts: Float[Tensor, "fold slot"]
) -> Float[Tensor, "table slot ..."]:
    """The mean, and after it a replicate for each fold if there are several."""
    folds, counts = len(sums), counts.view(*counts.shape, *[1] * (sums.ndim - 2))
    mean = sums.sum(0, keepdim=True) / counts.sum(0)
    if folds == 1:
        return mean
    # Scaled so that the mean square of these steps is the cluster estimate of the mean's variance.
    steps = (sums - counts * mean) / counts.sum(0) * folds / (folds - 1) ** 0.5
    return torch.cat([mean, mean + steps])
