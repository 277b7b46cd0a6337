"""Which of a folder's files one of our commands wrote, and which command that was.

The four files with fixed names are known by their contents. A folder with any others, such as
figures, also holds a hidden list of them with their digests.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

RESULTS, CIRCUIT, FILE_LIST = "results.json", "circuit.json", ".circuit-probes.json"

_OPENINGS = {
    "report.html": re.compile(r"<title>[^<]* · circuit-probes</title>".encode()),
    "components.csv": re.compile(rb"\Acomponent,kind,layer,head,(.*,)?format\r?\n"),
    CIRCUIT: re.compile(rb'\A\{\s*"format": \d+,.*"model": .*"task": ', re.DOTALL),
}
FIXED_NAMES = (RESULTS, *_OPENINGS)

_OPENING_BYTES = 16_384
# For results that do not state their kind: a key that only that command writes.
_TELLING_KEYS = {"probes": "scan", "circuit": "circuit", "states": "verify"}


class EarlierOutput(NamedTuple):
    command: str | None
    """The command whose results the folder holds, if it holds any."""
    names: set[str]
    """Every file that one of our commands wrote."""
    listed: set[str]
    """Those among them that are known from the hidden list, and that list itself."""
    studied: tuple[object, ...] | None
    """What those results are about."""

    @classmethod
    def found_in(cls, folder: Path, results_name: str = RESULTS) -> Self:
        results = _our_json(folder / results_name)
        command = _command_of(results)
        digests = _our_json(folder / FILE_LIST).get("files")
        listed = set()
        if isinstance(digests, dict):
            listed = {name for name in digests if _unchanged(folder, name, digests[name])}
            listed.add(FILE_LIST)
        known = {name for name, start in _OPENINGS.items() if start.search(_opening(folder / name))}
        names = known | listed | ({results_name} if command else set())
        return cls(command, names, listed, studied_in(results))


def studied_in(results: Mapping[str, Any]) -> tuple[object, ...] | None:
    """The model, pair file, revision and task of some results. None if they are not ours."""
    if _command_of(results) is None:
        return None
    run = results["run"]
    flags = run["flags"] if isinstance(run.get("flags"), dict) else {}
    return *located(run.get("model"), flags.get("pairs")), flags.get("revision"), run.get("task")


def located(*names: object) -> list[str | None]:
    """Each name as a full path, so that two spellings of one path are equal."""
    return [None if name is None else os.path.realpath(str(name)) for name in names]


def file_list(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The hidden list for these files, by its name. There is none if all have fixed names."""
    digests = {
        name: hashlib.sha256(content).hexdigest()
        for name, content in files.items()
        if name not in FIXED_NAMES
    }
    text = json.dumps({"format": 1, "files": digests}, indent=1) + "\n"
    return {FILE_LIST: text.encode()} if digests else {}


def recorded_flags(results_file: Path) -> Mapping[str, Any]:
    """The flags that these results were made with, or none if they are not results of ours."""
    results = _our_json(results_file)
    flags = results["run"].get("flags") if _command_of(results) else None
    return flags if isinstance(flags, dict) else {}


def _command_of(results: Mapping[str, Any]) -> str | None:
    if not isinstance(results.get("run"), dict) or "versions" not in results["run"]:
        return None
    kind = results.get("kind")
    if isinstance(kind, str) and kind.isalpha():
        return kind
    return next((command for key, command in _TELLING_KEYS.items() if key in results), None)


def _our_json(path: Path) -> dict[str, Any]:
    """Ours state their format near the top, so a stranger's large file is not read whole."""
    if b'"format"' in _opening(path):
        with suppress(OSError, ValueError, RecursionError):
            contents = json.loads(path.read_bytes())
            if isinstance(contents, dict):
                return contents
    return {}


def _opening(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_OPENING_BYTES)
    return b""


def _unchanged(folder: Path, name: str, digest: object) -> bool:
    inside = not Path(name).is_absolute() and ".." not in Path(name).parts
    with suppress(OSError):
        if inside and (folder / name).is_file():
            return hashlib.sha256((folder / name).read_bytes()).hexdigest() == digest
    return False
