"""A run folder being written: its lock, checkpoints and snapshots.

A checkpoint is one file with the weights, the optimiser's state and the metrics so far. It is the
only thing a resumed run trusts. `model.safetensors` and `metrics.jsonl` are rewritten from it.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import nn
from torch.optim import Optimizer

from circuits import runs
from circuits.errors import InputError
from circuits.files import write_files
from circuits.runs import CONFIG, METRICS, WEIGHTS, RunConfig

Metrics = list[dict[str, Any]]

_KEPT = 2
"""The one before the latest is kept in case the latest is damaged later."""


class RunFolder:
    def __init__(self, path: Path, config: RunConfig) -> None:
        self.path, self.config = path, config
        self._checkpoints = path / "checkpoints"

    def restore(self, model: nn.Module, optimiser: Optimizer) -> tuple[int, Metrics] | None:
        """Load the latest checkpoint. Returns its step and metrics, or None for a new run."""
        saved = self._saved()
        if not saved:
            if (self.path / WEIGHTS).exists():
                raise InputError(f"{self.path} holds a model but no checkpoint to resume from")
            return None
        earlier = f"; delete it to resume from {saved[-2].stem}" if len(saved) > 1 else ""
        tensors, notes = runs.read_tensors(saved[-1], earlier)
        if (self.path / WEIGHTS).exists():
            runs.read_tensors(
                self.path / WEIGHTS, "; delete it, and the checkpoint will restore it"
            )
        weights = {key: values for key, values in tensors.items() if "/" not in key}
        runs.set_weights(model, weights, saved[-1])
        state: dict[int, dict[str, Any]] = {}
        for key in tensors.keys() - weights.keys():
            _, index, name = key.split("/")
            state.setdefault(int(index), {})[name] = tensors[key]
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        self._publish(model, notes["step"], notes["metrics"])
        return notes["step"], notes["metrics"]

    def checkpoint(
        self, step: int, model: nn.Module, optimiser: Optimizer, metrics: Metrics
    ) -> None:
        tensors: dict[str, Any] = dict(model.named_parameters())
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": values for name, values in state.items()}
        content = runs.tensor_bytes(tensors, step, metrics=metrics)
        write_files(self._checkpoints, {f"step-{step}.safetensors": content})
        self._publish(model, step, metrics)
        for old in self._saved()[:-_KEPT]:
            old.unlink()

    def log(self, metrics: Metrics) -> None:
        lines = "".join(json.dumps(row, allow_nan=False) + "\n" for row in metrics)
        write_files(self.path, {METRICS: lines.encode()})

    def snapshot(self, step: int, model: nn.Module) -> None:
        files = {WEIGHTS: _weights(model, step), CONFIG: self.config.to_bytes()}
        write_files(self.path / "snapshots" / f"step-{step}", files)

    def _publish(self, model: nn.Module, step: int, metrics: Metrics) -> None:
        write_files(self.path, {WEIGHTS: _weights(model, step)})
        self.log(metrics)

    def _saved(self) -> list[Path]:
        found = self._checkpoints.glob("step-*.safetensors")
        numbered = [(int(path.stem[5:]), path) for path in found if path.stem[5:].isdecimal()]
        return [path for _, path in sorted(numbered)]


def _weights(model: nn.Module, step: int) -> bytes:
    return runs.tensor_bytes(dict(model.named_parameters()), step)


@contextmanager
def open_run(path: Path, config: RunConfig) -> Iterator[RunFolder]:
    """Take the folder for this trainer alone. The lock ends with the process, however that ends."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another trainer is using {path}") from None
    with lock:
        existing = RunConfig.read(path)
        if existing is not None:
            _require_same(path, existing, config)
        elif any((path / name).exists() for name in (CONFIG, WEIGHTS, METRICS, "checkpoints")):
            raise InputError(f"{path} holds another model's files; choose another --out")
        else:
            write_files(path, {CONFIG: config.to_bytes()})
        for folder in (path, path / "checkpoints", *path.glob("snapshots/*")):
            for left_by_a_kill in folder.glob(".*.partial"):
                left_by_a_kill.unlink()
        yield RunFolder(path, existing or config)


def _require_same(path: Path, existing: RunConfig, wanted: RunConfig) -> None:
    old, new = (
        {"task": c.task, **c.task_settings, **asdict(c.architecture), **c.training}
        for c in (existing, wanted)
    )
    changed = [key for key in new if old.get(key) != new[key]]
    if changed:
        shown = ", ".join(f"{key} {old.get(key)}, not {new[key]}" for key in changed[:2])
        raise InputError(f"{path} holds a different run ({shown}); choose another --out")
