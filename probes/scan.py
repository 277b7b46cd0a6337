"""`python -m probes.scan`: run the probes on a model and write the results and the report."""

import sys
from collections.abc import Sequence

from circuits.commands import run_command
from probes.cli import commands

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return run_command("probes.scan", commands.ScanFlags, commands.scan, argv)


if __name__ == "__main__":
    sys.exit(main())
