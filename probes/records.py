"""What all results are made of. A result is a frozen pydantic model, whose fields are JSON keys."""

import base64
import io
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    PlainValidator,
    Tag,
)

from circuits.support.errors import Unavailable

T = TypeVar("T")


class Record(BaseModel):
    """`Wider(**vars(record), more=...)` extends one, and a narrower type takes what it knows."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        revalidate_instances="subclass-instances",  # a field holds exactly what its type says
        defer_build=True,
    )


class Skipped(Record):
    """Stands in for a result that could not be measured."""

    skipped: str
    """The reason."""


def _outcome(value: Any) -> str:
    reason = value.get("skipped") if isinstance(value, dict) else None
    return "<skipped>" if isinstance(value, Skipped) or isinstance(reason, str) else "<measured>"


OrSkipped = Annotated[
    Annotated[T, Tag("<measured>")] | Annotated[Skipped, Tag("<skipped>")], Discriminator(_outcome)
]
IfAny = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
"""A field that is left out of the JSON when it is None."""
NotEmpty = Annotated[T, Field(min_length=1)]


def or_skipped(measure: Callable[[], T]) -> T | Skipped:
    try:
        return measure()
    except Unavailable as reason:
        return Skipped(skipped=str(reason))


def ran(result: T | Skipped | None) -> T | None:
    """A result, unless it was skipped or not asked for."""
    return None if isinstance(result, Skipped) else result


def _packed(array: np.ndarray) -> str:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return base64.b64encode(file.getvalue()).decode()


def _unpacked(text: str) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)


Packed = Annotated[T, PlainValidator(_unpacked), PlainSerializer(_packed)]
"""An array that a journal may keep, with its type, its shape and every bit."""
