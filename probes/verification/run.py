"""A whole verification: from a loaded model to its typed results."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from numpy.random import default_rng

from circuits import InputError, TextTask
from circuits.models.loading.subject import Subject
from circuits.models.small.forward import predictions
from circuits.support.progress import Progress
from circuits.tasks.base import Task
from circuits.tasks.custom import Custom
from circuits.tasks.registry import TASKS
from probes.graph.circuit import Circuit
from probes.results.storage import versions
from probes.results.verification import VerificationResult, VerificationRun
from probes.study.provenance import task_code
from probes.study.series import checkpoint_digest
from probes.verification.circuit_model import ablation_of, circuit_as_model
from probes.verification.counter import CounterSuite
from probes.verification.modular import ModularSuite
from probes.verification.options import VerifyOptions
from probes.verification.parity import ParitySuite
from probes.verification.tally import Suite
from probes.verification.text_task import TextSuite

_SUITES: dict[str, Callable[..., Suite]] = {
    "counter": CounterSuite,
    "modular": ModularSuite,
    "parity": ParitySuite,
}


def task_to_verify(subject: Subject, given: str | TextTask | None, options: VerifyOptions) -> Task:
    if isinstance(given, TextTask):
        if options.bits is not None:
            raise InputError("--bits applies only to the counter task")
        return subject.pose(given)
    if subject.task is None:
        subject.pose()  # says what is needed in its place
    listed = (name for name, task in TASKS.items() if issubclass(task, Custom))
    known = [*_SUITES, *listed]
    if subject.pretrained or subject.task not in known:
        raise InputError(
            f"only models trained on {', '.join(sorted(known))} or a task of your own can be "
            f"verified or written out as a program; use probes.scan for {subject.name}"
        )
    widened = {} if options.bits is None else {"bits": options.bits}
    task = replace(subject, fixed_options={**subject.fixed_options, **widened}).pose(given)
    task.sample(1, default_rng(0))  # refuses a width beyond the model's context
    return task


def suite_for(
    subject: Subject, task: Task, options: VerifyOptions, circuit: Circuit | None = None
) -> Suite:
    if isinstance(task, Custom):
        return TextSuite(subject, task, options, circuit)
    model = subject.model
    model = circuit_as_model(model, task, circuit, options.seed) if circuit else model
    predict = partial(predictions, model, plain=options.engine == "plain")
    return _SUITES[task.name](predict, task, options)


def run_verification(
    subject: Subject,
    task: Task,
    options: VerifyOptions,
    circuit: Circuit | None = None,
    command: str = "",
    progress: Progress | None = None,
) -> VerificationResult:
    progress = progress or Progress()
    widened = bool(circuit and circuit.places) or None  # a state has many answers, and so no places
    circuit = circuit and circuit.everywhere()
    suite = suite_for(subject, task, options, circuit)
    options.require_used(suite.space is not None, suite.exhaustive, circuit is not None)
    progress.step("verifying")
    found = suite.verify(progress)
    settings = {key: task.settings()[key] for key in task.trained_on}
    used = None
    if circuit:
        used = circuit.used_in(checkpoint_digest(subject.model))
        used = replace(used, ablation=ablation_of(circuit), widened=widened)
    run = VerificationRun(
        model=subject.name,
        revision=subject.revision,
        task=task.name,
        task_settings=settings,
        task_source=task_code(task),
        trained_at=settings | {k: x for k, x in subject.fixed_options.items() if k in settings},
        circuit=used,
        seed=options.seed,
        device=str(next(subject.model.parameters()).device),
        versions=versions(),
        command=command,
    )
    return VerificationResult(**vars(found), run=run)
