"""`python -m probes.decompile`: write a small transformer out as a program."""

import sys
from collections.abc import Sequence

from circuits.commands import run_command
from probes.cli import commands

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments. Its exit status is 0 even if no program is exact."""
    return run_command("probes.decompile", commands.DecompileFlags, commands.decompile, argv)


if __name__ == "__main__":
    sys.exit(main())
