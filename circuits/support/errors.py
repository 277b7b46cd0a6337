"""The errors that are a message to the user rather than a bug."""

from collections.abc import Iterable
from difflib import get_close_matches

from circuits.support.text import printable


class InputError(Exception):
    """The user's input is wrong. Commands print the message and exit with status 2."""


class Failure(Exception):
    """Valid work could not be finished. Commands print the message and exit with status 1."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped work that was saved first. The message says how far it got."""


class Unavailable(Exception):
    """A task or model cannot supply what a measurement needs. The message says why."""


class Notice(UserWarning):
    """The work goes on, but the user should know this. Commands print the message as a note."""

    def __str__(self) -> str:
        return printable(super().__str__())  # Python prints it too, in a script or a sweep's worker


def unknown_name(kind: str, name: str, known: Iterable[str], hint: str = "") -> InputError:
    """The error for a name that is not in `known`, with the nearest one suggested."""
    choices = sorted(known)
    nearest = get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    suggestion = f" Did you mean {nearest[0]!r}?" if nearest else ""
    hint = hint or f"Choose from {', '.join(choices)}."
    return InputError(f"unknown {kind} {name!r}.{suggestion} {hint}")


def require_range(flag: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{flag} must be from {low:,} to {high:,}, not {value:,}")


def first_line(error: BaseException, limit: int = 200) -> str:
    """A library's error, cut down to something that fits in one of ours."""
    line = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return line if len(line) <= limit else line[: limit - 3] + "..."
