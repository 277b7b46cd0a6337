"""`python -m probes.verify`: count the states on which a small model is wrong."""

import sys
from collections.abc import Sequence

from circuits.commands import run_command
from probes.cli import commands

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments. Its exit status is 0 even if the model is wrong."""
    return run_command("probes.verify", commands.VerifyFlags, commands.verify, argv)


if __name__ == "__main__":
    sys.exit(main())
