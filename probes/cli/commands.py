"""Scan, circuit and verify: each adds an output folder and a screen to a Python function."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro

from circuits.files import require_writable
from circuits.outputs import OutputFolder, default_folder
from circuits.text import printable
from probes.core.keywords import to_keywords
from probes.core.options import ScanOptions, StudyOptions
from probes.core.storage import RESULTS
from probes.discovery.options import CircuitOptions
from probes.results import Results
from probes.steps import Given, circuit_study, scan_study, verification
from probes.verification.options import VerifyOptions

if TYPE_CHECKING:
    from probes.core.journal import FolderJournal
    from probes.measures.preparation import Prepared

_FILES = {
    "scan": ("components.csv", "report.html", RESULTS),
    "circuit": ("circuit.json", "report.html", RESULTS),
    "verify": (RESULTS,),
    "compare": ("report.html", RESULTS),
}


@dataclass(frozen=True)
class OutputFlags:
    """Where the results go."""

    out: Path | None = None
    """The folder for the results. Unset: one under scans/, named after the model and the task."""
    overwrite: bool = False
    """Replace whatever is in the way in that folder, rather than moving it aside."""

    def folder(self, kind: str, default: Path, inputs: Sequence[Path | None]) -> OutputFolder:
        given = [path for path in inputs if path is not None]
        return OutputFolder(self.out or default, kind, _FILES[kind], given, self.overwrite)


@tyro.conf.configure(tyro.conf.OmitArgPrefixes)
@dataclass(frozen=True)
class ScanFlags(ScanOptions):
    """Measure which heads and MLPs of a model carry out a task, with intervals and controls."""

    output: OutputFlags = field(default_factory=OutputFlags)


@tyro.conf.configure(tyro.conf.OmitArgPrefixes)
@dataclass(frozen=True)
class CircuitFlags(CircuitOptions):
    """Find a small circuit that does a task, how it is wired, and how far that holds."""

    output: OutputFlags = field(default_factory=OutputFlags)


@tyro.conf.configure(tyro.conf.OmitArgPrefixes)
@dataclass(frozen=True)
class VerifyFlags(VerifyOptions):
    """Count the states on which a model is wrong: all of them, or a sample with a bound."""

    output: OutputFlags = field(default_factory=OutputFlags)


def scan(flags: ScanFlags, command: str) -> None:
    _study("scan", scan_study, flags, command, [flags.ablation.circuit], suffix=None)


def circuit(flags: CircuitFlags, command: str) -> None:
    _study("circuit", circuit_study, flags, command, [flags.search.evaluate], _search_name(flags))


def _search_name(flags: CircuitFlags) -> str:
    """Ends the default folder's name, so that one kind of search never replaces another."""
    search = flags.search
    if search.evaluate or search.exact:
        return "evaluated" if search.evaluate else "exact"
    if not search.on_edges:
        return "circuit"
    parts = search.size, "edges", search.method != "learned" and search.method
    return "-".join(str(part) for part in parts if part)


def verify(flags: VerifyFlags, command: str) -> None:
    width = f"{flags.bits} bits" if flags.bits else None
    task, alone = (flags.task or "").partition(".py:")[2], "circuit" if flags.circuit else None
    default = default_folder(flags.model, task, width, alone, "verify")
    folder = flags.output.folder("verify", default, [Path(flags.model), flags.circuit])
    keywords = to_keywords(without_output(flags))
    write_and_show(verification(Given(flags.model), keywords, command, progress=True), folder)


def _study(
    kind: str,
    measure: Callable[..., Results],
    flags: ScanFlags | CircuitFlags,
    command: str,
    inputs: Sequence[Path | None],
    suffix: str | None,
) -> None:
    options: StudyOptions = flags.study
    measured = without_output(flags)
    model, pairs = options.model, options.pair_file.pairs
    task_names: list[str] = []
    journals: list[FolderJournal] = []
    require_writable(flags.output.out or Path("scans"), _FILES[kind])

    def folder() -> OutputFolder:
        about = pairs.stem if pairs else task_names[0]
        default = default_folder(model.model, model.revision, about, suffix, pairs=pairs)
        return flags.output.folder(kind, default, [Path(model.model), pairs, *inputs])

    def announce(prepared: Prepared) -> None:
        """Once the task is known, and before any long work."""
        from probes.cli.resuming import open_journal, opening_note
        from probes.report.audit import audit_lines, audit_summary

        task_names.append(prepared.study.task.name)
        out = folder().path  # refuses one that cannot be written to
        files = [path for path in (pairs, *inputs) if path is not None]
        prepared.study.journal = journal = open_journal(out, kind, prepared, measured, files)
        journals.append(journal)
        if note := opening_note(journal):
            print(note, file=sys.stderr, flush=True)
        if audit := prepared.audit:
            lines = [f"token audit: {audit_summary(audit)}", *audit_lines(audit)]
            print(*map(printable, lines), sep="\n  ", end="\n\n", flush=True)

    try:
        results = measure(measured, command=command, progress=True, on_prepared=announce)
    except KeyboardInterrupt:
        if journals and journals[0].finished_steps:
            print("the same command will resume from the last finished step", file=sys.stderr)
        raise
    # Chosen again, since a command running beside this one may have taken the default name.
    write_and_show(results, folder())
    journals[0].clear()


def without_output(flags: Any) -> Any:
    """The options that the flags extend. Where results go is no part of what was measured."""
    (options,) = type(flags).__bases__
    return options(**{name: value for name, value in vars(flags).items() if name != "output"})


def write_and_show(results: Results, folder: OutputFolder) -> None:
    from probes.report import output_files, print_results

    notes = folder.write(output_files(results))
    print_results(results)
    main = RESULTS if results.kind == "verify" else "report.html"
    print(*map(printable, [*notes, f"{Path(main).stem}: {folder.path_of(main)}"]), sep="\n")
