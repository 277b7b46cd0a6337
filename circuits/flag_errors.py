"""One line for each way in which tyro rejects a command line, from its structured events."""

from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from difflib import get_close_matches
from itertools import pairwise
from typing import Any, get_type_hints

from tyro import _errors as events

_KINDS = {"INT": "a whole number", "FLOAT": "a number"}


def describe(event: events.ParseErrorEvent, flags: type, arguments: Sequence[str]) -> str:
    match event:
        case events.UnrecognizedArgs():
            return _unrecognized(event.tokens, flags)
        case events.MissingArgs() if event.unrecognized_tokens:
            return _unrecognized(event.unrecognized_tokens, flags)
        case events.MissingArgs():
            names = [each.arg.display_name() for each in event.missing_arguments]
            return f"{' and '.join(names)} {'is' if len(names) == 1 else 'are'} required"
        case events.InvalidChoice():
            # tyro passes an optional flag's choices through a set, whose order varies by process.
            choices = sorted(choice for choice in event.choices if choice != "None")
            name = event.argument.display_name()
            return f"{name} must be one of {', '.join(choices)}, not {event.value!r}"
        case events.BadValue(reason="too_few_values"):
            return f"{event.argument.display_name()} needs a value"
        case events.InstantiationFailure(argument=None):
            return str(event.message)
        case events.InstantiationFailure():
            return _wrong_type(event.argument, arguments)
    return "these flags cannot be used as they are given"


def _unrecognized(tokens: Sequence[str], flags: type) -> str:
    given = [token.partition("=")[0] for token in tokens if token.startswith("-")]
    if not given:
        return f"{tokens[0]!r} belongs to no flag; a value that holds spaces needs quotes around it"
    nearest = get_close_matches(given[0], list(_flag_names(flags)), n=1, cutoff=0.7)
    suggestion = f". Did you mean {nearest[0]}?" if nearest else ""
    return f"unrecognized flag{'s' * (len(given) > 1)} {' '.join(given)}{suggestion}"


def _flag_names(flags: type) -> Iterator[str]:
    for name, kind in get_type_hints(flags).items():
        if isinstance(kind, type) and is_dataclass(kind):
            yield from _flag_names(kind)
        else:
            yield "--" + name.replace("_", "-")


def _wrong_type(argument: Any, arguments: Sequence[str]) -> str:
    name, expected = argument.display_name(), str(argument.lowered.metavar)
    kinds = [part.strip("{}") for part in expected.split("|") if part != "{None}"]
    wanted = " or ".join(_KINDS.get(kind, kind) for kind in kinds)
    words = [word for each in arguments for word in each.split("=", each.startswith("--"))]
    values = [value for flag, value in pairwise(words) if flag == name]
    return f"{name} must be {wanted}" + (f", not {values[-1]!r}" if values else "")
