"""What the verdicts are computed from: a sweep's run folders, and the probes' measurements."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from circuits import InputError, load_run
from circuits.support.errors import first_line

TABLE_1 = {
    "task": "counter",
    "kind": "transformer",
    "bits": 20,
    "endian": "big",
    "numbers": 2,
    "sampling": "stratified",
    "width": 64,
    "layers": 2,
    "heads": 4,
    "positions": "rope",
    "train_share": 0.3,
    "learning_rate": 1e-3,
    "weight_decay": 1.0,
    "schedule": "constant",
    "curriculum": None,
    "loss_on": None,
}
"""The counting paper's transformer, but for its batch size and its number of steps."""
PARITY_PAPER = {"task": "parity", "kind": "transformer", "digits": 249, "positions": "learned"}
PARITY_PAPER |= {"layers": 4, "width": 64, "batch_size": 64, "learning_rate": 1e-3}
PARITY_EPOCH = 117
ANY = object()
"""As a condition: whatever the setting is."""


@dataclass(frozen=True)
class SweptRun:
    name: str
    folder: Path
    settings: dict[str, Any]
    command: str
    summary: dict[str, Any]
    metrics: list[dict[str, Any]]

    def __getitem__(self, setting: str) -> Any:
        return self.settings.get(setting)

    @property
    def held_out(self) -> dict[str, Any]:
        """At the last step. An earlier, better evaluation never counts."""
        return self.summary["final"]["held_out"]

    @property
    def accuracy(self) -> float:
        """The lower of the two test distributions', so that success holds on either reading."""
        return min(self.held_out["uniform"], self.held_out["stratified"])

    @property
    def dynamics(self) -> str:
        return self.summary["dynamics"]["class"]

    @property
    def learned(self) -> bool:
        return self.dynamics not in ("not learned", "fell back")

    @property
    def sequences(self) -> int:
        return self["steps"] * self["batch_size"]

    @property
    def full(self) -> bool:
        """Whether a counter had the paper's budget."""
        return self.sequences >= 512 * (50_000 if self["kind"] == "transformer" else 100_000)

    @property
    def by_stratum(self) -> dict[int, float]:
        """Held-out accuracy at each carry length that has held-out states."""
        return {int(k): x for k, x in self.held_out["by_stratum"].items() if not isinstance(x, str)}

    def strata(self, low: int, high: int = 64) -> float:
        """Mean held-out accuracy over those of these carry lengths that have held-out states."""
        shares = [x for k, x in self.by_stratum.items() if low <= k <= high]
        return sum(shares) / len(shares)


@dataclass(frozen=True)
class Evidence:
    runs: list[SweptRun]
    measured: dict[str, Any] = field(default_factory=dict)
    """By run name, and under `sizes`, `pythia`, `adder` and `shipped parity`."""

    def select(self, base: Mapping[str, Any] | None = None, **changes: Any) -> list[SweptRun]:
        """The runs with these settings. A tuple allows any of its members."""

        def meets(value: Any, wanted: Any) -> bool:
            return wanted is ANY or (value in wanted if type(wanted) is tuple else value == wanted)

        conditions = {**(base or {}), **changes}.items()
        return [run for run in self.runs if all(meets(run[k], want) for k, want in conditions)]

    def counters(self, kind: str | tuple[str, ...], **changes: Any) -> list[SweptRun]:
        """Big-endian 20-bit counters on the paper's data, however they were optimised."""
        data = ("task", "bits", "endian", "sampling", "train_share")
        return self.select({key: TABLE_1[key] for key in data}, kind=kind, **changes)

    def probed(self, runs: list[SweptRun]) -> list[SweptRun]:
        return [run for run in runs if run.name in self.measured]


def read_runs(sweep: Path) -> list[SweptRun]:
    """Every finished run that holds something out."""
    records = (load_run(path.parent) for path in sorted(sweep.glob("*/summary.json")))
    found = [SweptRun(x.folder.name, **vars(x)) for x in records if x.summary["final"]["held_out"]]
    if not found:
        raise InputError(f"--sweep {sweep} holds no finished run; make some with trainers.sweep")
    return found


def read_json(path: Path, version: int, *keys: str) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())
        if (found := contents["format"]) != version:
            raise InputError(f"{path} has format {found}; this release reads format {version}")
        return contents | {key: contents[key] for key in keys}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error
