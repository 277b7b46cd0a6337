"""The one loop that counts wrong states, and what it finds, whatever the task."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Int

from circuits.support.progress import Progress
from circuits.tasks.rows import Rows
from probes.results.verification import Stratum, Verification, WrongShare
from probes.stats import statistics
from probes.verification.options import VerifyOptions

CHUNK, EXAMPLES = 4096, 10

State = TypeVar("State")


def chunks(states: Iterator[State]) -> Iterator[list[State]]:
    return iter(lambda: list(islice(states, CHUNK)), [])


class Checked(NamedTuple):
    strata: Int[np.ndarray, "state"]
    misses: Bool[np.ndarray, "state target"]
    describe: Callable[[int], Any]
    """Shows a wrong state, given its place among these."""


@dataclass
class Counts:
    """By stratum."""

    states: Counter[int] = field(default_factory=Counter)
    wrong: Counter[int] = field(default_factory=Counter)
    misses: dict[int, Int[np.ndarray, "target"]] = field(default_factory=dict)
    shown: list[tuple[int, Any]] = field(default_factory=list)
    """The first few wrong states of each, with their stratum, in the order they were met."""

    def tally(self, strata: Collection[int]) -> Stratum:
        states, wrong = (sum(each[k] for k in strata) for each in (self.states, self.wrong))
        return Stratum(states=states, wrong=wrong)

    @property
    def examples(self) -> list[Any]:
        return [example for _, example in self.shown[:EXAMPLES]]


class Suite(ABC, Generic[State]):
    """Which states a model is checked on: all `space` of them if they are few enough."""

    def __init__(self, options: VerifyOptions, space: int | None) -> None:
        """`space` is None for a task that cannot list its states."""
        self.options, self.space, self.rng = options, space, np.random.default_rng(options.seed)
        self.exhaustive = space is not None and space <= options.max_states
        self.planned = space if space and self.exhaustive else options.samples

    @abstractmethod
    def states(self) -> Iterator[State]:
        """Every state, or else a sample."""

    @abstractmethod
    def rows(self, states: list[State]) -> Rows:
        """The states as a small model reads them."""

    def every_row(self) -> Iterator[Rows]:
        """All that a verification checks, in batches."""
        return map(self.rows, chunks(self.states()))

    @abstractmethod
    def check(self, states: list[State]) -> Checked: ...

    def detailed(self, found: Verification, counts: Counts) -> Verification:
        """With whatever else the task has to say."""
        return found.model_copy(update={"examples": counts.examples})

    def wrong_share(self, states: Counter[int], wrong: Counter[int]) -> WrongShare:
        """The share of the task's states that are wrong, and a 95% bound, from each stratum's."""
        share = bound = wrong.total() / states.total()
        if not self.exhaustive:
            bound = statistics.upper_bound(wrong.total(), states.total())
        return WrongShare(mean=share, upper_bound=bound)

    def verify(self, progress: Progress) -> Verification:
        counts = self.count(self.states(), lambda done: progress.update(done / self.planned))
        found = Verification(
            states=counts.states.total(),
            wrong=counts.wrong.total(),
            space=self.space,
            exhaustive=self.exhaustive,
            wrong_share=self.wrong_share(counts.states, counts.wrong),
        )
        return self.detailed(found, counts)

    def count(
        self, states: Iterator[State], on_progress: Callable[[int], None] = lambda done: None
    ) -> Counts:
        counts = Counts()
        for chunk in chunks(states):
            strata, misses, describe = self.check(chunk)
            counts.states.update(strata.tolist())
            wrong = np.flatnonzero(misses.any(1))
            for row, stratum in zip(wrong.tolist(), strata[wrong].tolist(), strict=True):
                counts.wrong[stratum] += 1
                counts.misses[stratum] = counts.misses.get(stratum, 0) + misses[row]
                if counts.wrong[stratum] <= EXAMPLES:
                    counts.shown.append((stratum, describe(row)))
            on_progress(counts.states.total())
        return counts
