"""What the training loop needs from a task's data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.random import Generator

from circuits.tasks.rows import Rows

EVALUATED = 512
"""Sequences in an evaluation set that is sampled."""


@dataclass(frozen=True)
class DataSplit:
    seed: int
    share: float | None
    size: int | None
    """Exactly one of `share` and `size` is set, unless the task has a size of its own."""
    curriculum: int | None = None
    """The step from which every stratum is drawn."""
    every_token: bool = False
    """Whether training also scores the tokens that are no answer."""

    def rng(self, *purpose: int) -> Generator:
        return np.random.default_rng([self.seed, len(purpose), *purpose])


class Data(ABC):
    size: int | None = None
    """How many states training sees, if they can be counted."""
    description: str
    sets: dict[str, dict[str, Rows]]
    """By `train` or `held_out`, then by `uniform` or `stratified`. An empty part is left out."""
    strata: range
    """Every stratum of the task, whether or not any of it is held out."""
    nothing_held_out: list[int]

    @abstractmethod
    def __init__(self, task: Any, split: DataSplit) -> None: ...

    @abstractmethod
    def batch(self, step: int, size: int) -> Rows:
        """A function of the seed and the step alone, so a resumed run needs no generator state."""

    @property
    def longest(self) -> int:
        """How many tokens the longest sequence of the evaluation sets has."""
        return max(rows.tokens.shape[1] for part in self.sets.values() for rows in part.values())

    def digest(self) -> str:
        """A short fingerprint of the evaluation sets."""
        sets = [rows for part in self.sets.values() for rows in part.values()]
        text = repr([(rows.tokens.tolist(), rows.answers.tolist()) for rows in sets])
        return sha256(text.encode()).hexdigest()[:12]
