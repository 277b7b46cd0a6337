"""`python -m trainers.train`: train a small model into a run folder, or resume one."""

import sys
from collections.abc import Sequence

from circuits.commands import run_command
from circuits.support.errors import Failure, Interrupted
from trainers.api import train_with
from trainers.settings import TrainSettings

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return run_command("trainers.train", TrainSettings, _train, argv)


def _train(settings: TrainSettings, command: str) -> None:
    try:
        train_with(settings, command, progress=True)
    except Interrupted as stop:
        raise Failure(f"{stop}; the same command resumes") from None


if __name__ == "__main__":
    sys.exit(main())
