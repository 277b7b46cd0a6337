"""Values from Python callers and files, against their annotations."""

from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, Literal

import numpy as np
import pytest

from circuits import InputError
from circuits.runs.fields import Training
from circuits.support.typed_values import checked
from probes.study.keywords import Options, from_keywords, to_keywords


@pytest.mark.parametrize(
    ("given", "kind", "expected"),
    [
        (np.int32(3), int | None, 3),
        (np.float32(0.5), float, 0.5),
        (np.True_, bool, True),
        (np.str_("a"), Literal["a", "b"], "a"),
        (2, float, 2.0),
        ("a\udcff", str, "a\udcff"),  # how Python reads a file name that is not UTF-8
        ("a\udcff", Path, Path("a\udcff")),
        (PurePath("a"), Path | None, Path("a")),
        ({"steps": 1, "note": [2]}, Training, {"steps": 1, "note": [2]}),
    ],
)
def test_a_value_becomes_the_plain_type(given, kind, expected):
    found = checked("x", given, kind)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        (True, int | None, "x must be a whole number, not True"),
        (np.True_, float, "x must be a number, not True"),
        ("no", bool, "x must be true or false, not 'no'"),
        (3, Path | None, "x must be a Path, not 3"),
        ({"steps": 1.5}, Training, "x.steps must be a whole number, not 1.5"),
        (
            "lef",
            Literal["left", "up"],
            "unknown x 'lef'. Did you mean 'left'? Choose from left, up.",
        ),
    ],
)
def test_a_misfit_is_named_in_one_line(given, kind, message):
    with pytest.raises(InputError) as refusal:
        checked("x", given, kind)
    assert str(refusal.value) == message


def test_an_option_may_be_an_object_in_place_of_its_file():
    @dataclass(frozen=True)
    class Drawing:
        lines: "NeverDefined"  # noqa: F821

    @dataclass(frozen=True)
    class Flags(Options):
        drawing: Annotated[Path | Drawing | None, "for tyro"] = None

    drawing = Drawing(3)
    assert to_keywords(from_keywords(Flags, {"drawing": drawing}))["drawing"] is drawing
    assert Flags("a.json").drawing == Path("a.json")
    with pytest.raises(InputError, match="--drawing must be a Path"):
        Flags({"lines": 3})
