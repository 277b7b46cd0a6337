"""Tell JSON from a table by its content, and read JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count, islice
from typing import Any, TextIO

from circuits.pairs.records import FileRow, mapped_records, rewind
from circuits.pairs.tables import table_records
from circuits.support.errors import InputError

# Numbers stay as they were written, so that 1.50 is not read as 1.5.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def read_records(file: TextIO, name: str, chosen: Mapping[str, str]) -> Iterator[FileRow]:
    rewind(file)
    start = file.read(4096).lstrip()
    rewind(file)
    if not start:
        raise InputError(f"{name} is empty")
    if re.match(r'\[\s*[\[{"]', start):
        return mapped_records(_list_members(file.read(), name), name, chosen)
    if re.match(r'\{\s*["\'}]|\[\s*\]', start):
        return mapped_records(_json_objects(file, name), name, chosen)
    return table_records(file, name, chosen)


def _list_members(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """One at a time, since all of a long list's objects together take several times its size."""
    punctuation = re.compile(r"\s*(\S?)\s*")
    at = len(text) - len(text.lstrip())
    with _json_errors(name, 1):
        for row in count(1):
            mark = punctuation.match(text, at)
            assert mark is not None
            if row > 1 and mark[1] == "]":
                if mark.end() < len(text):
                    raise json.JSONDecodeError("Extra data", text, mark.end())
                return
            if row > 1 and mark[1] != ",":
                raise json.JSONDecodeError("Expecting ',' delimiter", text, mark.start(1))
            member, at = _JSON.raw_decode(text, mark.end())
            yield row, member


def _json_objects(file: TextIO, name: str) -> Iterator[tuple[int, Any]]:
    first = list(islice(filter(None, map(str.strip, file)), 2))
    one_a_line = len(first) == 2 and first[0].startswith("{") and first[0].endswith("}")
    del first
    rewind(file)
    if one_a_line:
        for row, line in enumerate(file, 1):
            if line.strip():
                with _json_errors(name, row):
                    found = _JSON.decode(line.rstrip())
                yield row, found
        return
    with _json_errors(name, 1):
        document = _JSON.decode(file.read())
    if isinstance(document, dict):
        lists = [k for k, v in document.items() if isinstance(v, list) and v and type(v[0]) is dict]
        if len(lists) > 1 and "prompts" not in lists:
            raise InputError(f"{name} holds several lists ({', '.join(lists[:5])}); keep one")
        document = document["prompts" if "prompts" in lists else lists[0]] if lists else [document]
    yield from enumerate(document, 1)


@contextmanager
def _json_errors(name: str, first_line: int) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{name}, line {line}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(f"{name}: its JSON is nested too deeply") from None
