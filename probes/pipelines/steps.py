"""The steps that the commands and the Python functions share: open, prepare, measure, record.

The libraries take seconds to import, so each function imports them only once it needs them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from circuits import InputError, TextTask
from circuits.support.progress import show_progress
from circuits.support.typed_values import flag_name
from circuits.tasks.flags import TaskFlags, task_options
from circuits.tasks.task_file import own_task
from probes.graph.circuit import Circuit
from probes.output import Results
from probes.programs.options import DecompileOptions
from probes.search.options import CircuitOptions
from probes.study.opening import Arguments, opened
from probes.study.options import ModelOptions, ScanOptions
from probes.verification.options import VerifyOptions

if TYPE_CHECKING:
    from circuits.models.loading.subject import Subject
    from circuits.tasks.base import Task
    from probes.study.journal import Journal
    from probes.study.study import Study

OnReady = Callable[["Study"], None]


_NAMES_ONLY = Arguments()


def scan_study(
    options: ScanOptions,
    given: Arguments = _NAMES_ONLY,
    command: str = "",
    progress: bool = False,
    on_ready: OnReady = lambda study: None,
) -> Results:
    from probes.pipelines.applicability import require_applicable
    from probes.pipelines.scan import require_scannable, run_scan
    from probes.study.study import Study

    study = Study.from_options(options.study, given, progress)
    with study.running():
        require_scannable(study, options)
        require_applicable(study, options)
        on_ready(study)
        with show_progress(progress) as shown:
            return Results(run_scan(study, options, command, shown))


def circuit_study(
    options: CircuitOptions,
    given: Arguments = _NAMES_ONLY,
    command: str = "",
    progress: bool = False,
    on_ready: OnReady = lambda study: None,
) -> Results:
    from probes.search.pipeline import require_searchable, run_circuit
    from probes.study.study import Study

    searching = options.search.evaluate is None
    study = Study.from_options(options.study, given, progress, options.default_examples, searching)
    with study.running():
        require_searchable(study, options)
        on_ready(study)
        with show_progress(progress) as shown:
            return Results(run_circuit(study, options, command, shown))


def verification(
    given: Arguments, keywords: Mapping[str, Any], command: str = "", progress: bool = False
) -> Results:
    """`keywords` are those of `VerifyOptions`, and for a model in memory also its task's."""
    own, trained_with = _apart(given, keywords)
    options = given.options(VerifyOptions, **own)
    defined = own_task(options.task or given.task)
    circuit = None if options.circuit is None else Circuit.given(options.circuit)

    from circuits.models.loading.by_name import require_small
    from probes.verification.run import run_verification

    if not given.model_in_memory and defined is None:
        require_small(options.model)
    model = ModelOptions(options.model, device=options.device, engine=options.engine)
    with opened(model, given, options.bits, options.task, progress) as subject:
        subject, task = _posed(subject, given, options, defined, trained_with)
        with show_progress(progress) as shown:
            result = run_verification(subject, task, options, circuit, command, shown)
    return Results(result)


def decompilation(
    given: Arguments,
    keywords: Mapping[str, Any],
    command: str = "",
    progress: bool = False,
    journal_for: Callable[[Subject, Task], Journal] | None = None,
) -> Results:
    """`keywords` are those of `DecompileOptions`, and for a model in memory also its task's."""
    own, trained_with = _apart(given, keywords)
    options = given.options(DecompileOptions, **own)
    defined = own_task(options.task or given.task)

    from probes.programs.pipeline import Decompilation, network_of, require_small_transformer
    from probes.study.journal import Journal

    require_small_transformer(given.model if given.model_in_memory else options.model)
    model = ModelOptions(options.model, device=options.device)
    with opened(model, given, options.bits, options.task, progress) as subject:
        network = network_of(subject)
        subject, task = _posed(subject, given, options.inputs(), defined, trained_with)
        journal = journal_for(subject, task) if journal_for else Journal()
        with show_progress(progress) as shown:
            result = Decompilation(subject, network, task, options, journal, shown).run(command)
    return Results(result)


def _apart(given: Arguments, keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The command's own keywords, and the settings that a model in memory was trained with."""
    own = dict(keywords)
    of_task = (
        {field.name for field in fields(TaskFlags)} - {"bits"} if given.model_in_memory else ()
    )
    return own, task_options(TaskFlags(**{k: own.pop(k) for k in of_task if k in own}))


def _posed(
    subject: Subject,
    given: Arguments,
    options: VerifyOptions,
    defined: TextTask | None,
    trained_with: dict[str, Any],
) -> tuple[Subject, Task]:
    from probes.verification.run import task_to_verify

    if given.model_in_memory and not subject.fixed_options:
        bits = {} if options.bits is None else {"bits": options.bits}
        subject = replace(subject, fixed_options=trained_with | bits)
    task = task_to_verify(subject, options.task if defined is None else defined, options)
    for name, value in trained_with.items():
        if name not in task.trained_on:
            raise InputError(f"{flag_name(name)} does not apply to verifying {task.name}")
        if (own_value := task.settings()[name]) != value:
            made_for = f"{flag_name(name)} {own_value}"
            raise InputError(f"{subject.name} was made for {made_for}, not {value}")
    return subject, task
