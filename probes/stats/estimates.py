"""A figure with its interval, and what a test adds to it."""

from collections.abc import Mapping
from typing import TypeVar

from probes.records import IfAny, Record

Key = TypeVar("Key")


class Estimate(Record):
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float
    n: IfAny[int] = None
    """For a rate: how many trials it is taken over."""


class Rate(Estimate):
    n: int


class Headline(Record):
    """A circuit's three figures, each under the ablation at which it is worst."""

    kl_removed: Estimate
    agreement: Estimate
    faithfulness: Estimate


class Judged(Estimate):
    named: bool
    """Whether it is significant, and large enough to matter."""


class Tested(Judged):
    q: float
    """The p-value, adjusted for the false-discovery rate across its table."""
    per_example: list[float]


class Effect(Tested):
    p: float
    normalised: IfAny[Estimate] = None
    """As a share of the gap, if the table has one that is surely not zero."""
    accuracy: IfAny[Estimate] = None
    """With the intervention in force."""
    accuracy_drop: IfAny[float] = None


def by_size(table: Mapping[Key, Estimate]) -> list[Key]:
    """The largest first, whatever its sign."""
    return sorted(table, key=lambda key: -abs(table[key].mean))
