"""A comparison's dataclasses as JSON."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Annotated, Any, TypeVar

from pydantic_core import to_jsonable_python

from probes.graph.sites import Site

T = TypeVar("T")

Inline = Annotated[T, "inline"]
"""A field whose own keys are written beside the others, rather than under its name."""
IfAny = Annotated[T | None, "if any"]
"""A field that is left out of the record when it is None."""
Unrecorded = Annotated[T, "unrecorded"]
"""A field that only other measurements need."""


def to_record(value: Any) -> Any:
    if isinstance(value, Site):
        return value.name
    if isinstance(value, Mapping):
        return {str(key): to_record(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [to_record(member) for member in value]
    if not is_dataclass(value):
        return to_jsonable_python(value)
    record: dict[str, Any] = {}
    for each in fields(value):
        member, marks = getattr(value, each.name), getattr(each.type, "__metadata__", ())
        if "inline" in marks:
            record |= to_record(member) or {}
        elif "unrecorded" not in marks and not ("if any" in marks and member is None):
            record[each.name] = to_record(member)
    return record
