"""The run folder: `config.json`, `model.safetensors` and `metrics.jsonl`."""

import hashlib
import json
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from circuits.models.small.architecture import Architecture
from circuits.runs.fields import TASK_SETTINGS, RunSummary, StepMetrics, StoredConfig
from circuits.support.errors import InputError, first_line
from circuits.support.typed_values import checked
from circuits.tasks.registry import task_class
from circuits.tasks.task_file import TaskSource

FORMAT = 1
CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.jsonl"
SUMMARY = "summary.json"
_MARK = "circuit-probes run"


@dataclass(frozen=True)
class RunConfig:
    task: str
    task_settings: dict[str, Any]
    architecture: Architecture
    training: dict[str, Any]
    command: str = ""
    symbols: list[str] | None = None
    """The vocabulary, if the task is a user's own. Its code is never stored."""
    task_source: TaskSource | None = None
    """Where that task was defined when the run began."""

    def to_bytes(self) -> bytes:
        stored = asdict(self)
        if self.task_source:
            del stored["task_source"]["changed"]
        shape = stored["architecture"]
        for record, key in ((stored, "symbols"), (stored, "task_source"), (shape, "lens_settings")):
            if record[key] is None:
                del record[key]
        return json_bytes({"kind": _MARK, "format": FORMAT, **stored})

    @classmethod
    def read(cls, folder: Path, advice: str = "") -> Self | None:
        """None if the folder has no config, or has one of another kind (Hugging Face's, say)."""
        path = folder / CONFIG
        return cls.parse(path.read_bytes(), path, advice) if path.is_file() else None

    @classmethod
    def parse(cls, text: str | bytes, path: Path, advice: str = "") -> Self | None:
        with _reading(path, advice):
            stored = checked("it", json.loads(text), dict)
        if stored.get("kind") != _MARK:
            return None
        stored = _record(stored, StoredConfig, path, advice)
        stored["task_settings"].pop("delimited", None)  # older addition runs have it, as true
        with _reading(path, advice):
            _require_fits_task(stored)
            return cls(
                stored["task"],
                stored["task_settings"],
                Architecture(**stored["architecture"]),
                stored["training"],
                stored["command"],
                stored.get("symbols"),
                TaskSource(**stored["task_source"]) if "task_source" in stored else None,
            )


def _require_fits_task(config: dict[str, Any]) -> None:
    if (symbols := config.get("symbols")) is None:
        task = task_class(config["task"])
        settings = checked("task_settings", config["task_settings"], TASK_SETTINGS[task.name])
        symbols = task.vocabulary(settings)
    if len(symbols) != config["architecture"].get("vocabulary"):
        raise InputError(f"architecture.vocabulary must be {len(symbols)} for this task")


@contextmanager
def _reading(path: Path, advice: str = "") -> Iterator[None]:
    """Whatever is wrong with the file's contents becomes one line that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except RecursionError as error:
        raise InputError(f"{path} is damaged: it is nested too deeply{advice}") from error
    except (InputError, ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}{advice}") from error


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=1, allow_nan=False) + "\n").encode()


def require_format(path: Path, version: Any) -> None:
    if version not in (FORMAT, str(FORMAT)):
        shown = reprlib.repr(version)[:20]
        raise InputError(f"{path} has format {shown}; this release reads format {FORMAT}")


def tensor_bytes(tensors: Mapping[str, Tensor], step: int, **notes: Any) -> bytes:
    # Copies, since on CUDA an RNN's weights are views of one buffer, which safetensors refuses.
    copies = {name: values.detach().cpu().contiguous().clone() for name, values in tensors.items()}
    notes = {"format": FORMAT, "step": step, **notes}
    notes["sha256"] = _checksum(copies, notes)
    # One metadata key, because safetensors writes several in no fixed order.
    return save(copies, {"run": json.dumps(notes, allow_nan=False)})


def _checksum(tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(notes).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def digest(tensors: Mapping[str, Tensor]) -> str:
    """A short fingerprint of some weights."""
    return _checksum({k: x.detach().cpu().contiguous() for k, x in tensors.items()}, {})[:12]


def read_tensors(path: Path, advice: str = "") -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, and the notes stored with them."""
    if not path.is_file():
        raise InputError(f"{path} is missing")
    try:
        with safe_open(path, "pt") as file:
            notes = json.loads((file.metadata() or {}).get("run", "{}"))
            require_format(path, notes.get("format", FORMAT))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        # Weights that a user has saved into a run folder have no checksum.
        if (stored := notes.pop("sha256", None)) and stored != _checksum(tensors, notes):
            raise ValueError("the checksum differs")
        return tensors, notes
    except (SafetensorError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged or truncated{advice}") from error


def read_metrics(folder: Path, advice: str = "") -> list[dict[str, Any]]:
    with _reading(path := folder / METRICS, advice):
        rows = [json.loads(line) for line in path.read_bytes().splitlines() or [b""]]
    return [_record(row, StepMetrics, path, advice) for row in rows]


def read_summary(folder: Path) -> dict[str, Any]:
    with _reading(path := folder / SUMMARY):
        stored = json.loads(path.read_bytes())
    return _record(stored, RunSummary, path)


def _record(stored: Any, kind: Any, path: Path, advice: str = "") -> dict[str, Any]:
    if isinstance(stored, dict):
        require_format(path, stored.get("format"))
    with _reading(path, advice):
        return checked("", stored, kind)


def by_step(paths: Iterable[Path]) -> dict[int, Path]:
    """Those of the checkpoints or snapshots that are named `step-N`, in order."""
    return dict(sorted((int(path.stem[5:]), path) for path in paths if path.stem[5:].isdecimal()))


def read_model(folder: Path, config: RunConfig) -> tuple[nn.Module, dict[str, Any]]:
    """The model with its stored weights, and the notes stored with them."""
    weights, notes = read_tensors(folder / WEIGHTS)
    try:
        outline = config.architecture.outline()
    except Exception as error:  # TransformerLens refuses a setting in many ways
        raise InputError(f"{folder / CONFIG} is damaged: {first_line(error)}") from error
    # Before the model is built, since a wrong size in the config may be any size.
    _require_shapes(outline, weights, folder / WEIGHTS)
    model = config.architecture.build()
    set_weights(model, weights, folder / WEIGHTS)
    return model, notes


def set_weights(model: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    _require_shapes(model, weights, source)
    model.load_state_dict(weights, strict=False)  # buffers follow from the config


def shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: values.shape for name, values in tensors.items()}


def _require_shapes(model: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    if shapes(dict(model.named_parameters())) != shapes(weights):
        raise InputError(f"{source} does not hold the model that {CONFIG} describes")
