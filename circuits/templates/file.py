"""Reading a template file, and refusing a mistake in it. This needs no tokenizer."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from circuits.pairs.decoding import Decoding, decoding_of
from circuits.support.errors import InputError, unknown_name
from circuits.tasks.template_names import template_path
from circuits.templates.patterns import TEXT, Hole, Pattern, Slots, Value

TEMPLATE = "template"
"""The variable that says which template a prompt was made from."""
_NAME = r"[\w-]+"


def _numerals(given: Any) -> Any:
    """`"08..11"` stands for 08, 09, 10 and 11."""
    if isinstance(given, str) and (ends := re.fullmatch(r"([0-9]{1,4})\.\.([0-9]{1,4})", given)):
        return [str(n).zfill(len(ends[1])) for n in range(int(ends[1]), int(ends[2]) + 1)]
    return given


def _table(given: Any) -> Any:
    return given if isinstance(given, dict) else {TEXT: given}


def _text(given: Any) -> Any:
    return str(given).lower() if isinstance(given, int) else given  # a number, true or false


_Value = Annotated[dict[str, Annotated[str, BeforeValidator(_text)]], BeforeValidator(_table)]


class _Keys(BaseModel, extra="forbid"):
    templates: Annotated[list[str], Field(min_length=1)]
    answer: str
    wrong_answer: str
    slots: dict[str, Annotated[list[_Value], Field(min_length=1), BeforeValidator(_numerals)]]


@dataclass(frozen=True)
class TemplateFile:
    path: Path
    decoding: Decoding
    templates: list[Pattern]
    answer: Pattern
    wrong_answer: Pattern
    slots: Slots

    @classmethod
    def read(cls, task: str, encoding: str | None = None) -> Self:
        """`task` is a path, or the name of a shipped file."""
        path = template_path(task)
        try:
            decoding = decoding_of(path, encoding)
            text = path.read_text(decoding.encoding).removeprefix("\ufeff")
        except OSError as error:
            raise InputError(f"cannot read {task}: {error.strerror}") from None
        except UnicodeError as error:  # as from --encoding utf-16 with no byte-order mark
            raise InputError(f"cannot read {task} with --encoding {encoding}: {error}") from None
        try:
            keys = _keys(text)
            file = cls(
                path,
                decoding,
                [Pattern.parse(text) for text in dict.fromkeys(keys.templates)],
                Pattern.parse(keys.answer),
                Pattern.parse(keys.wrong_answer),
                Slots({name: _values(name, values) for name, values in keys.slots.items()}),
            )
            file._check_holes()
            file._check_nesting()
        except InputError as error:
            raise InputError(f"{task}: {error}") from None
        return file

    def slots_of(self, *templates: Pattern) -> list[str]:
        """Those that these templates and the answers can use, in the file's order."""
        holes = [h for each in (*templates, self.answer, self.wrong_answer) for h in each.holes]
        used = {hole.slot for hole in self.slots.reached(holes)}
        return [name for name in self.slots.values if name in used]

    @cached_property
    def places(self) -> set[Hole]:
        """The slots and fields that can stand in a prompt, and hold no other."""
        reached = self.slots.reached([hole for each in self.templates for hole in each.holes])
        return {hole for hole in reached if not self.slots.inside(hole)}

    @property
    def variables(self) -> list[str]:
        names = (
            Hole(slot, field).variable
            for slot in self.slots_of(*self.templates)
            for value in self.slots.values[slot]
            for field in value
        )
        return list(dict.fromkeys([*names, TEMPLATE]))

    def _patterns(self) -> Iterator[Pattern]:
        yield from (*self.templates, self.answer, self.wrong_answer)
        for values in self.slots.values.values():
            yield from (pattern for value in values for pattern in value.values())

    def _check_holes(self) -> None:
        for hole, pattern in {h: each for each in self._patterns() for h in each.holes}.items():
            if hole.slot not in self.slots.values:
                hint = f"It is in {pattern.written!r}, but not under [slots]."
                hint += " Double a brace that is text." * (not re.fullmatch(_NAME, hole.slot))
                raise unknown_name("slot", hole.slot, self.slots.values, hint)
            values = self.slots.values[hole.slot]
            if not any(hole.field in value for value in values):
                known = {Hole(hole.slot, field).variable for value in values for field in value}
                raise unknown_name("field", hole.variable, known)
            for word in (value[TEXT].written for value in values if hole.field not in value):
                raise InputError(f"{word!r} in the slot {hole.slot} lacks the field {hole.field}")

    def _check_nesting(self) -> None:
        holes = dict.fromkeys(hole for each in self._patterns() for hole in each.holes)
        try:
            TopologicalSorter({hole: self.slots.inside(hole) for hole in holes}).prepare()
        except CycleError as error:
            circle = " holds ".join(hole.variable for hole in reversed(error.args[1]))
            raise InputError(f"a circle of slots: {circle}") from None
        for pattern in self._patterns():
            allowed = pattern is self.answer or pattern is self.wrong_answer
            if sum(bool(hole.comparison) for hole in pattern.holes) > allowed:
                raise InputError(
                    f"{pattern.written!r}: only answer and wrong_answer may hold a comparison, "
                    "and only one each"
                )


def _keys(text: str) -> _Keys:
    try:
        return _Keys.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"not valid TOML: {error}{_text_at(error, text)}") from None
    except ValidationError as invalid:
        raise _first_mistake(invalid) from None


def _text_at(error: tomllib.TOMLDecodeError, text: str) -> str:
    """What stands there, which shows up a curly quote or a no-break space."""
    if not (at := re.search(r"line (\d+), column (\d+)", str(error))):
        return ""
    rest = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :]
    return f", where it reads {rest[:30]!r}" if rest else ""


def _first_mistake(invalid: ValidationError) -> InputError:
    # A misspelt key is also a missing one, and its spelling is the better clue.
    error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key, *within = error["loc"]
    if error["type"] == "extra_forbidden":
        hint = "The keys are templates, answer and wrong_answer; slots go under [slots]."
        return unknown_name("key", str(key), _Keys.model_fields, hint)
    if error["type"] == "missing":
        where = "" if key == "slots" else "; it must stand above [slots]"
        return InputError(f"the key {key} is missing{where}")
    name = f"the slot {within[0]}" if key == "slots" and within else key
    said = {
        "too_short": "is empty",
        "list_type": 'must be a list, such as ["a", "b"]',
        "dict_type": "must be a table, written [slots]",
    }
    problem = said.get(error["type"], f"needs text in quotes, not {str(error['input'])[:40]}")
    return InputError(f"{name} {problem}")


def _values(slot: str, tables: list[dict[str, str]]) -> list[Value]:
    if slot == TEMPLATE:
        raise InputError(f"no slot may be named {TEMPLATE}, since every prompt has that variable")
    for name in dict.fromkeys([slot, *(field for table in tables for field in table)]):
        if not re.fullmatch(_NAME, name):
            raise InputError(f"the name {name!r} may have only letters, digits, _ and -")
    for number, table in enumerate(tables, 1):
        if TEXT not in table:
            raise InputError(f"value {number} of the slot {slot} lacks the field {TEXT}")
    distinct = {frozenset(table.items()): table for table in tables}.values()
    return [{field: Pattern.parse(text) for field, text in table.items()} for table in distinct]
