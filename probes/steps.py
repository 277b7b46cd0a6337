"""The steps that the commands and the Python functions share: open, prepare, measure, record.

The libraries take seconds to import, so each function imports them only once it needs them.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

from circuits import InputError, TextTask
from circuits.memory import one_line_if_out_of_memory
from circuits.progress import Progress, show_progress, waiting
from circuits.tasks.flags import TaskFlags, task_options
from circuits.tasks.task_file import own_task
from circuits.typed_values import flag_name
from probes.core.circuit_file import circuit_from_results, read_circuit
from probes.core.keywords import from_keywords
from probes.core.options import ModelOptions, ScanOptions, StudyOptions
from probes.core.storage import stored_form
from probes.discovery.options import CircuitOptions
from probes.results import Results
from probes.verification.options import VerifyOptions

if TYPE_CHECKING:
    from circuits.models.subject import Subject
    from probes.measures.preparation import Prepared

Group = TypeVar("Group")
OnPrepared = Callable[["Prepared"], None]


@dataclass(frozen=True)
class Given:
    """What a Python caller passes as objects where a command has a name or a file."""

    model: Any = None
    task: Any = None
    pairs: Any = None
    metric: Any = None
    tokenizer: Any = None

    def __post_init__(self) -> None:
        if self.task is not None and self.pairs is not None:
            raise InputError("give a task or pairs, not both")
        if not isinstance(self.task, str | TextTask | None):
            raise InputError("task must be a task's name, or an instance of a circuits.TextTask")
        if not (isinstance(self.metric, str | None) or callable(self.metric)):
            raise InputError("metric must be one metric's name, or a torch function")
        if self.tokenizer is not None and not self.model_in_memory:
            raise InputError("tokenizer= applies only to a Hugging Face model in memory")
        rows = self.rows
        is_sequence = isinstance(rows, Iterable) or hasattr(rows, "__getitem__")
        if rows is not None and (hasattr(rows, "keys") or not is_sequence):
            raise InputError("pairs must be a file, a DataFrame or a list of dictionaries")

    @property
    def model_in_memory(self) -> bool:
        return not isinstance(self.model, str | os.PathLike | None)

    @property
    def rows(self) -> Any:
        """The pairs, if they are not in a file."""
        if isinstance(self.pairs, str | os.PathLike):
            return None
        return self.pairs.to_dict("records") if hasattr(self.pairs, "columns") else self.pairs

    def options(self, kind: type[Group], **keywords: Any) -> Group:
        """The command's options, from these keywords and from whatever was given by name."""
        for_loading = {"device", "dtype", "revision"} if self.model_in_memory else set()
        for name in sorted(for_loading & set(keywords)):
            raise InputError(f"{name} applies only to a model given by name")
        named = {"task": self.task, "pairs": self.pairs, "metric": self.metric}
        keywords |= {k: x for k, x in named.items() if isinstance(x, str | os.PathLike)}
        keywords["model"] = "in memory" if self.model_in_memory else str(self.model)
        return from_keywords(kind, keywords)


_NAMES_ONLY = Given()


def scan_study(
    options: ScanOptions,
    given: Given = _NAMES_ONLY,
    command: str = "",
    progress: bool = False,
    on_prepared: OnPrepared = lambda prepared: None,
) -> Results:
    with prepared_study(options.study, given, progress) as prepared:
        from probes.measures.applicability import require_applicable
        from probes.measures.scan import require_scannable, run_scan

        require_scannable(prepared.study, options)
        require_applicable(prepared.study, options)
        on_prepared(prepared)
        with _progress(progress) as shown:
            return Results(stored_form("scan", run_scan(prepared, options, command, shown)))


def circuit_study(
    options: CircuitOptions,
    given: Given = _NAMES_ONLY,
    command: str = "",
    progress: bool = False,
    on_prepared: OnPrepared = lambda prepared: None,
) -> Results:
    with prepared_study(options.study, given, progress, options.default_examples) as prepared:
        from probes.discovery.pipeline import require_searchable, run_circuit

        require_searchable(prepared, options)
        on_prepared(prepared)
        with _progress(progress) as shown:
            return Results(stored_form("circuit", run_circuit(prepared, options, command, shown)))


def verification(
    given: Given, keywords: Mapping[str, Any], command: str = "", progress: bool = False
) -> Results:
    """`keywords` are those of `VerifyOptions`, and for a model in memory also its task's."""
    own = dict(keywords)
    found = own.pop("circuit") if isinstance(own.get("circuit"), Mapping) else None
    of_task = (
        {field.name for field in fields(TaskFlags)} - {"bits"} if given.model_in_memory else ()
    )
    trained_with = task_options(TaskFlags(**{k: own.pop(k) for k in of_task if k in own}))
    options = given.options(VerifyOptions, **own)
    defined = own_task(options.task or given.task)
    circuit = read_circuit(options.circuit) if options.circuit else None
    if found is not None:
        circuit = circuit_from_results(found)

    from circuits.models.loading import require_small
    from probes.verification.run import run_verification, task_to_verify

    if not given.model_in_memory and defined is None:
        require_small(options.model)
    model = ModelOptions(options.model, device=options.device, engine=options.engine)
    with opened(model, given, options.bits, options.task, progress) as subject:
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
        with _progress(progress) as shown:
            result = run_verification(subject, task, options, circuit, command, shown)
    return Results(stored_form("verify", result))


@contextmanager
def opened(
    options: ModelOptions,
    given: Given,
    bits: int | None = None,
    task: str | None = None,
    progress: bool = False,
) -> Iterator[Subject]:
    """Load the model, or borrow the one in memory. `task` says whose symbols that one uses."""
    with (
        one_line_if_out_of_memory(),
        _waiting(progress, "loading the model (the first run downloads it)"),
    ):
        from circuits.models.agreement import advice_on_overflow
        from circuits.models.in_memory import borrowed
        from circuits.models.loading import load_subject
        from circuits.models.subject import Subject

        source: AbstractContextManager[Subject]
        if isinstance(given.model, Subject):
            source = nullcontext(given.model)
        elif given.model_in_memory:
            source = borrowed(given.model, task, given.tokenizer)
        else:
            loaded = load_subject(
                options.model,
                bits=bits,
                revision=options.revision,
                device=options.device,
                dtype=options.dtype,
            )
            source = nullcontext(loaded)
    with one_line_if_out_of_memory(), source as subject, advice_on_overflow(subject.model):
        yield subject


@contextmanager
def prepared_study(
    options: StudyOptions,
    given: Given,
    progress: bool = False,
    default_examples: Callable[[bool], int | None] = lambda pretrained: None,
) -> Iterator[Prepared]:
    pairs = options.pair_file.open(given.rows)  # a bad row is refused before a model is loaded
    defined = own_task(options.prompts.task or given.task)  # and so is a faulty task file
    bits = task_options(options.task_settings).get("bits")
    with opened(options.model, given, bits, options.prompts.task, progress) as subject:
        label = "drawing examples" if pairs is None else f"auditing {pairs.rows:,} rows"
        with _waiting(progress, label):
            from probes.core.metrics import as_metric
            from probes.measures.preparation import prepare

            source = pairs if defined is None else defined
            metric = as_metric(given.metric) if callable(given.metric) else None
            count = default_examples(subject.pretrained)
            prepared = prepare(subject, options, source, metric, count)
        yield prepared


def _waiting(progress: bool, label: str) -> AbstractContextManager[None]:
    return waiting(label) if progress else nullcontext()


def _progress(progress: bool) -> AbstractContextManager[Progress]:
    return show_progress() if progress else nullcontext(Progress())
