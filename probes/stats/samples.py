"""Per-example measurements, with what the statistics must know of how they depend on each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from pydantic import PlainSerializer, PlainValidator

from probes.records import Packed

Rows = Sequence[int] | Int[np.ndarray, "row"]


class Units:
    """The independent observations. Repeats of a prompt are one, as are a pair and its mirror."""

    def __init__(self, labels: Rows, draws: Rows | None = None, weighted: bool = False) -> None:
        """Examples with the same label are one unit.

        `draws` is finer: it joins only the rows that stem from one pair of a file. If `weighted`,
        a unit weighs as much in a mean as it has examples. If not, all units weigh the same.
        """
        _, self.firsts, self.labels = np.unique(labels, return_index=True, return_inverse=True)
        self.draws = np.arange(len(labels)) if draws is None else np.asarray(draws)
        self.weighted = weighted

    @classmethod
    def of_draws(cls, prompts: Iterable[Hashable]) -> Units:
        """For a task's prompts. One that it draws often weighs more, so means stay unbiased."""
        return cls(_numbered(prompts), weighted=True)

    @classmethod
    def of_file(cls, prompts: Sequence[Hashable], pairs: Sequence[int]) -> Units:
        """For a file's clean prompts. `pairs` gives a pair and its mirror image the same number.

        A prompt that is in only one pair joins its mirror image's unit. Two prompts that are both
        in several stay apart, so no chain of pairs makes one unit of a whole file.
        """
        rows = list(zip(prompts, pairs, strict=True))
        uses = Counter(prompt for prompt, _ in set(rows))
        most_used = {pair: prompt for prompt, pair in sorted(rows, key=lambda row: uses[row[0]])}
        keys = (prompt if uses[prompt] > 1 else most_used[pair] for prompt, pair in rows)
        return cls(_numbered(keys), pairs)

    def __len__(self) -> int:
        return len(self.firsts)

    @property
    def weights(self) -> Float[np.ndarray, "unit"]:
        """Their mean is 1."""
        sizes = np.bincount(self.labels)
        return sizes / sizes.mean() if self.weighted else np.ones(len(self))

    def of_rows(self, rows: Rows) -> Units:
        return Units(self.labels[rows], self.draws[rows], self.weighted)

    def pool(self, values: ArrayLike) -> Float[np.ndarray, "... unit"]:
        """The mean within each unit, along the last axis."""
        by_example = np.moveaxis(np.asarray(values, float), -1, 0)
        sums = np.zeros((len(self), *by_example.shape[1:]))
        np.add.at(sums, self.labels, by_example)
        return np.moveaxis(sums, 0, -1) / np.bincount(self.labels)

    def sample(self, values: ArrayLike) -> Sample:
        return Sample(np.asarray(values, float), self)


def _numbered(keys: Iterable[Hashable]) -> list[int]:
    """Equal keys get equal numbers, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


@dataclass(frozen=True)
class SharedNoise:
    """An error that all examples share, as when one sampled mean is used to ablate them all.

    The spread between examples cannot show such an error. So some examples are measured again with
    one of several *replicates* of the shared quantity, each about as far from it as it is from the
    truth. How far the measurements then move is how far they may be from the truth.
    """

    shifts: Packed[Float[np.ndarray, "... repeat"]]
    """For each repeated measurement, its value minus the first one."""
    examples: Packed[Int[np.ndarray, "repeat"]]
    replicates: Packed[Int[np.ndarray, "repeat"]]

    def by_replicate(self) -> Float[np.ndarray, "... replicate"]:
        return Units(self.replicates).pool(self.shifts)

    def shifts_at(self, other: SharedNoise) -> Float[np.ndarray, "... repeat"]:
        """For the other's repeats. If they are not its own, each gets its replicate's mean."""
        if np.array_equal(self.examples, other.examples):
            return self.shifts
        means = self.by_replicate()
        return means[..., other.replicates % means.shape[-1]]


@dataclass(frozen=True)
class Sample:
    """One number for each example. Leading axes hold several measurements of the same examples."""

    by_example: Packed[Float[np.ndarray, "... example"]]
    units: Annotated[
        Units,
        PlainValidator(lambda stored: Units(*stored)),
        PlainSerializer(lambda x: (x.labels.tolist(), x.draws.tolist(), x.weighted)),
    ]
    noise: SharedNoise | None = None
    unseen: float = 0
    """If not 0, rare prompts may carry much of the mean, and a small sample often has none of them.
    Intervals then allow for one more example, this far beyond the farthest that was seen."""

    @classmethod
    def of(cls, values: Sample | ArrayLike) -> Sample:
        """Plain numbers are taken to be independent."""
        if isinstance(values, Sample):
            return values
        array = np.asarray(values, float)
        return cls(array, Units(range(array.shape[-1])))

    @cached_property
    def values(self) -> Float[np.ndarray, "... unit"]:
        """The independent observations: one for each unit."""
        return self.units.pool(self.by_example)

    @property
    def mean(self) -> Any:
        return (self.values * self.units.weights).mean(-1)

    @cached_property
    def deviations(self) -> Float[np.ndarray, "... unit"]:
        """How far each unit pulls the mean. Their variance, over their count, is the mean's."""
        shifted = self.values - self.values[..., :1]  # so that a constant gives exact zeros
        weights = self.units.weights
        return (shifted - (shifted * weights).mean(-1, keepdims=True)) * weights

    @property
    def per_example(self) -> Float[np.ndarray, "... draw"]:
        """As results list them: repeats stay apart, and a pair has one value with its mirror."""
        return Units(self.units.draws).pool(self.by_example)

    @property
    def shared_shifts(self) -> Float[np.ndarray, "... replicate"]:
        """How far the mean moves under each replicate. Without shared noise, there are none."""
        if self.noise is None or not len(self.noise.examples):
            return np.zeros((*self.by_example.shape[:-1], 0))
        return self.noise.by_replicate()

    def __getitem__(self, index: Any) -> Sample:
        """Index the leading axes."""
        return self._linear(lambda values: values[index])

    def __neg__(self) -> Sample:
        return self._linear(np.negative)

    def __sub__(self, other: Sample) -> Sample:
        """The two must have the same examples."""
        values, noisy = self.by_example - other.by_example, self.noise or other.noise
        unseen = max(self.unseen, other.unseen)
        if noisy is None:
            return Sample(values, self.units, unseen=unseen)
        mine, theirs = (each.noise.shifts_at(noisy) if each.noise else 0 for each in (self, other))
        shifts = np.broadcast_to(mine - theirs, (*values.shape[:-1], len(noisy.examples)))
        noise = SharedNoise(shifts, noisy.examples, noisy.replicates)
        return Sample(values, self.units, noise, unseen)

    def __add__(self, other: Sample) -> Sample:
        return self - -other

    def __mul__(self, factor: float) -> Sample:
        scaled = self._linear(lambda values: values * factor)
        return replace(scaled, unseen=self.unseen * abs(factor))

    def total(self) -> Sample:
        """The sum over the first axis."""
        return self._linear(lambda values: values.sum(0))

    def of_rows(self, rows: Rows) -> Sample:
        """Just these examples, which are given in increasing order."""
        noise = self.noise
        if noise is not None:
            kept = np.isin(noise.examples, rows)
            places = np.searchsorted(rows, noise.examples[kept])
            noise = SharedNoise(noise.shifts[..., kept], places, noise.replicates[kept])
        return Sample(self.by_example[..., rows], self.units.of_rows(rows), noise, self.unseen)

    def _linear(self, function: Callable[[np.ndarray], np.ndarray]) -> Sample:
        noise = self.noise
        if noise is not None:
            noise = SharedNoise(function(noise.shifts), noise.examples, noise.replicates)
        return replace(self, by_example=function(self.by_example), noise=noise)
