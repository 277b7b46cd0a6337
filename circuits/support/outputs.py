"""Where a command's results go, and how they get there without destroying anything.

One rule serves every command: if a file that is about to be written is there already with other
contents, the folder's earlier output first moves to a new subfolder. Nothing asks who wrote it.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from circuits.support.files import holds, write_files

RESULTS, CIRCUIT = "results.json", "circuit.json"
FILE_LIST = ".circuit-probes.json"
"""Names the files that were written to a folder, with their digests, so that they move together."""
_ONCE_UNLISTED = (RESULTS, CIRCUIT, "report.html", "components.csv")
"""Earlier releases left these out of the list."""


def default_folder(model: str, *about: str | None, **inputs: Path | None) -> Path:
    """The folder under `scans/` that is named after the model and the words in `about`.

    `inputs` are files, by their flags. Two of them or two models can give the same name, as
    a/pairs.csv and b/pairs.csv do. The first to be studied keeps it, and the others' names end in a
    digest of where they lie.
    """
    # The end of the model's path, so that two runs' snapshots do not share a name.
    parts = [part for part in Path(model).parts if part not in ("snapshots", "..", "/")][-3:]
    words = " ".join([*(parts or [Path(model).resolve().name]), *filter(None, about)])
    plain = Path("scans") / "-".join(re.findall(r"[\w.]+", words))

    def located(flags: Mapping[str, str | Path | None]) -> list[str | None]:
        paths = (flags[name] for name in ("model", *inputs))
        return [None if path is None else os.path.realpath(path) for path in paths]

    studied = recorded = located({"model": model, **inputs})
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        recorded = located(json.loads((plain / RESULTS).read_bytes())["run"]["flags"])
    distinct = plain.with_name(f"{plain.name}-{_digest(repr(studied).encode())[:6]}")
    return distinct if recorded != studied or os.path.lexists(distinct) else plain


class OutputFolder:
    """The folder that one command writes its results to. Write while holding `files.locked`.

    With `overwrite`, earlier output is deleted rather than moved. An input is never touched.
    """

    def __init__(self, path: Path, inputs: Sequence[Path] = (), overwrite: bool = False) -> None:
        self.path, self._inputs, self._overwrite = path, list(inputs), overwrite

    def path_of(self, name: str) -> Path:
        """Where the file of this name goes: under that name, unless an input has it."""
        return self.path / self._free_name(name)

    def write(self, files: Mapping[str, bytes]) -> list[str]:
        """Write all the files or none. Returns sentences that say what had to give way."""
        notes = [
            f"{self.path / name} would replace an input, so it is written as {self.path_of(name)}"
            for name in files
            if self._free_name(name) != name
        ]
        placed = {self._free_name(name): content for name, content in files.items()}
        digests = {name: _digest(content) for name, content in placed.items()}
        listing = json.dumps({"format": 1, "files": digests}, indent=1) + "\n"
        everything = {FILE_LIST: listing.encode()} | placed
        write_files(self.path, everything, lambda: notes.extend(self._make_room(placed)))
        return notes

    def _make_room(self, files: Mapping[str, bytes]) -> list[str]:
        changed = (name for name, content in files.items() if not holds(self.path / name, content))
        in_the_way = {blocker for name in changed if (blocker := self._blocker(name))}
        if not in_the_way:
            return []
        listed = self._listed()
        unlisted = () if self._free_name(RESULTS) in listed else _ONCE_UNLISTED
        earlier = in_the_way | {x for x in (*listed, *unlisted) if (self.path / x).is_file()}
        # Later commands look for a circuit file here, so it stays until another takes its place.
        staying = {name for name in earlier - in_the_way if name == CIRCUIT or self._is_input(name)}
        if self._overwrite:
            unedited = {name for name in earlier if self._digest_of(name) == listed.get(name, "")}
            # A whole folder, or an edited file that is not in the way, is more than was asked for.
            expendable = (in_the_way | unedited | earlier & set(files)) - staying
            deleted = {name for name in expendable if not (self.path / name).is_dir()}
            for name in deleted:
                (self.path / name).unlink()
            earlier -= deleted | staying
        return [self._move_aside(sorted(earlier), staying)] if earlier else []

    def _move_aside(self, names: Sequence[str], staying: set[str]) -> str:
        numbered = (self.path / f"earlier-{number}" for number in count(1))
        aside = next(each for each in numbered if not os.path.lexists(each))
        for name in names:
            source, target = self.path / name, aside / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if name in staying:
                shutil.copy2(source, target)
            elif source.is_symlink():  # a relative link would point at nothing from another folder
                target.symlink_to(os.path.realpath(source))
                source.unlink()
            else:
                shutil.move(source, target)
        shown = ", ".join(dict.fromkeys(Path(name).parts[0] for name in names))
        return f"kept the earlier {shown} in {aside}; --overwrite replaces instead"

    def _listed(self) -> dict[str, str]:
        """The list may have been edited, so it speaks only for files that lie in the folder."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            digests = json.loads((self.path / FILE_LIST).read_bytes())["files"]
            return {
                name: digest
                for name, digest in digests.items()
                if not Path(name).is_absolute() and ".." not in Path(name).parts
            }
        return {}

    def _digest_of(self, name: str) -> str | None:
        path = self.path / name
        return _digest(path.read_bytes()) if path.is_file() else None

    def _blocker(self, name: str) -> str | None:
        """What stands where this file must go: something of its name, or a file for its folder."""
        for parent in reversed(Path(name).parents):
            if os.path.lexists(self.path / parent) and not (self.path / parent).is_dir():
                return parent.as_posix()
        return name if os.path.lexists(self.path / name) else None

    def _free_name(self, name: str) -> str:
        while self._holds_input(name) or self._is_input(Path(name).parts[0]):
            name = f"new-{name}"
        return name

    def _is_input(self, name: str) -> bool:
        """Whether this is an input, under its own name or through a link of either kind."""
        path = self.path / name
        return path.exists() and any(each.exists() and each.samefile(path) for each in self._inputs)

    def _holds_input(self, name: str) -> bool:
        inside = os.path.realpath(self.path / name) + os.sep
        return self._is_input(name) or any(
            each.exists() and os.path.realpath(each).startswith(inside) for each in self._inputs
        )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
