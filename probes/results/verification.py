"""A verification's results: on how many states a model is wrong, and on which."""

from typing import Any, Literal

from probes.graph.circuit_file import UsedCircuit
from probes.records import IfAny, Record
from probes.results.study import Result, TaskCode


class Tally(Record):
    states: int
    """How many were checked."""
    wrong: int


class WrongCount(Record):
    """One of the counter's wrong states, with its numbers as it writes them."""

    state: int
    input: str
    right: str
    predicted: str


class Stratum(Tally):
    size: IfAny[int] = None
    examples: IfAny[list[WrongCount]] = None


class Breakdown(Tally):
    """Each task gives those parts that it has."""

    examples: IfAny[list[str]] = None
    stratum: IfAny[str] = None
    """What the keys of `by_stratum` stand for, in a user's task."""
    by_stratum: IfAny[dict[int, Stratum]] = None
    odd_called_even: IfAny[int] = None
    by_last_digit: IfAny[dict[int, Tally]] = None
    by_length: IfAny[dict[str, Tally]] = None


class WrongShare(Record):
    mean: float
    upper_bound: float
    """With 95% confidence."""


class BitAccuracy(Record):
    bit: int
    accuracy: float


class Verification(Breakdown):
    space: IfAny[int] = None
    """How many states there are, if that is known."""
    exhaustive: bool
    wrong_share: WrongShare
    by_position: IfAny[list[BitAccuracy]] = None
    length_sweep: IfAny[Breakdown] = None


class VerificationRun(Record):
    model: str
    revision: str | None
    task: str
    task_settings: dict[str, Any]
    task_source: IfAny[TaskCode] = None
    trained_at: dict[str, Any]
    circuit: UsedCircuit | None
    seed: int
    device: str
    versions: dict[str, str | None]
    command: str


class Verified(Result):
    kind: Literal["verify"] = "verify"
    run: VerificationRun


class VerificationResult(Verification, Verified):
    pass
