"""Which encoding a text file was saved in."""

import codecs
from functools import partial
from pathlib import Path

from circuits.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1", b"%PDF")


def detect_encoding(path: Path) -> str:
    """By its byte-order mark, else UTF-16 by its zero bytes, else UTF-8, else Windows-1252."""
    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith(_NOT_TEXT):
        raise InputError(f"{path} is not a text file; save it as CSV, TSV, JSON or JSON Lines")
    encodings = [name for mark, name in _MARKS if start.startswith(mark)][:1]
    if not encodings and start.count(0) > len(start) // 8:
        encodings = ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8"]:
        line, some_valid = _first_bad_line(path, encoding)
        if line is None:
            return encoding
    # Valid multi-byte UTF-8 hardly ever arises by chance, so a file with some is damaged UTF-8.
    if not encodings and not some_valid and _first_bad_line(path, "cp1252")[0] is None:
        return "cp1252"
    raise InputError(f"{path}, line {line}: damaged text or mixed encodings; save it as UTF-8")


def _first_bad_line(path: Path, encoding: str) -> tuple[int | None, bool]:
    """And whether the file holds any valid character beyond ASCII."""
    codecs.register_error("circuit-probes", lambda error: ("\0", getattr(error, "end", 0)))
    bad, some_valid, line = None, False, 1
    with path.open(encoding=encoding, errors="circuit-probes") as file:
        for text in iter(partial(file.read, 1 << 20), ""):
            if bad is None and "\0" in text:
                bad = line + text[: text.index("\0")].count("\n")
            line, some_valid = line + text.count("\n"), some_valid or not text.isascii()
    return bad, some_valid
