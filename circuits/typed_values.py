"""Holds values that no parser has seen to their annotations.

They come from Python callers, grids and stored files. The command line checks its own.
"""

import math
import reprlib
from collections.abc import Iterable
from dataclasses import fields
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np

from circuits.errors import InputError, unknown_name

_IN_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    dict: "a table of names and values",
    list: "a list",
}


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the one type."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value as the plain Python type of its annotation, or a one-line error about `name`.

    NumPy's scalars become Python's, a whole number serves as a float, and text as a path. Of a
    list or a dictionary only the container is checked, and any other annotation lets all pass.
    """
    kinds = alternatives(annotation)
    if value is None and NoneType in kinds:
        return None
    kind, *others = (kind for kind in kinds if kind is not NoneType)
    if others:
        return value
    value = value.item() if isinstance(value, np.generic) else value
    if get_origin(kind) is Literal:
        if not isinstance(value, str | int) or value not in get_args(kind):
            shown = value if isinstance(value, str) else reprlib.repr(value)
            raise unknown_name(name.removeprefix("--"), shown[:80], map(str, get_args(kind)))
        return value
    kind = get_origin(kind) or kind
    if kind not in _IN_WORDS:
        return value
    if not _is_a(kind, value):
        raise InputError(f"{name} must be {_IN_WORDS[kind]}, not {reprlib.repr(value):.50}")
    try:
        return kind(value)
    except OverflowError:  # a whole number beyond any float, which its range check then refuses
        return math.inf


def check_fields(flags: Any, names: Iterable[str] | None = None) -> None:
    """Apply `checked` to a frozen dataclass of flags, or to those of its fields that are named."""
    annotations = {field.name: field.type for field in fields(flags)}
    for name in annotations if names is None else names:
        value = checked(flag_name(name), getattr(flags, name), annotations[name])
        object.__setattr__(flags, name, value)


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def _is_a(kind: type, value: Any) -> bool:
    if kind is bool:
        return isinstance(value, int) and value in (0, 1)
    accepted: dict[type, Any] = {int: Integral, float: Real, Path: str | PathLike}
    return isinstance(value, accepted.get(kind, kind)) and not isinstance(value, bool)
