"""`python -m probes.compare`: run one study on several models, and write one table and report."""

import sys
from collections.abc import Sequence

from circuits.commands import run_command
from probes.cli import comparing

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments. Its exit status is 1 if a model had to be left out."""
    return run_command("probes.compare", comparing.CompareFlags, comparing.compare, argv)


if __name__ == "__main__":
    sys.exit(main())
