"""Holds values to their annotations with pydantic, and says in one line what does not fit.

The values come from Python callers, grids and stored files. The command line checks its own.
"""

import re
import reprlib
from collections.abc import Iterable
from dataclasses import fields
from functools import cache
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import numpy as np
from pydantic import BeforeValidator, GetPydanticSchema, TypeAdapter, ValidationError
from pydantic_core.core_schema import is_instance_schema

from circuits.support.errors import InputError, unknown_name

_TO_PATH = BeforeValidator(lambda path: Path(path) if isinstance(path, str | PathLike) else path)
_AS_IT_IS = GetPydanticSchema(lambda kind, _: is_instance_schema(kind))
_PLAIN = (NoneType, int, float, str, list, tuple, dict)
_IN_WORDS = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text",
    "dict_type": "a table of names and values",
    "list_type": "a list",
}


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value as its annotation's type, or a one-line error about `name`.

    Neither `True` nor `"8"` is a count. NumPy's scalars become Python's, a whole number serves as
    a float, and text as a path. An instance of another class is left as it is.
    """
    value = value.item() if isinstance(value, np.generic) else value
    adapter = _adapter(alternatives(annotation))
    try:
        return adapter.validate_python(value, strict=True, extra="allow")
    except ValidationError as error:
        raise _input_error(error, name) from None


def check_fields(flags: Any, names: Iterable[str] | None = None) -> None:
    """Apply `checked` to a frozen dataclass of flags, or to those of its fields that are named."""
    annotations = {field.name: field.type for field in fields(flags)}
    for name in annotations if names is None else names:
        value = checked(flag_name(name), getattr(flags, name), annotations[name])
        object.__setattr__(flags, name, value)


def _input_error(error: ValidationError, name: str) -> InputError:
    """The first thing that pydantic found wrong, in one line that names the flag or field."""
    first = error.errors()[0]
    # Among the keys and indices, pydantic lists which member of a union it tried.
    keys = [str(key)[:40] for key in first["loc"] if "[" not in str(key)]
    name, given = ".".join(filter(None, [name, *keys])) or "it", reprlib.repr(first["input"])[:50]
    if first["type"] == "missing":
        return InputError(f"it has no {name}")
    if first["type"] == "literal_error":
        choices = re.findall("'(.*?)'", first["ctx"]["expected"])
        return unknown_name(name.removeprefix("--"), given.strip("'"), choices)
    if first["type"] == "is_instance_of":
        return InputError(f"{name} must be a {first['ctx']['class']}, not {given}")
    if first["type"] in _IN_WORDS:
        return InputError(f"{name} must be {_IN_WORDS[first['type']]}, not {given}")
    return InputError(f"{name} cannot be {given}: {first['msg'].lower()}")


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the one type."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


@cache
def _adapter(kinds: tuple[Any, ...]) -> TypeAdapter[Any]:
    union: Any = Union[tuple(map(_member, kinds))]  # noqa: UP007
    return TypeAdapter(union)


def _member(kind: Any) -> Any:
    if kind is Path:
        return Annotated[Path, _TO_PATH]
    is_plain = not isinstance(kind, type) or issubclass(kind, _PLAIN)
    return kind if is_plain else Annotated[kind, _AS_IT_IS]
