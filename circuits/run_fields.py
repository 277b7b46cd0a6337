"""The types of what a run folder's JSON files hold. Each check raises `InputError`."""

from collections.abc import Mapping
from typing import Any, get_type_hints

from circuits.errors import InputError
from circuits.models.architecture import Architecture
from circuits.tasks.registry import task_class
from circuits.typed_values import checked

_CONFIG = {"task": str, "task_settings": dict, "architecture": dict, "training": dict}
_TRAINING = {
    **dict.fromkeys(["steps", "batch_size", "seed"], int),
    **dict.fromkeys(["learning_rate", "weight_decay", "beta2", "warmup", "clip"], float),
    **dict.fromkeys(["train_size", "curriculum"], int | None),
    **{"train_share": float | None, "schedule": str, "loss_on": str | None},
}
_METRICS = {"step": int, "loss": float, "weight_norm": float, "train": dict}
_PART = {"loss": float, "accuracy": float, "uniform": float | None, "stratified": float}
_DYNAMICS = {"class": str, "fitted_at": int | None, "learned_at": int | None}


def check_config(stored: dict[str, Any]) -> None:
    _require(stored, _CONFIG | {"command": str})
    _check_those_present(stored["architecture"], get_type_hints(Architecture), "architecture.")
    _check_those_present(stored["training"], _TRAINING, "training.")
    if "task_source" in stored:
        source = checked("task_source", stored["task_source"], dict)
        _require(source, {"name": str, "sha256": str}, "task_source.")
    if (symbols := checked("symbols", stored.get("symbols"), list | None)) is None:
        task = task_class(stored["task"])
        _check_those_present(stored["task_settings"], get_type_hints(task), "task_settings.")
        symbols = task.vocabulary(stored["task_settings"])
    for symbol in symbols:
        checked("each of symbols", symbol, str)
    if len(symbols) != stored["architecture"].get("vocabulary"):
        raise InputError(f"architecture.vocabulary must be {len(symbols)} for this task")


def check_metrics(row: Any) -> None:
    """One line of `metrics.jsonl`."""
    _require(checked("a line of metrics", row, dict), _METRICS | {"held_out": dict | None})
    for part in ("train", "held_out") if row["held_out"] is not None else ("train",):
        _require(row[part], _PART | {"by_stratum": dict}, f"{part}.")
        for stratum, share in row[part]["by_stratum"].items():
            if not stratum.isdecimal() or not isinstance(share, float | int | str):
                raise InputError(f"{part}.by_stratum must give an accuracy for each whole number")


def check_summary(stored: dict[str, Any]) -> None:
    _require(stored, {"parameters": int, "dynamics": dict, "final": dict})
    _require(stored["dynamics"], _DYNAMICS, "dynamics.")
    check_metrics(stored["final"])


def _require(record: dict[str, Any], kinds: Mapping[str, Any], prefix: str = "") -> None:
    for name in (name for name in kinds if name not in record):
        raise InputError(f"it has no {prefix}{name}")
    _check_those_present(record, kinds, prefix)


def _check_those_present(record: dict[str, Any], kinds: Mapping[str, Any], prefix: str) -> None:
    for name in (name for name in kinds if name in record):
        checked(prefix + name, record[name], kinds[name])
