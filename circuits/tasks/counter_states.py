"""The 2^n states of a counter: strata, sampling and the train/held-out split.

Stratum k holds the states that end in a zero and then k ones, so it has 2^(n-k-1) of them. The
all-ones state wraps to zero and is stratum n on its own. Nothing here lists the states.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np
from jaxtyping import Bool, Int, UInt64
from numpy.random import Generator

from circuits.support.errors import InputError, require_range

MAX_BITS = 64

Sampling = Literal["stratified", "uniform", "mixed"]
Part = Literal["all", "train", "held_out"]
States = UInt64[np.ndarray, "state"]
Strata = Int[np.ndarray, "state"]

_ONE = np.uint64(1)


def stratum_of(states: States) -> Strata:
    """The number of trailing ones, which is the length of the carry."""
    return np.bitwise_count(states & ~(states + _ONE)).astype(np.int64)


def stratum_states(indices: States, strata: Strata) -> States:
    """The state at each index of its stratum: the index's bits, a zero, then the trailing ones."""
    ones = np.array([(1 << k) - 1 for k in range(MAX_BITS + 1)], np.uint64)[strata]
    return indices << np.minimum(strata + 1, MAX_BITS - 1).astype(np.uint64) | ones


@dataclass(frozen=True)
class StateSpace:
    """A seeded split that gives training `train_share` of every stratum, and at least one state.

    A keyed permutation ranks each stratum's states, and training takes the lowest ranks.
    """

    bits: int
    train_share: float = 0.3
    seed: int = 0
    train_size: int | None = None
    """If set, training gets exactly this many states instead, spread in the same way."""

    def __post_init__(self) -> None:
        require_range("--bits", self.bits, 2, MAX_BITS)
        if not 0 < self.train_share <= 1:
            raise InputError(f"the training share must be in (0, 1], not {self.train_share}")
        if self.train_size is not None:
            flag = "--train-size, with one state or more from each stratum,"
            require_range(flag, self.train_size, self.bits + 1, 2**self.bits)

    def sizes(self, part: Part = "all") -> list[int]:
        """How many states of each stratum are in `part`."""
        whole = [1 << max(self.bits - k - 1, 0) for k in range(self.bits + 1)]
        train = [max(1, round(self.train_share * size)) for size in whole]
        if self.train_size is not None:
            spare, room = self.train_size - len(whole), sum(whole) - len(whole)
            marks = [0, *(spare * so_far // room for so_far in accumulate(n - 1 for n in whole))]
            train = [1 + high - low for low, high in pairwise(marks)]
        held_out = [size - kept for size, kept in zip(whole, train, strict=True)]
        return {"all": whole, "train": train, "held_out": held_out}[part]

    def sample(
        self, count: int, rng: Generator, sampling: Sampling = "stratified", part: Part = "all"
    ) -> States:
        """Draw with replacement, uniformly over the non-empty strata or over the states.

        `mixed` draws half by stratum and half by the number of ones.
        """
        if sampling == "mixed":
            skewed = self._by_number_of_ones(count, rng, part)[: count // 2]
            rest = self.sample(count - len(skewed), rng, "stratified", part)
            return rng.permutation(np.concatenate([skewed, rest]))
        weights = np.array(self.sizes(part), dtype=np.float64)
        if not weights.any():
            raise InputError(f"no state of a {self.bits}-bit counter is held out at this share")
        if sampling == "stratified":
            weights = np.sign(weights)
        strata = rng.choice(len(weights), count, p=weights / weights.sum())
        return self.sample_strata(strata, rng, part)

    def sample_strata(self, strata: Strata, rng: Generator, part: Part = "all") -> States:
        """One state of `part` from each of the given strata."""
        ranks = rng.integers(np.array(self.sizes(part), np.uint64)[strata], dtype=np.uint64)
        if part == "held_out":
            ranks += np.array(self.sizes("train"), np.uint64)[strata]
        return stratum_states(self._permute(ranks, strata), strata)

    def in_training(self, states: States) -> Bool[np.ndarray, "state"]:
        strata = stratum_of(states)
        free = states >> np.minimum(strata, MAX_BITS - 1).astype(np.uint64) >> _ONE
        return self._rank(free, strata) < np.array(self.sizes("train"), np.uint64)[strata]

    def _by_number_of_ones(self, count: int, rng: Generator, part: Part) -> States:
        """States of `part` among draws that are as likely to have any number of ones as any other.

        Even draws by stratum almost never give a state that is nearly all ones or all zeros.
        """
        ones = rng.random((4 * count, self.bits)) < rng.random((4 * count, 1))
        states = ones.astype(np.uint64) @ (_ONE << np.arange(self.bits, dtype=np.uint64))
        return states if part == "all" else states[self.in_training(states) == (part == "train")]

    @cached_property
    def _keys(self) -> list[tuple[int, int]]:
        """An odd multiplier and an addend for each round of the permutation."""
        drawn = np.random.default_rng(self.seed).integers(2**64, size=(6, 2), dtype=np.uint64)
        return [(int(multiplier) | 1, int(addend)) for multiplier, addend in drawn]

    def _mask_and_shift(self, strata: Strata) -> tuple[States, States]:
        """A shift of half the width or more makes `x ^ (x >> shift)` its own inverse."""
        width = np.maximum(self.bits - strata - 1, 0).astype(np.uint64)
        return (_ONE << width) - _ONE, (width + _ONE) >> _ONE

    def _permute(self, ranks: States, strata: Strata) -> States:
        mask, shift = self._mask_and_shift(strata)
        for multiplier, addend in self._keys:
            ranks = (ranks * np.uint64(multiplier) + np.uint64(addend)) & mask
            ranks ^= ranks >> shift
        return ranks

    def _rank(self, free: States, strata: Strata) -> States:
        """The inverse of `_permute`."""
        mask, shift = self._mask_and_shift(strata)
        for multiplier, addend in reversed(self._keys):
            free = free ^ (free >> shift)
            free = (free - np.uint64(addend)) * np.uint64(pow(multiplier, -1, 2**64)) & mask
        return free
