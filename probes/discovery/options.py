"""What a circuit search is given. This imports nothing heavy."""

from dataclasses import dataclass, field
from typing import Literal

from circuits.errors import InputError
from probes.core.keywords import Options
from probes.core.options import StudyOptions

LEAST_EXAMPLES, PRETRAINED_EXAMPLES, SMALL_EXAMPLES = 8, 64, 256


@dataclass(frozen=True)
class SearchOptions(Options):
    """How the circuit is found. Half of the examples choose it, and the other half test it."""

    ablation: Literal["mean", "resample", "zero", "corrupt"] = "mean"
    """What takes the place of everything outside the circuit. corrupt is its output on the pair's
    corrupt prompt."""
    target: float = 0.9
    """The faithfulness that the circuit must keep, on the half that chooses it."""
    keep_mlps: bool | None = None
    """Search among the heads alone. Unset: yes for a pretrained model."""
    edges: bool | None = None
    """Run path patching. Unset: yes for a small model, and no for a pretrained one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.target < 1:
            raise InputError(f"--target must be above 0 and below 1, not {self.target}")


@dataclass(frozen=True)
class CircuitOptions(Options):
    """Find the fewest heads and MLPs that do a task, how they are wired, and how far that holds."""

    study: StudyOptions
    search: SearchOptions = field(default_factory=SearchOptions)

    def __post_init__(self) -> None:
        self.study.require_valid(LEAST_EXAMPLES)

    def default_examples(self, pretrained: bool) -> int:
        return PRETRAINED_EXAMPLES if pretrained else SMALL_EXAMPLES
