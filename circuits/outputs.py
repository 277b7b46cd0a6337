"""Where a command's results go, and how they get there without destroying anything else."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

from circuits import earlier_output
from circuits.earlier_output import CIRCUIT, FILE_LIST, FIXED_NAMES, RESULTS, EarlierOutput, located
from circuits.files import require_writable, write_files


def default_folder(model: str, *about: str | None, pairs: Path | None = None) -> Path:
    """The folder under `scans/` that is named after the model and the words in `about`.

    Two models or two pair files can give the same name, as a/pairs.csv and b/pairs.csv do. The
    first to be studied keeps it, and the others' names end in a digest of where they lie.
    """
    # The end of the model's path, so that two runs' snapshots do not share a name.
    parts = [part for part in Path(model).parts if part not in ("snapshots", "..", "/")][-3:]
    words = " ".join([*(parts or [Path(model).resolve().name]), *filter(None, about)])
    plain = Path("scans") / "-".join(re.findall(r"[\w.]+", words))

    studied = located(model, pairs)
    digest = hashlib.sha256(repr(studied).encode()).hexdigest()[:6]
    distinct = plain.with_name(f"{plain.name}-{digest}")
    flags = earlier_output.recorded_flags(plain / RESULTS)
    taken = "model" in flags and located(flags["model"], flags.get("pairs")) != studied
    return distinct if taken or os.path.lexists(distinct) else plain


class OutputFolder:
    """The folder that one command writes its results to.

    The command's own earlier output about the same model and prompts is replaced. Anything else in
    the way is moved to a subfolder, unless `overwrite` is set. An input is never moved or replaced.
    """

    def __init__(
        self,
        path: Path,
        command: str,
        names: Sequence[str],
        inputs: Sequence[Path] = (),
        overwrite: bool = False,
    ) -> None:
        """Raises `InputError` if `names` could not be written to `path`. Creates nothing."""
        self.path, self._command, self._overwrite = path, command, overwrite
        require_writable(path, [name for name in names if name in FIXED_NAMES])
        self._inputs = list(inputs)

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
        placed = earlier_output.file_list(placed) | placed
        studied = earlier_output.studied_in(json.loads(files.get(RESULTS, b"{}")))
        write_files(self.path, placed, lambda: notes.extend(self._make_room(list(placed), studied)))
        return notes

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

    def _make_room(self, names: Sequence[str], studied: tuple[object, ...] | None) -> list[str]:
        earlier = EarlierOutput.found_in(self.path, self._free_name(RESULTS))
        rerun = earlier.command == self._command and earlier.studied == studied
        in_the_way = {blocker for name in names if (blocker := self._blocker(name))}
        # A circuit file says what it is about, and later commands look for it here, so it stays.
        left_over = {name for name in earlier.names - {CIRCUIT} if not self._is_input(name)}
        leaving = in_the_way | left_over
        if self._overwrite:
            # Even then, only files are replaced: a whole folder is more than was asked for.
            expendable = {name for name in leaving if not (self.path / name).is_dir()}
        else:
            expendable = leaving & earlier.names & {*names, *earlier.listed} if rerun else set()

        notes = []
        if moving := sorted(leaving - expendable):
            whole_set = not rerun and earlier.command is not None
            aside = self._new_subfolder(f"earlier-{earlier.command if whole_set else 'files'}")
            if whole_set and CIRCUIT in earlier.names - leaving:
                shutil.copy2(self.path / CIRCUIT, aside / CIRCUIT)
            for name in moving:
                _move(self.path / name, aside / name)
            shown = ", ".join(name for name in moving if name != FILE_LIST) or FILE_LIST
            notes.append(f"moved {shown} to {aside}, to make room; --overwrite replaces instead")
        for name in expendable - set(names):
            (self.path / name).unlink()
        return notes

    def _blocker(self, name: str) -> str | None:
        """What stands where this file must go: something of its name, or a file for its folder."""
        for parent in reversed(Path(name).parents):
            if os.path.lexists(self.path / parent) and not (self.path / parent).is_dir():
                return parent.as_posix()
        return name if os.path.lexists(self.path / name) else None

    def _new_subfolder(self, name: str) -> Path:
        numbered = (self.path / (name if n == 1 else f"{name}-{n}") for n in count(1))
        folder = next(each for each in numbered if not os.path.lexists(each))
        folder.mkdir()
        return folder


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():  # a relative link would point at nothing from another folder
        target.symlink_to(os.path.realpath(source))
        source.unlink()
    else:
        shutil.move(source, target)
