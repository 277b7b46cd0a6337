"""Option objects to and from flat keywords, which are named like the commands' flags."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Any, TypeVar, get_origin

from tyro.constructors import PrimitiveConstructorSpec

from circuits.support.errors import InputError, unknown_name
from circuits.support.typed_values import alternatives, check_fields, checked, flag_name

Group = TypeVar("Group")


def split_names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))


Names = Annotated[
    tuple[str, ...],
    PrimitiveConstructorSpec(
        nargs=1,
        metavar="NAME,...",
        instance_from_str=lambda words: split_names(words[0]),
        is_instance=lambda value: isinstance(value, tuple),
        str_from_instance=lambda names: [",".join(names)],
    ),
]
"""A list that the command line writes with commas. Python may give it either way."""


@dataclass(frozen=True)
class Options:
    """A small group of settings. Each field is a flag, or another such group."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if get_origin(alternatives(field.type)[0]) is tuple:
                read = as_names if field.type is Names else _as_texts
                object.__setattr__(self, field.name, read(field.name, getattr(self, field.name)))
        check_fields(self)


def as_names(keyword: str, value: Any) -> tuple[str, ...]:
    """From a list, or from text with commas."""
    return split_names(",".join(_as_texts(keyword, value)))


def _as_texts(keyword: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        return (value,)
    if not isinstance(value, Iterable):
        raise InputError(f"{flag_name(keyword)} must be a name or a list of names")
    if isinstance(value, Mapping):
        value = [f"{name}={_joined(members)}" for name, members in value.items()]
    return tuple(map(_joined, value))


def _joined(names: Any) -> str:
    return ",".join(map(str, names)) if isinstance(names, list | tuple | set) else str(names)


def from_keywords(kind: type[Group], keywords: Mapping[str, Any]) -> Group:
    """Hand each keyword to the group that has such a field. `no_x=True` stands for `x=False`."""
    known, given = dict(_flags(kind)), {}
    for name, value in keywords.items():
        negated = name.removeprefix("no_")
        if name in known:
            given[name] = value
        elif negated in known and bool in alternatives(known[negated]):
            if negated in keywords:
                raise InputError(f"give {negated} or {name}, not both")
            given[negated] = not checked(flag_name(name), value, bool)
        elif name in ("out", "overwrite"):
            raise unknown_name("option", name, (), hint="Call save(folder) on the results.")
        else:
            raise unknown_name("option", name, known, hint="They are the command's flags.")

    def build(group: Any) -> Any:
        return group(
            **{
                field.name: build(field.type) if is_dataclass(field.type) else given[field.name]
                for field in fields(group)
                if is_dataclass(field.type) or field.name in given
            }
        )

    return build(kind)


def to_keywords(options: Any) -> dict[str, Any]:
    """Every flag's value, as the command line would give it."""
    found: dict[str, Any] = {}
    for field in fields(options):
        value = getattr(options, field.name)
        if is_dataclass(field.type):
            found |= to_keywords(value)
        else:
            found[field.name] = ",".join(value) if field.type is Names else value
    return found


def changed_flags(options: Any) -> list[str]:
    """The flags of a group that are not at their defaults, as the command line writes them."""
    defaults = to_keywords(type(options)())
    return [flag_name(k) for k, value in to_keywords(options).items() if value != defaults[k]]


def _flags(group: Any) -> Iterable[tuple[str, Any]]:
    for field in fields(group):
        yield from _flags(field.type) if is_dataclass(field.type) else [(field.name, field.type)]
