"""What a verification finds, whatever the task."""

from dataclasses import dataclass
from typing import Self

from probes.core import statistics
from probes.core.records import IfAny, Inline


@dataclass(frozen=True)
class Tally:
    states: int
    wrong: int


@dataclass(frozen=True)
class WrongShare:
    mean: float
    upper_bound: float
    """With 95% confidence."""

    @classmethod
    def of_sample(cls, states: int, wrong: int) -> Self:
        return cls(wrong / states, statistics.upper_bound(wrong, states))


@dataclass(frozen=True, kw_only=True)
class Verification:
    states: int
    """How many were checked."""
    wrong: int
    space: IfAny[int] = None
    """How many there are, if that is known."""
    exhaustive: bool
    wrong_share: WrongShare
    examples: IfAny[list[str]] = None
    details: Inline[object] = None
    """The task's own breakdown of the errors."""

    @classmethod
    def of_all(cls, states: int, wrong: int, examples: list[str]) -> Self:
        share = WrongShare(wrong / states, wrong / states)
        return cls(
            states=states,
            wrong=wrong,
            space=states,
            exhaustive=True,
            wrong_share=share,
            examples=examples,
        )
