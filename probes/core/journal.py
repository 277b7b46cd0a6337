"""The finished steps of a long command, kept on disk so that it can be stopped and resumed."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from numpy.random import Generator

from circuits.files import write_files
from probes.core.archives import DamagedArchive, from_archive, to_archive

Result = TypeVar("Result")

_KEY = "key.json"
_OUR_FILE = re.compile(r"\.?(key\.json|[0-9a-f]{16}\.npz)(\.\d+\.partial)?")


def digest(value: Any) -> str:
    """Of anything whose `repr` says all there is to it."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


class Journal:
    """This keeps nothing; a `FolderJournal` does."""

    def has(self, name: str) -> bool:
        return False

    def step(
        self, name: str, measure: Callable[[], Result], rng: Generator | None = None
    ) -> Result:
        """What `measure` gives, or gave in an earlier run of the same command.

        The name must be the step's alone. If it draws from a generator that later steps also use,
        pass that as `rng`, which is then left as the step left it.
        """
        return measure()


class FolderJournal(Journal):
    """A hidden subfolder of `out`, with a file for each finished step.

    `key` has a digest of each thing that decides the results, and the subfolder is named after it.
    So a mistyped command neither uses nor destroys the work of the right one.
    """

    def __init__(self, out: Path, command: str, key: Mapping[str, str]) -> None:
        self._out, self._prefix, self._key = out, f".unfinished-{command}-", dict(key)
        self.folder = out / f"{self._prefix}{digest(sorted(key.items()))}"

    @property
    def finished_steps(self) -> int:
        return len(list(self.folder.glob("*.npz")))

    def changes(self) -> list[str]:
        """In which parts the key differs from that of the nearest other stopped run in `out`."""
        found = []
        for folder in set(self._out.glob(f"{self._prefix}*")) - {self.folder}:
            with suppress(OSError, ValueError, AttributeError):
                other = json.loads((folder / _KEY).read_bytes())
                found.append([part for part, own in self._key.items() if other.get(part) != own])
        return min(sorted(found), key=len, default=[])

    def has(self, name: str) -> bool:
        return self._file(name).is_file()

    def step(
        self, name: str, measure: Callable[[], Result], rng: Generator | None = None
    ) -> Result:
        file = self._file(name)
        try:
            result, state = from_archive(file.read_bytes())
        except (FileNotFoundError, DamagedArchive):
            pass
        else:
            if rng is not None:
                rng.bit_generator.state = state
            return result
        result = measure()
        archive = to_archive((result, None if rng is None else rng.bit_generator.state))
        write_files(self.folder, {_KEY: json.dumps(self._key).encode(), file.name: archive})
        return result

    def clear(self) -> None:
        """Once the results are written: remove these steps, and no other run's."""
        with suppress(OSError):  # there was no step, or the folder holds someone else's file
            for file in self.folder.iterdir():
                if _OUR_FILE.fullmatch(file.name):
                    file.unlink()
            self.folder.rmdir()

    def _file(self, name: str) -> Path:
        return self.folder / f"{digest(name)}.npz"
