"""The run folder: `config.json`, `model.safetensors` and `metrics.jsonl`."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from circuits.errors import InputError, first_line
from circuits.models.architecture import Architecture

FORMAT = 1
CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.jsonl"
_MARK = "circuit-probes run"


@dataclass(frozen=True)
class RunConfig:
    task: str
    task_settings: dict[str, Any]
    architecture: Architecture
    training: dict[str, Any]
    command: str = ""

    def to_bytes(self) -> bytes:
        return json_bytes({"kind": _MARK, "format": FORMAT, **asdict(self)})

    @classmethod
    def read(cls, folder: Path, advice: str = "") -> Self | None:
        """None if the folder has no config, or has one of another kind (Hugging Face's, say)."""
        path = folder / CONFIG
        return cls.parse(path.read_bytes(), path, advice) if path.is_file() else None

    @classmethod
    def parse(cls, text: str | bytes, path: Path, advice: str = "") -> Self | None:
        try:
            stored = json.loads(text)
            if stored.get("kind") != _MARK:
                return None
            require_format(path, stored["format"])
            architecture = Architecture(**stored["architecture"])
            settings, training = dict(stored["task_settings"]), dict(stored["training"])
            return cls(stored["task"], settings, architecture, training, stored["command"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {first_line(error)}{advice}") from error


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=1, allow_nan=False) + "\n").encode()


def require_format(path: Path, version: Any) -> None:
    if str(version) != str(FORMAT):
        raise InputError(f"{path} has format {version}; this release reads format {FORMAT}")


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
    except (SafetensorError, ValueError) as error:
        raise InputError(f"{path} is damaged or truncated{advice}") from error


def read_metrics(folder: Path, advice: str = "") -> list[dict[str, Any]]:
    path = folder / METRICS
    try:
        rows = [json.loads(line) for line in path.read_bytes().splitlines() or [b""]]
        for row in rows:
            require_format(path, row["format"])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or truncated{advice}") from error
    return rows


def by_step(paths: Iterable[Path]) -> dict[int, Path]:
    """Those of the checkpoints or snapshots that are named `step-N`, in order."""
    return dict(sorted((int(path.stem[5:]), path) for path in paths if path.stem[5:].isdecimal()))


def set_weights(model: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    shapes = {name: values.shape for name, values in model.named_parameters()}
    if shapes != {name: values.shape for name, values in weights.items()}:
        raise InputError(f"{source} does not hold the model that {CONFIG} describes")
    model.load_state_dict(weights, strict=False)  # buffers follow from the config
