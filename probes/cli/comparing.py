"""The compare command: `compare_models` with an output folder, a screen and a way to resume."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from circuits.support.errors import Failure
from circuits.support.files import locked
from circuits.support.outputs import default_folder
from circuits.support.text import note
from probes.cli.commands import (
    FILES,
    OutputFlags,
    offering_to_resume,
    without_output,
    write_and_show,
)
from probes.comparison.api import comparison_study
from probes.comparison.options import CompareOptions, OneModel, Watcher
from probes.output import Results

if TYPE_CHECKING:
    from probes.study.journal import FolderJournal
    from probes.study.study import Study


@tyro.conf.configure(tyro.conf.OmitArgPrefixes)
@dataclass(frozen=True)
class CompareFlags(CompareOptions):
    """Run one study on several models, seeds or snapshots, and say which findings hold in all."""

    output: OutputFlags = field(default_factory=OutputFlags)


def compare(flags: CompareFlags, command: str) -> None:
    first, *others = flags.listed.models or ("",)
    file = flags.pair_file.pairs or flags.prompts.template_file
    task = file.stem if file else (flags.prompts.task or "").rpartition(":")[2]
    default = default_folder(first, f"and {len(others)} more" if others else None, task, "compare")
    inputs = [*map(Path, flags.listed.models), file]
    folder = flags.output.folder(default, inputs)
    journals: list[FolderJournal] = []

    def resume(label: str, study: "Study", options: OneModel) -> None:
        """Each model has a journal of its own, which serves whatever the other models are."""
        from probes.cli.resuming import open_journal
        from probes.study.journal import digest

        files, run = [file] if file else [], digest(flags.listed)
        journal = open_journal(folder.path, "compare", study, options, files, run)
        study.journal = journal
        journals.append(journal)
        if steps := journal.finished_steps:
            note(f"{label}: resuming, with {steps} of its steps finished")

    watcher = Watcher(resume, lambda label, reason: note(f"{label} is left out: {reason}"))
    with locked(folder.path, FILES["compare"]), offering_to_resume(journals):
        results = comparison_study(without_output(flags), None, command, True, watcher)
        write_and_show(Results(results), folder)
        if failed := results.failed:
            raise Failure(
                f"could not measure {', '.join(failed)}; "
                "a rerun with the same --out will not measure the others again"
            )
        for journal in journals:
            journal.clear()
