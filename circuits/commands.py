"""What every command shares: flags from a dataclass, short errors and the exit status."""

import io
import re
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from typing import TypeVar

import tyro

from circuits.allocator import keep_freed_memory
from circuits.errors import Failure, InputError
from circuits.text import inert

Flags = TypeVar("Flags")


def run_command(
    module: str, flags: type[Flags], work: Callable[[Flags, str], None], argv: Sequence[str] | None
) -> int:
    """Call `work` with the parsed flags and the command line. Returns the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    program = f"python -m {module}"
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack a prompt's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    # SIGTERM unwinds like Ctrl-C, so temporary files are removed either way.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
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


def _fail(message: str, status: int) -> int:
    print(inert(message), file=sys.stderr)
    return status


def parse_flags(program: str, flags: type[Flags], arguments: list[str]) -> Flags:
    panel = io.StringIO()
    try:
        with redirect_stderr(panel):
            return tyro.cli(flags, prog=program, args=arguments, config=(tyro.conf.DisallowNone,))
    except SystemExit as stop:
        if not stop.code:
            raise
        raise InputError(f"{_one_line(panel.getvalue())} (see --help)") from None


def _one_line(panel: str) -> str:
    """tyro reports a bad flag in a box of several sections. Keep its gist and any suggestion."""
    plain = re.sub(r"\x1b\[[0-9;]*m", "", panel)
    # Where the stream cannot draw a box, the title takes two lines rather than one.
    lines = [line.strip("│ ") for line in plain.splitlines()]
    inside = "\n".join(lines[1 if plain.startswith("╭") else 2 :])
    gist = " ".join(re.split(r"\n\n|\n[─-]{5,}", inside)[0].split())
    gist = re.sub(r"no type matching (\S+) could be instantiated from", r"expected \1, not", gist)
    suggestion = re.search(r"Perhaps you meant:\s+(--[\w-]+)", inside)
    gist = re.sub(r"Missing from .*?: (--[\w-]+).*", r"\1 is required", gist)
    gist = re.sub(r"'None', |, 'None'", "", gist).rstrip(".")
    return gist + (f". Did you mean {suggestion[1]}?" if suggestion else "")
