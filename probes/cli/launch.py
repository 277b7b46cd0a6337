"""How `probes.scan` and `probes.circuit` start. Bad input is refused before any long work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from circuits.files import require_writable
from circuits.text import inert
from probes.core.storage import default_folder
from probes.settings import ScanSettings, StudySettings

if TYPE_CHECKING:
    from circuits.models.subject import Subject
    from probes.measures.study import Study


def launch(
    settings: StudySettings,
    for_model: Callable[[Subject], ScanSettings],
    out: Path | None,
    files: Sequence[str],
    suffix: str | None = None,
) -> tuple[Subject, Study, Path]:
    """Load the model, pose the task and print the token audit. Also gives the output's folder."""
    # The libraries take seconds to import, so each is imported only once it is needed.
    from circuits.progress import waiting
    from circuits.tasks.registry import task_class

    if settings.task is not None:
        task_class(settings.task)
    require_writable(out or Path("scans"), files)
    pairs = settings.open_pairs()
    with waiting("loading the model (the first run downloads it)"):
        from circuits.models.loading import load_subject
        from circuits.pairs.task import PairTask
        from probes.pipeline import prepare
        from probes.report.audit import audit_lines, audit_summary

        subject = load_subject(
            settings.model, bits=settings.bits, revision=settings.revision, device=settings.device
        )
    with waiting("drawing examples" if pairs is None else f"auditing {pairs.rows:,} rows"):
        study = prepare(subject, for_model(subject), pairs)
    about = settings.pairs.stem if settings.pairs else study.task.name
    out = out or default_folder(settings.model, settings.revision, about, suffix)
    require_writable(out, files)
    if isinstance(study.task, PairTask):
        audit = study.task.audited.report
        lines = [f"token audit: {audit_summary(audit)}", *audit_lines(audit)]
        print(*map(inert, lines), sep="\n  ", end="\n\n", flush=True)
    return subject, study, out
