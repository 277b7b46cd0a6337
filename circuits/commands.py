"""What every command shares: flags from a dataclass, short errors and the exit status."""

import re
import shlex
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import field, fields, is_dataclass, make_dataclass
from functools import partial
from io import StringIO
from typing import Annotated, Any, TypeVar, get_origin

import tyro

from circuits.console import COMMANDS, PROGRAM
from circuits.support.allocator import tune_memory
from circuits.support.errors import Failure, InputError, Notice
from circuits.support.streams import forgiving_streams
from circuits.support.text import note
from circuits.support.typed_values import alternatives, flag_name
from circuits.tasks.flags import TaskFlags, TrainingTaskFlags

Parsed = TypeVar("Parsed")

_STYLE = re.compile(r"\x1b\[[\d;]*m")


def run_command(
    module: str,
    flags: type[Parsed],
    work: Callable[[Parsed, str], None],
    argv: Sequence[str] | None,
) -> int:
    """Call `work` with the parsed flags and the command line. Returns the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    tune_memory()
    # SIGTERM unwinds like Ctrl-C, so temporary files are removed either way.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with forgiving_streams(), _notices_as_notes():
            try:
                parsed = parse_flags(module, flags, arguments)
            except SystemExit as stop:
                return 2 if stop.code else 0
            work(parsed, f"python -m {module} {shlex.join(arguments)}")
    except InputError as error:
        return _fail(f"error: {error}", 2)
    except KeyboardInterrupt:
        return _fail("interrupted", 1)
    except (Failure, OSError) as error:
        return _fail(f"error: {error}", 1)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


@contextmanager
def _notices_as_notes() -> Iterator[None]:
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is Notice:
            note(f"note: {message}")
        else:
            usual(message, category, *place, **more)

    with warnings.catch_warnings(action="default", category=Notice):
        warnings.showwarning = show
        yield


def _fail(message: str, status: int) -> int:
    with forgiving_streams():
        note(message)
    return status


def parse_flags(module: str, flags: type[Parsed], arguments: list[str]) -> Parsed:
    """Raises `SystemExit` once tyro has printed the help, or why it cannot read the flags."""
    program, description = f"python -m {module}", flags.__doc__
    for name, command in COMMANDS.items():
        if command.module == module:
            program = f"{PROGRAM} {name}"
            description = f"{description}\n\nExample: {program} {command.example}"
    parse = partial(
        tyro.cli, prog=program, description=description, config=(tyro.conf.DisallowNone,)
    )
    given = [word.partition("=")[0].replace("_", "-") for word in arguments if word[:1] == "-"]
    if {"-h", "--help"} & set(given):
        parse(flags if "--task" in given else _without_task_settings(flags), args=["--help"])
    said = StringIO()
    try:
        with redirect_stderr(said):
            parsed = parse(flags, args=arguments)
    finally:
        # tyro quotes what it cannot read as it is, and that must not act on the terminal.
        for line in said.getvalue().split("\n")[:-1]:
            note(_STYLE.sub("", line))
    _require_none_dropped(flags, given)
    return parsed


def _without_task_settings(flags: Any) -> Any:
    """A copy for `--help`, which lists the built-in tasks' settings only when `--task` is given."""
    changed: list[Any] = []
    for each in fields(flags):
        setting = issubclass(flags, TrainingTaskFlags) and hasattr(TrainingTaskFlags, each.name)
        if setting or each.type is TaskFlags:
            changed.append((each.name, Annotated[None, tyro.conf.Suppress], field(default=None)))
        elif is_dataclass(each.type):
            changed.append((each.name, _without_task_settings(each.type)))
    if not changed:
        return flags
    doc = {"__doc__": flags.__doc__}
    return make_dataclass(
        "Flags", changed, bases=(flags,), namespace=doc, frozen=True, kw_only=True
    )


def _require_none_dropped(flags: Any, given: Sequence[str]) -> None:
    """tyro keeps only the last use of a flag, which would lose a list or hide a contradiction."""
    for each in fields(flags) if is_dataclass(flags) else ():
        flag, opposite = flag_name(each.name), flag_name(f"no_{each.name}")
        if flag in given and opposite in given:
            raise InputError(f"give {flag} or {opposite}, not both")
        if given.count(flag) > 1 and get_origin(alternatives(each.type)[0]) is tuple:
            raise InputError(f"{flag} takes a list, so give it once, with all its values")
        _require_none_dropped(each.type, given)
