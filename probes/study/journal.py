"""The finished steps of a long command, kept on disk so that it can be stopped and resumed."""

import gzip
import hashlib
import json
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from numpy.random import Generator
from pydantic import TypeAdapter

from circuits.support.allocator import return_freed_memory
from circuits.support.files import write_files

Result = TypeVar("Result")

_KEY = "key.json"
_OUR_FILE = re.compile(r"\.?(key\.json|[0-9a-f]{16}\.json\.gz)(\.\d+\.partial)?")


def digest(value: Any) -> str:
    """Of anything whose `repr` says all there is to it."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


class Journal:
    """This keeps nothing; a `FolderJournal` does."""

    def has(self, name: str) -> bool:
        return False

    def step(
        self, name: str, kind: Any, measure: Callable[[], Result], rng: Generator | None = None
    ) -> Result:
        """What `measure` gives, or gave in an earlier run of the same command.

        The name must be the step's alone, and `kind` is the type of its result. If it draws from a
        generator that later steps also use, pass that as `rng`, which is left as the step left it.
        """
        return measure()


class FolderJournal(Journal):
    """A hidden subfolder of `out`, with a file for each finished step.

    `key` has a digest of each thing that decides the results, and the subfolder is named after it.
    So a mistyped command neither uses nor destroys the work of the right one. Where different runs
    share steps, as comparisons share a model's, `run` tells them apart, and the first owns them.
    """

    def __init__(self, out: Path, command: str, key: Mapping[str, str], run: str = "") -> None:
        self._out, self._prefix, self._key = out, f".unfinished-{command}-", dict(key)
        self.folder = out / f"{self._prefix}{digest(sorted(key.items()))}"
        self._run, self._owner = run, _read_key(self.folder).get("run", run)

    @property
    def finished_steps(self) -> int:
        return len(list(self.folder.glob("*.json.gz")))

    def changes(self) -> list[str]:
        """In which parts the key differs from that of the nearest other stopped run in `out`."""
        others = (_read_key(x) for x in self._out.glob(f"{self._prefix}*") if x != self.folder)
        found = [[k for k, own in self._key.items() if x.get(k) != own] for x in others if x]
        return min(sorted(found), key=len, default=[])

    def has(self, name: str) -> bool:
        return self._file(name).is_file()

    def step(
        self, name: str, kind: Any, measure: Callable[[], Result], rng: Generator | None = None
    ) -> Result:
        file, adapter = self._file(name), TypeAdapter(kind)
        try:
            stored, state = json.loads(gzip.decompress(file.read_bytes()))
            result = adapter.validate_python(stored)
        except (OSError, EOFError, zlib.error, ValueError):  # it is missing or damaged
            pass
        else:
            if rng is not None:
                rng.bit_generator.state = state
            return result
        result = measure()
        return_freed_memory()
        state = None if rng is None else rng.bit_generator.state
        text = json.dumps([adapter.dump_python(result, mode="json"), state])
        key = json.dumps(self._key | {"run": self._owner}).encode()
        write_files(self.folder, {_KEY: key, file.name: gzip.compress(text.encode(), 1)})
        return result

    def clear(self) -> None:
        """Once the results are written: remove these steps, unless they are another run's."""
        if self._owner != self._run:
            return
        with suppress(OSError):  # there was no step, or the folder holds someone else's file
            for file in self.folder.iterdir():
                if _OUR_FILE.fullmatch(file.name):
                    file.unlink()
            self.folder.rmdir()

    def _file(self, name: str) -> Path:
        return self.folder / f"{digest(name)}.json.gz"


def _read_key(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / _KEY).read_bytes()))
    return {}
