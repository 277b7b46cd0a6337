"""Which encoding a pair file is read in, and what its user should be told about that."""

import codecs
import re
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_bytes

from circuits.errors import InputError

_RARITY = {"utf_8": 0, "utf_16": 0, "utf_32": 0, "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}
"""The documented encodings. The last two are UTF-16 with no byte-order mark."""
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1", b"%PDF")
_FOREIGN_WORDS = re.compile('[À-ÿ]{4}[ ,;|\t"]{1,4}[À-ÿ]{3}')
"""Two words of accented letters alone, which no Western language has."""
_DECODED = re.compile("[^\0-\x7f\udc80-\udcff]")
"""A character that is neither ASCII nor the escape of a byte that could not be decoded."""
_REMEDY = "save it as UTF-8, or name its encoding with --encoding"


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
    if content.startswith(_NOT_TEXT):
        raise InputError(f"{path} is not a text file; save it as CSV, TSV, JSON or JSON Lines")
    if encoding is None:
        # The whole file must decode, but only its start is judged for how much it looks like
        # language: prompts may be as odd as their author likes.
        # Almost any bytes decode as UTF-16, but its punctuation always holds a zero byte.
        possible = [name for name, rarity in _RARITY.items() if rarity < 2 or b"\0" in content]
        matches = from_bytes(
            content,
            cp_isolation=possible,
            steps=1,
            chunk_size=64,
            threshold=2,
            preemptive_behaviour=False,
        )
        # Of the encodings that fit, the commonest wins. The library's ranking breaks any tie.
        match = min(matches, key=lambda each: _RARITY[each.encoding], default=None)
        if match is None:
            raise InputError(f"{path} is not in Unicode or Windows-1252; {_REMEDY}")
        name, text = codecs.lookup(match.encoding).name, str(match)
        assumed = name != "utf-8" and not match.bom
    else:
        text, name, assumed = _decode(content, encoding, path), codecs.lookup(encoding).name, False

    if "\0" in text:
        line = _line_at(text, text.index("\0"))["line"]
        raise InputError(f"{path}, line {line}: holds a zero byte, as no text does; {_REMEDY}")
    if name.startswith("utf"):
        return Decoding(name, assumed, None)
    if assumed and (garbled := _FOREIGN_WORDS.search(text) or _first_utf8(content)):
        found = _line_at(text, garbled.start())
        raise InputError(
            f"{path} is not Unicode, and as Windows-1252 its line {found['line']} reads "
            f"{found['text']!r}; {_REMEDY}"
        )
    foreign = re.search(r"[^\0-\x7f]", text)
    return Decoding(name, assumed, _line_at(text, foreign.start()) if foreign else None)


def _first_utf8(content: bytes) -> re.Match[str] | None:
    """Western text hardly ever holds valid UTF-8 by chance. Damaged UTF-8 and Asian text do."""
    return _DECODED.search(content.decode("utf-8", "surrogateescape"))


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
