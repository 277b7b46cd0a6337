"""`python -m probes.scan`: run the probes on a model and write the results and the report."""

import sys
from collections.abc import Sequence
from pathlib import Path

from circuits.commands import run_command
from circuits.files import require_writable, write_files
from probes.settings import ScanSettings

__all__ = ["main"]

FILES = ("components.csv", "report.html", "results.json")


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
    with waiting("loading the model (the first run downloads it)"):
        from circuits.models.loading import load_subject
        from probes.pipeline import prepare, run_scan
        from probes.report import components_csv, print_summary, render_page
        from probes.results import default_folder, to_json

        subject = load_subject(settings.model, bits=settings.bits, device=settings.device)
        study = prepare(subject, settings)
    out = settings.out or default_folder(settings.model, study.task.name)
    require_writable(out, FILES)

    with show_progress() as progress:
        results = run_scan(subject, study, command, progress)
        texts = components_csv(results), render_page(results), to_json(results) + "\n"
        contents = (text.encode(errors="backslashreplace") for text in texts)
        write_files(out, dict(zip(FILES, contents, strict=True)))
    print_summary(results, out)


if __name__ == "__main__":
    sys.exit(main())
