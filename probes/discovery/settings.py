"""The flags of `probes.circuit`. This imports nothing heavy."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from circuits.errors import InputError, require_range
from probes.settings import MAX_EXAMPLES, ScanSettings, StudySettings

LEAST_EXAMPLES, PRETRAINED_EXAMPLES, SMALL_EXAMPLES = 8, 64, 256


@dataclass(frozen=True)
class CircuitSettings(StudySettings):
    """Find the fewest heads and MLPs that do a task, how they are wired, and how far that holds."""

    examples: int | None = None
    """Half choose the circuit and half test it. Unset: 64 for a pretrained model, else 256."""
    out: Path | None = None
    """For results.json, circuit.json and report.html. Unset: scans/MODEL-TASK-circuit."""
    ablation: Literal["mean", "resample", "zero"] = "mean"
    """What takes the place of everything outside the circuit."""
    target: float = 0.9
    """The faithfulness that the circuit must keep, on the half that chooses it."""
    keep_mlps: bool | None = None
    """Search among the heads alone. Unset: yes for a pretrained model."""
    edges: bool | None = None
    """Run path patching. Unset: yes for a small model, and no for a pretrained one."""

    def __post_init__(self) -> None:
        if self.examples is not None:
            require_range("--examples", self.examples, LEAST_EXAMPLES, MAX_EXAMPLES)
        super().__post_init__()
        if not 0 < self.target < 1:
            raise InputError(f"--target must be above 0 and below 1, not {self.target}")

    def for_scan(self, pretrained: bool) -> ScanSettings:
        """The same model, task and examples, for the probes that label the circuit."""
        shared = {field.name: getattr(self, field.name) for field in fields(StudySettings)}
        default = PRETRAINED_EXAMPLES if pretrained else SMALL_EXAMPLES
        shared["examples"] = self.examples or default
        return ScanSettings(**shared)
