"""`results.json`: each command's format version, and how the file is written and read."""

import json
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any

from circuits.errors import InputError, first_line
from probes.records import to_record

RESULTS = "results.json"
FORMATS = {"scan": 1, "circuit": 1, "verify": 1, "compare": 1}
"""Each command's results have a schema of their own. Adding a key keeps the version."""

_MARKS = {"probes": "scan", "circuit": "circuit", "states": "verify", "models": "compare"}
_PACKAGES = ("circuit-probes", "torch", "transformer-lens", "transformers", "numpy", "scipy")
_COMMANDS = "a scan, a circuit search, a verification or a comparison"
_BOUNDS = ("mean", "low", "high")
_MAX_DEPTH = 32


def stored_form(kind: str, result: Any) -> dict[str, Any]:
    """A command's typed result as the contents of its `results.json`."""
    return {"format": FORMATS[kind], "kind": kind, **to_record(result)}


def kind_of(contents: Mapping[str, Any]) -> str | None:
    """Which command wrote these results. Not every file says so, but each has keys of its own."""
    return next((kind for key, kind in _MARKS.items() if key in contents), None)


def read_results(file: Path) -> dict[str, Any]:
    try:
        contents = json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read {file}: {first_line(error)}") from error
    kind = kind_of(contents) if isinstance(contents, dict) and "format" in contents else None
    if kind is not None and contents["format"] != FORMATS[kind]:
        found = str(contents["format"])[:20]
        raise InputError(f"{file} has format {found}; this release reads {FORMATS[kind]}")
    if kind is None or "run" not in contents:
        raise InputError(f"{file} does not hold the results of {_COMMANDS}")
    _require_sound(contents, (), file)
    return contents


def _is_estimate(value: Any) -> bool:
    """A user's conditions or sets may have the same three names, but each of those is a table."""
    has_bounds = isinstance(value, dict) and all(key in value for key in _BOUNDS)
    return has_bounds and not all(isinstance(value[key], dict) for key in _BOUNDS)


def _require_sound(value: Any, keys: tuple[str, ...], file: Path) -> None:
    """Every estimate must hold numbers, and nothing may be nested without end."""
    if len(keys) > _MAX_DEPTH:
        raise InputError(f"{file} is damaged: it is nested too deeply")
    if _is_estimate(value):
        for key in _BOUNDS:
            if type(value[key]) not in (int, float):
                where = ".".join((*keys, key))[:100]
                raise InputError(f"{file} is damaged: {where} should be a number")
    members: Any = value.items() if isinstance(value, dict) else enumerate(value)
    for place, member in members:
        if isinstance(member, dict | list):
            _require_sound(member, (*keys, str(place)), file)


def versions() -> dict[str, str | None]:
    found: dict[str, str | None] = {"python": python_version()}
    for package in _PACKAGES:
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:  # run from a checkout that is not installed
            found[package] = None
    return found
