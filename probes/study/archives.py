"""A typed result as bytes and back, exactly: a NumPy archive of its arrays and a JSON outline.

There is no pickle in it. Reading one imports nothing, and calls no constructor of what it holds.
"""

import io
import json
import sys
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch

from probes.engine.metrics import METRICS, Metric
from probes.stats.samples import Units

_SEQUENCES = {"list": list, "tuple": tuple, "set": set}
_OUR_PACKAGES = ("probes.", "circuits.")


class DamagedArchive(Exception):
    """The bytes are not what `to_archive` wrote."""


def to_archive(result: Any) -> bytes:
    arrays: list[Any] = []

    def outline(value: Any) -> Any:
        """A plain value as it is, and any other as a list that starts with its kind."""
        kind = type(value)
        if value is None or kind in (str, int, float, bool):
            return value
        if isinstance(value, np.ndarray | np.generic):
            arrays.append(value)
            return ["array" if kind is np.ndarray else "scalar", f"arr_{len(arrays) - 1}"]
        if isinstance(value, torch.Tensor):  # as bytes, since NumPy has no bfloat16
            stored = safetensors.torch.save({"": value.detach().cpu().contiguous()})
            return ["tensor", outline(np.frombuffer(stored, np.uint8)), str(value.device)]
        if kind in _SEQUENCES.values():
            return [kind.__name__, *map(outline, value)]
        if isinstance(value, dict):
            return ["dict", *map(outline, value.items())]
        if kind is Units:
            return ["units", *map(outline, (value.labels, value.draws, value.weighted))]
        if isinstance(value, Metric):
            return ["metric", value.name]
        members = [outline(getattr(value, name)) for name in _field_names(kind)]
        return [f"{kind.__module__}:{kind.__name__}", *members]

    text, archive = json.dumps(outline(result)).encode(), io.BytesIO()
    np.savez(archive, *arrays, outline=np.frombuffer(text, np.uint8))
    return archive.getvalue()


def from_archive(content: bytes) -> Any:
    def restored(outline: Any) -> Any:
        if not isinstance(outline, list):
            return outline
        kind, members = outline[0], [restored(member) for member in outline[1:]]
        match kind:
            case "array":
                return arrays[members[0]]
            case "scalar":
                return arrays[members[0]][()]
            case "tensor":
                return safetensors.torch.load(members[0].tobytes())[""].to(members[1])
            case "list" | "tuple" | "set":
                return _SEQUENCES[kind](members)
            case "dict":
                return dict(members)
            case "units":
                return Units(*members)
            case "metric":
                return METRICS[members[0]]
        return _instance(kind, members)

    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            return restored(json.loads(arrays["outline"].tobytes()))
    except Exception as error:  # a damaged zip file can fail in almost any way
        raise DamagedArchive from error


def _field_names(kind: Any) -> list[str]:
    """Raises `TypeError` for any class but our own dataclasses and named tuples."""
    if kind.__module__.startswith(_OUR_PACKAGES):
        if is_dataclass(kind):
            return [field.name for field in fields(kind)]
        if hasattr(kind, "_fields"):
            return list(kind._fields)
    raise TypeError(f"a {kind.__name__} cannot be archived")


def _instance(path: str, members: list[Any]) -> Any:
    module, name = path.split(":")
    kind = vars(sys.modules[module])[name]
    by_name = dict(zip(_field_names(kind), members, strict=True))
    if issubclass(kind, tuple):
        return tuple.__new__(kind, members)
    instance = object.__new__(kind)
    for field, value in by_name.items():
        object.__setattr__(instance, field, value)  # as a frozen dataclass's own `__init__` does
    return instance
