"""`results.json`: reading one into its types."""

from __future__ import annotations

import json
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from circuits.support.errors import InputError, first_line
from circuits.support.json_text import to_json
from circuits.support.outputs import RESULTS
from probes.migration import kind_of, migrated

if TYPE_CHECKING:
    from probes.results.kinds import AnyResult

FORMAT = 1
"""Adding a key keeps the version."""

_PACKAGES = ("circuit-probes", "torch", "transformer-lens", "transformers", "numpy", "scipy")
_COMMANDS = "a scan, a circuit search, a verification, a decompilation or a comparison"


def read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read {file}: {first_line(error)}") from error


def parse_results(contents: Any, file: Path | str = RESULTS) -> AnyResult:
    """From what a file of any release holds."""
    from probes.results.kinds import type_of

    kind = kind_of(contents) if isinstance(contents, dict) and "format" in contents else None
    if kind is not None and contents["format"] != FORMAT:
        found = repr(contents["format"])[:20]
        raise InputError(f"{file} has format {found}; this release reads {FORMAT}")
    if kind is None or "run" not in contents:
        raise InputError(f"{file} does not hold the results of {_COMMANDS}")
    try:
        result = type_of(contents, kind).model_validate(migrated(contents))
        to_json(contents)  # it must be possible to save the keys that no type knows, too
    except ValidationError as error:
        raise InputError(f"{file} is damaged: {_first_fault(error)}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is damaged: {first_line(error)}") from None
    return result


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    # The types' tags for the sides of a union, such as <skipped>, are no keys of the file.
    keys = (str(key) for key in fault["loc"] if not str(key).startswith(("<", "[")))
    what = fault["msg"].removeprefix("Input ").removeprefix("Value error, ")
    return f"{'.'.join(keys)[:100]}: {'it is missing' if fault['type'] == 'missing' else what}"


def versions() -> dict[str, str | None]:
    found: dict[str, str | None] = {"python": python_version()}
    for package in _PACKAGES:
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:  # run from a checkout that is not installed
            found[package] = None
    return found
