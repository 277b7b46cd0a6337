"""`python -m probes.scan`: run the probes on a model and write the results and the report."""

import sys
from collections.abc import Sequence
from pathlib import Path

from circuits.commands import run_command
from circuits.files import require_writable
from circuits.text import inert
from probes.api import FILES, Results
from probes.settings import ScanSettings

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, and return its exit status."""
    return run_command("probes.scan", ScanSettings, _scan, argv)


def _scan(settings: ScanSettings, command: str) -> None:
    # The libraries take seconds to import, so each is imported only once it is needed.
    from circuits.progress import show_progress, waiting
    from circuits.tasks.registry import task_class

    if settings.task is not None:
        task_class(settings.task)
    require_writable(settings.out or Path("scans"), FILES)
    pairs = settings.open_pairs()
    with waiting("loading the model (the first run downloads it)"):
        from circuits.models.loading import load_subject
        from circuits.pairs.task import PairTask
        from probes.pipeline import prepare, run_scan
        from probes.report import print_summary
        from probes.report.audit import audit_lines, audit_summary
        from probes.results import default_folder

        subject = load_subject(
            settings.model, bits=settings.bits, revision=settings.revision, device=settings.device
        )
        study = prepare(subject, settings, pairs)
    about = settings.pairs.stem if settings.pairs else study.task.name
    out = settings.out or default_folder(settings.model, settings.revision, about)
    require_writable(out, FILES)
    if isinstance(study.task, PairTask):
        audit = study.task.audited.report
        lines = [f"token audit: {audit_summary(audit)}", *audit_lines(audit)]
        print(*map(inert, lines), sep="\n  ", end="\n\n", flush=True)

    with show_progress() as progress:
        results = run_scan(subject, study, command, progress)
        Results(results).save(out)
    print_summary(results, out)


if __name__ == "__main__":
    sys.exit(main())
