"""`python -m probes.circuit`: find a circuit, test it, and write it with its report."""

import sys
from collections.abc import Sequence

from circuits.commands import run_command
from probes.cli import commands

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments. Its exit status is 0 even if there is no circuit."""
    return run_command("probes.circuit", commands.CircuitFlags, commands.circuit, argv)


if __name__ == "__main__":
    sys.exit(main())
