"""`python -m probes.scan`: run the probes on a model and write the results and the report."""

import sys
from collections.abc import Sequence

from circuits.commands import run_command
from probes.api import FILES, Results
from probes.cli.launch import launch
from probes.settings import ScanSettings

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return run_command("probes.scan", ScanSettings, _scan, argv)


def _scan(settings: ScanSettings, command: str) -> None:
    subject, study, out = launch(settings, lambda loaded: settings, settings.out, FILES)
    from circuits.progress import show_progress
    from probes.pipeline import run_scan
    from probes.report import print_summary

    with show_progress() as progress:
        results = run_scan(subject, study, command, progress)
        Results(results).save(out)
    print_summary(results, out)


if __name__ == "__main__":
    sys.exit(main())
