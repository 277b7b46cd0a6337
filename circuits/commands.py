"""What every command shares: flags from a dataclass, short errors and the exit status."""

import shlex
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import tyro
from tyro._errors import ParseErrorEvent, on_parse_error

from circuits import flag_errors
from circuits.allocator import keep_freed_memory
from circuits.command_help import print_help
from circuits.errors import Failure, InputError, Notice
from circuits.streams import forgiving_streams
from circuits.text import printable

Flags = TypeVar("Flags")


def run_command(
    module: str, flags: type[Flags], work: Callable[[Flags, str], None], argv: Sequence[str] | None
) -> int:
    """Call `work` with the parsed flags and the command line. Returns the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    program = f"python -m {module}"
    keep_freed_memory()
    # SIGTERM unwinds like Ctrl-C, so temporary files are removed either way.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with forgiving_streams(), _notices_as_notes():
            work(parse_flags(program, flags, arguments), f"{program} {shlex.join(arguments)}")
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
            print(printable(f"note: {message}"), file=sys.stderr, flush=True)
        else:
            usual(message, category, *place, **more)

    with warnings.catch_warnings(action="default", category=Notice):
        warnings.showwarning = show
        yield


def _fail(message: str, status: int) -> int:
    with forgiving_streams():
        print(printable(message), file=sys.stderr)
    return status


def parse_flags(program: str, flags: type[Flags], arguments: list[str]) -> Flags:
    """Raises `InputError` with one line, where tyro would draw a box and exit."""

    def refuse(event: ParseErrorEvent) -> NoReturn:
        raise InputError(f"{flag_errors.describe(event, flags, arguments)} (see --help)")

    if {"-h", "--help"} & set(arguments):
        print_help(program.removeprefix("python -m "), flags)
        raise SystemExit(0)
    with on_parse_error(refuse):
        return tyro.cli(flags, prog=program, args=arguments, config=(tyro.conf.DisallowNone,))
