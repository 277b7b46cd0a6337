"""Write files so that a failure or an interruption leaves the earlier ones whole."""

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from circuits.support.errors import InputError
from circuits.support.text import note

_LOCK = ".circuit-probes.lock"


def require_writable(folder: Path, names: Iterable[str]) -> None:
    """Refuse now what `write_files` would fail on later. Creates nothing."""
    try:
        existing = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
        if not existing.is_dir():
            raise InputError(f"cannot write to --out {folder}: {existing} is not a folder")
        for name in names:
            if (folder / name).is_dir():
                raise InputError(f"cannot write to --out {folder}: {name} is a folder")
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        reason = "it is not writable" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(f"cannot write to --out {folder}: {reason}") from error


@contextmanager
def locked(folder: Path, names: Iterable[str] = ()) -> Iterator[None]:
    """Take the folder for this run alone, and refuse one that `names` could not be written to.

    The lock ends with the process, however that ends. A run that writes nothing leaves nothing.
    """
    require_writable(folder, names)
    created = list(takewhile(lambda path: not path.exists(), (folder, *folder.parents)))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"another run is using {folder}; wait, or give another --out") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # a folder is removed only if it is empty
                (folder / _LOCK).unlink()  # filelock does not accept a lock on a deleted file
                for path in created:
                    path.rmdir()


def holds(path: Path, content: bytes) -> bool:
    """Whether writing this content to the path would change nothing."""
    same_size = path.is_file() and not path.is_symlink() and path.stat().st_size == len(content)
    return same_size and path.read_bytes() == content


def write_files(
    folder: Path, files: Mapping[str, bytes], make_room: Callable[[], None] | None = None
) -> None:
    """Write every file in full under a temporary name, then rename them in order.

    A name may lie in a subfolder. `make_room` is called once all are written, before any rename.
    """
    folder.mkdir(parents=True, exist_ok=True)
    partial = {name: folder / f".{name.replace('/', '-')}.{os.getpid()}.partial" for name in files}
    try:
        for name, content in files.items():
            with partial[name].open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        with held_signals():
            if make_room:
                make_room()
            for name, path in partial.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                path.replace(folder / name)
    except OSError as error:
        raise OSError(f"could not write to {folder}: {error.strerror or error}") from error
    finally:
        for path in partial.values():
            path.unlink(missing_ok=True)


def set_aside(path: Path, content: bytes | None = None) -> None:
    """Rename a file that is in the way, and say so, unless it has the `content` that is to come."""
    if os.path.lexists(path) and not (content is not None and holds(path, content)):
        names = (path.with_name("earlier-" * n + path.name) for n in count(1))
        aside = path.rename(next(name for name in names if not os.path.lexists(name)))
        note(f"moved {path} to {aside}, to make room")


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Hold Ctrl-C and SIGTERM until the block ends. Yields the list of those that came."""
    held: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield held
        return
    signals = (signal.SIGINT, signal.SIGTERM)
    previous = [signal.signal(each, lambda number, _: held.append(number)) for each in signals]
    try:
        yield held
    finally:
        for each, handler in zip(signals, previous, strict=True):
            signal.signal(each, handler)
        for number in held:
            signal.raise_signal(number)
