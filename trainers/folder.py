"""A run folder being written: its lock, checkpoints and snapshots.

A checkpoint is one file with the weights, the optimiser's state, the config and the metrics so
far. It is the only thing a resumed run trusts. The folder's other files are rewritten from it.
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

from circuits.runs import folder as runs
from circuits.runs.folder import CONFIG, METRICS, WEIGHTS, RunConfig
from circuits.support.errors import InputError
from circuits.support.files import set_aside, write_files
from circuits.tasks.task_file import compared
from trainers.settings import FILES

Metrics = list[dict[str, Any]]

_KEPT = 2
"""The one before the latest is kept in case the latest is damaged later."""
_RESTORABLE = "; delete it, and the checkpoint will restore it"


class RunFolder:
    def __init__(self, path: Path, config: RunConfig) -> None:
        self.path, self.config = path, config
        self._checkpoints = path / "checkpoints"

    def restore(self, model: nn.Module, optimiser: Optimizer) -> tuple[int, Metrics] | None:
        """Load the latest checkpoint. Returns its step and metrics, or None for a new run."""
        saved = _saved(self.path)
        if not saved:
            if (self.path / WEIGHTS).exists():
                raise InputError(f"{self.path} holds a model but no checkpoint to resume from")
            return None
        earlier = f"; delete it to resume from {saved[-2].stem}" if len(saved) > 1 else ""
        tensors, notes = runs.read_tensors(saved[-1], earlier)
        if not {"step", "metrics"} <= set(notes):
            raise InputError(f"{saved[-1]} is not a checkpoint{earlier}")
        published = None
        if (self.path / WEIGHTS).exists():
            published = runs.read_tensors(self.path / WEIGHTS, _RESTORABLE)[1].get("step")
        if (self.path / METRICS).exists():
            runs.read_metrics(self.path, _RESTORABLE)
        weights = {key: values for key, values in tensors.items() if "/" not in key}
        runs.set_weights(model, weights, saved[-1])
        state: dict[int, dict[str, Any]] = {}
        for key in tensors.keys() - weights.keys():
            _, index, name = key.split("/")
            state.setdefault(int(index), {})[name] = tensors[key]
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        if published in (None, notes["step"]):  # those of another step are left from a stopped run
            set_aside(self.path / WEIGHTS, _weights(model, notes["step"]))
        self._publish(model, notes["step"], notes["metrics"])
        return notes["step"], notes["metrics"]

    def checkpoint(
        self, step: int, model: nn.Module, optimiser: Optimizer, metrics: Metrics
    ) -> None:
        tensors: dict[str, Any] = dict(model.named_parameters())
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": values for name, values in state.items()}
        content = runs.tensor_bytes(
            tensors, step, metrics=metrics, config=self.config.to_bytes().decode()
        )
        write_files(self._checkpoints, {f"step-{step}.safetensors": content})
        self._publish(model, step, metrics)
        for old in _saved(self.path)[:-_KEPT]:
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


def _saved(folder: Path) -> list[Path]:
    return list(runs.by_step(folder.glob("checkpoints/step-*.safetensors")).values())


def _weights(model: nn.Module, step: int) -> bytes:
    return runs.tensor_bytes(dict(model.named_parameters()), step)


@contextmanager
def open_run(path: Path, config: RunConfig) -> Iterator[RunFolder]:
    """Take the folder for this trainer alone. The lock ends with the process, however that ends."""
    claim(path, config)  # first without the lock, so that a refused folder does not gain one
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another trainer is using {path}") from None
    with lock:
        config = claim(path, config)
        if not (path / CONFIG).exists():
            for name in () if _saved(path) else FILES:
                set_aside(path / name)
            write_files(path, {CONFIG: config.to_bytes()})
        for folder in (path, path / "checkpoints", *path.glob("snapshots/*")):
            for left_by_a_kill in folder.glob(".*.partial"):
                left_by_a_kill.unlink()
        yield RunFolder(path, config)


def claim(path: Path, wanted: RunConfig) -> RunConfig:
    """The config to train under: the folder's own, if it has one, which must equal `wanted`."""
    saved = _saved(path)
    existing = RunConfig.read(path, _RESTORABLE if saved else "")
    if saved and not (path / CONFIG).exists():
        existing = RunConfig.parse(runs.read_tensors(saved[-1])[1].get("config", ""), saved[-1])
    if existing is not None:
        _require_same(path, existing, wanted)
        compared(wanted.task_source, existing.task_source, str(path))
    elif any((path / name).exists() for name in (CONFIG, WEIGHTS, METRICS, "checkpoints")):
        raise InputError(f"{path} holds another model's files; choose another --out")
    return existing or wanted


def _require_same(path: Path, existing: RunConfig, wanted: RunConfig) -> None:
    old, new = (
        {
            "task": c.task,
            **c.task_settings,
            **asdict(c.architecture),
            **c.training,
            "symbols": c.symbols,
        }
        for c in (existing, wanted)
    )
    changed = [key for key in new | old if old.get(key) != new.get(key)]
    if changed == ["examples"]:
        raise InputError(
            f"{path} holds a different run (the {wanted.task} task now gives other examples); "
            "choose another --out"
        )
    if changed:
        shown = ", ".join(
            f"{key} {old.get(key)!s:.40}, not {new.get(key)!s:.40}" for key in changed[:2]
        )
        raise InputError(f"{path} holds a different run ({shown}); choose another --out")
