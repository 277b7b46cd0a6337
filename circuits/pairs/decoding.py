"""Which encoding a pair or template file is read in, and what to tell its user about that."""

import codecs
import re
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_bytes

from circuits.support.errors import InputError

_DOCUMENTED = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


class Decoding(NamedTuple):
    encoding: str
    assumed: bool
    """Whether this is a guess, which only the user can confirm."""
    sample: dict[str, Any] | None
    """Of a file that is not Unicode: the first `line` that is not ASCII, and its `text`."""

    def record(self) -> dict[str, Any] | None:
        """For the audit's report. Unicode needs no mention."""
        return self.sample and {"name": self.encoding, "assumed": self.assumed, **self.sample}


def decoding_of(path: Path, encoding: str | None = None) -> Decoding:
    """Check that all of the file is text in `encoding`, or else in one that we document."""
    content = path.read_bytes()
    if encoding is not None:
        text, assumed = _decode(content, encoding, path), False
    elif b"\0" not in content and (text := content.decode(errors="replace")).encode() == content:
        # Valid UTF-8 is never left to the library, which reads "red→rouge" as Windows-1252.
        encoding, assumed = "utf_8", False
    elif (match := from_bytes(content, cp_isolation=_DOCUMENTED).best()) is not None:
        text, encoding = str(match), match.encoding
        assumed = encoding != "utf_8" and not match.bom
    else:
        raise InputError(
            f"{path} does not read as text in Unicode or Windows-1252; save it as CSV, JSON or "
            "TOML in UTF-8, or name its encoding with --encoding"
        )
    name = codecs.lookup(encoding).name
    foreign = None if name.startswith("utf") else re.search(r"[^\0-\x7f]", text)
    return Decoding(name, assumed, _line_at(text, foreign.start()) if foreign else None)


def _decode(content: bytes, encoding: str, path: Path) -> str:
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"{path}, line {line}: not valid in --encoding {encoding}") from None
    except (LookupError, ValueError):
        raise InputError(
            f"unknown --encoding {encoding!r}; give a name such as utf-8, cp1251 or shift_jis"
        ) from None


def _line_at(text: str, index: int) -> dict[str, Any]:
    """The number of the line that holds this character, and the part of it around there."""
    ends = text.count("\n", 0, index) + text.count("\r", 0, index) - text.count("\r\n", 0, index)
    before = re.split("[\r\n]", text[max(0, index - 30) : index])[-1]
    return {"line": ends + 1, "text": before + re.split("[\r\n]", text[index : index + 50])[0]}
