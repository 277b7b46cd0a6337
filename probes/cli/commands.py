"""Each command adds an output folder and a screen to a Python function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro

from circuits.support.files import locked, require_writable
from circuits.support.outputs import RESULTS, OutputFolder, default_folder
from circuits.support.text import note, say
from probes.graph.circuit_file import circuit_path
from probes.output import Results
from probes.pipelines.steps import circuit_study, decompilation, scan_study, verification
from probes.programs.options import DecompileOptions
from probes.search.options import CircuitOptions
from probes.study.keywords import to_keywords
from probes.study.opening import Arguments
from probes.study.options import CircuitSource, ScanOptions, StudyOptions
from probes.verification.options import VerifyOptions

if TYPE_CHECKING:
    from circuits.models.loading.subject import Subject
    from circuits.tasks.base import Task
    from probes.study.journal import FolderJournal
    from probes.study.study import Study

FILES = {
    "scan": ("components.csv", "report.html", RESULTS),
    "circuit": ("circuit.json", "report.html", RESULTS),
    "verify": ("report.html", RESULTS),
    "decompile": ("program.py", "report.html", RESULTS),
    "compare": ("report.html", RESULTS),
}


@dataclass(frozen=True)
class OutputFlags:
    """Where the results go."""

    out: Path | None = None
    """The folder for the results. Unset: one under scans/, named after the model and the task."""
    overwrite: bool = False
    """Replace the earlier output in that folder, rather than moving it to a subfolder."""

    def folder(self, default: Path, inputs: Sequence[Path | None]) -> OutputFolder:
        given = [path for path in inputs if path is not None]
        return OutputFolder(self.out or default, given, self.overwrite)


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


@tyro.conf.configure(tyro.conf.OmitArgPrefixes)
@dataclass(frozen=True)
class DecompileFlags(DecompileOptions):
    """Write a small transformer out as a short program, and check that on every input."""

    output: OutputFlags = field(default_factory=OutputFlags)


def scan(flags: ScanFlags, command: str) -> None:
    _study("scan", scan_study, flags, command, _file(flags.ablation.circuit), suffix=None)


def circuit(flags: CircuitFlags, command: str) -> None:
    _study(
        "circuit", circuit_study, flags, command, _file(flags.search.evaluate), _search_name(flags)
    )


def _file(circuit: CircuitSource) -> Path | None:
    return circuit_path(circuit) if isinstance(circuit, Path) else None


def _search_name(flags: CircuitFlags) -> str:
    """Ends the default folder's name, so that each kind of search has its own."""
    search = flags.search
    if search.evaluate or search.exact:
        return "evaluated" if search.evaluate else "exact"
    if not search.asks_for_edges:
        return "circuit"
    parts = search.size, "edges", search.method != "learned" and search.method
    return "-".join(str(part) for part in parts if part)


def verify(flags: VerifyFlags, command: str) -> None:
    width = f"{flags.bits} bits" if flags.bits else None
    task, alone = (flags.task or "").partition(".py:")[2], "circuit" if flags.circuit else None
    default = default_folder(flags.model, task, width, alone, "verify")
    folder = flags.output.folder(default, [Path(flags.model), _file(flags.circuit)])
    keywords = to_keywords(without_output(flags))
    with locked(folder.path, FILES["verify"]):
        write_and_show(
            verification(Arguments(flags.model), keywords, command, progress=True), folder
        )


def decompile(flags: DecompileFlags, command: str) -> None:
    width = f"{flags.bits} bits" if flags.bits else None
    file, _, task = (flags.task or "").partition(".py:")
    default = default_folder(flags.model, task, width, "program")
    folder = flags.output.folder(default, [Path(flags.model), Path(f"{file}.py") if task else None])
    options, journals = without_output(flags), list["FolderJournal"]()

    def journal_for(subject: "Subject", task: "Task") -> "FolderJournal":
        from probes.cli.resuming import opening_note, program_journal

        journals.append(program_journal(folder.path, subject, task, options))
        if opening := opening_note(journals[0]):
            note(opening)
        return journals[0]

    with locked(folder.path, FILES["decompile"]), offering_to_resume(journals):
        given, keywords = Arguments(flags.model), to_keywords(options)
        write_and_show(decompilation(given, keywords, command, True, journal_for), folder)
        say(f"program: {folder.path_of('program.py')}")
        journals[0].clear()


def _study(
    kind: str,
    measure: Callable[..., Results],
    flags: ScanFlags | CircuitFlags,
    command: str,
    circuit_file: Path | None,
    suffix: str | None,
) -> None:
    options: StudyOptions = flags.study
    measured = without_output(flags)
    model, pairs = options.model, options.pair_file.pairs
    task, template_file = options.prompts.task, options.prompts.template_file
    files = [path for path in (pairs, template_file, circuit_file) if path is not None]
    # The file that is evaluated is the subject of a run, as its model and its prompts are.
    evaluated = {"evaluate": circuit_file} if kind == "circuit" and circuit_file else {}
    folders: list[OutputFolder] = []
    journals: list[FolderJournal] = []
    require_writable(flags.output.out or Path("scans"), FILES[kind])

    def announce(study: "Study") -> None:
        """Once the task is known, and before any long work."""
        from probes.cli.resuming import open_journal, opening_note
        from probes.report.audit import audit_lines, audit_summary
        from probes.study.provenance import audit_of

        about = model.revision, pairs.stem if pairs else study.task.name, suffix
        template = {"task": Path(task)} if task and template_file else {}
        default = default_folder(model.model, *about, pairs=pairs, **template, **evaluated)
        folder = flags.output.folder(default, [Path(model.model), *files])
        folders.append(folder)
        held.enter_context(locked(folder.path, FILES[kind]))
        journal = open_journal(folder.path, kind, study, measured, files)
        study.journal = journal
        journals.append(journal)
        if opening := opening_note(journal):
            note(opening)
        if audit := audit_of(study):
            details = (f"  {line}" for line in audit_lines(audit))
            say(f"token audit: {audit_summary(audit)}", *details, "")

    with ExitStack() as held, offering_to_resume(journals):
        results = measure(measured, command=command, progress=True, on_ready=announce)
        write_and_show(results, folders[0])
        journals[0].clear()


@contextmanager
def offering_to_resume(journals: Sequence["FolderJournal"]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if any(journal.finished_steps for journal in journals):
            note("the same command will resume from the last finished step")
        raise


def without_output(flags: Any) -> Any:
    """The options that the flags extend. Where results go is no part of what was measured."""
    (options,) = type(flags).__bases__
    return options(**{name: value for name, value in vars(flags).items() if name != "output"})


def write_and_show(results: Results, folder: OutputFolder) -> None:
    from probes.report import output_files, print_results

    notes = folder.write(output_files(results.typed, results))
    print_results(results.typed)
    say(*notes, f"report: {folder.path_of('report.html')}")
