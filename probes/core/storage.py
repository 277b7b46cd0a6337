"""Where `results.json` goes, and its format."""

import json
import re
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any

FORMAT = 1
_PACKAGES = ("circuit-probes", "torch", "transformer-lens", "transformers", "numpy", "scipy")


def default_folder(model: str, *about: str | None) -> Path:
    """Named after the end of the model's path, so that two runs' snapshots do not share it."""
    parts = [part for part in Path(model).parts if part not in ("snapshots", "..", "/")][-3:]
    words = " ".join([*(parts or [Path(model).resolve().name]), *filter(None, about)])
    return Path("scans") / "-".join(re.findall(r"[\w.]+", words))


def versions() -> dict[str, str | None]:
    found: dict[str, str | None] = {"python": python_version()}
    for package in _PACKAGES:
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:  # run from a checkout that is not installed
            found[package] = None
    return found


def to_json(value: Any, indent: str = "") -> str:
    """Indented, with each innermost list or record on one line. NaN is an error."""
    members = value.values() if isinstance(value, dict) else value
    if not isinstance(value, dict | list) or not any(isinstance(x, dict | list) for x in members):
        return json.dumps(value, allow_nan=False)
    inner = indent + " "
    if isinstance(value, dict):
        lines = [f"{inner}{json.dumps(key)}: {to_json(x, inner)}" for key, x in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + to_json(x, inner) for x in value) + f"\n{indent}]"
