"""Let a command finish its work when whoever reads its output has gone, as `| head` does."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

# A closed pipe, and a terminal that was hung up. Windows reports the first as EINVAL.
_READER_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.EINVAL)


class _Forgiving:
    """A text stream that discards what it is given once nobody reads it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discarding_if_unread():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding_if_unread():
            self._stream.flush()

    @contextmanager
    def _discarding_if_unread(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not isinstance(error, BrokenPipeError) and error.errno not in _READER_GONE:
                raise
            # Redirecting the descriptor also covers later workers, and Python's flush at exit.
            with suppress(io.UnsupportedOperation), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def forgiving_streams() -> Iterator[None]:
    """Inside, no print fails for want of a reader, or of a letter in the terminal's encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")
    originals = sys.stdout, sys.stderr
    # A stream is None if the command was started with it closed.
    wrapped = [stream and _Forgiving(stream) for stream in originals]
    sys.stdout, sys.stderr = wrapped
    try:
        yield
    finally:
        sys.stdout, sys.stderr = originals
        for stream in filter(None, wrapped):
            stream.flush()
