"""The boundary between typed results and JSON. A result is a dataclass, and its fields are keys."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import PurePath
from typing import Annotated, Any, TypeVar

from circuits.errors import Unavailable

Result = TypeVar("Result")

Inline = Annotated[Result, "inline"]
"""A field whose own keys are written beside the others, rather than under its name."""
IfAny = Annotated[Result | None, "if any"]
"""A field that is left out of the record when it is None."""
Unrecorded = Annotated[Result, "unrecorded"]
"""A field that only other measurements need."""


@dataclass(frozen=True)
class Skipped:
    """Stands in for a result that could not be measured."""

    skipped: str
    """The reason."""


def or_skipped(measure: Callable[[], Result]) -> Result | Skipped:
    try:
        return measure()
    except Unavailable as reason:
        return Skipped(str(reason))


def to_record(value: Any) -> Any:
    """Any result as plain dictionaries, lists, numbers and strings.

    A class can define `to_record` to say what stands for it.
    """
    if isinstance(value, str | int | float | None) and not hasattr(value, "tolist"):
        return value
    if hasattr(value, "to_record"):
        return to_record(value.to_record())
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): to_record(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [to_record(member) for member in value]
    if isinstance(value, PurePath):
        return str(value)
    if not is_dataclass(value):
        raise TypeError(f"a {type(value).__name__} cannot be recorded")
    record: dict[str, Any] = {}
    for each in fields(value):
        member, marks = getattr(value, each.name), getattr(each.type, "__metadata__", ())
        if "inline" in marks:
            record |= to_record(member) or {}
        elif "unrecorded" not in marks and not ("if any" in marks and member is None):
            record[each.name] = to_record(member)
    return record
