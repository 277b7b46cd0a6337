"""A whole verification: from a loaded model to its typed results."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from numpy.random import default_rng

from circuits import InputError, TextTask
from circuits.models.subject import Subject
from circuits.progress import Progress
from circuits.tasks.base import Task
from circuits.tasks.custom import Custom
from probes.core.circuit_file import SavedCircuit
from probes.core.records import Inline
from probes.core.storage import versions
from probes.measures.preparation import pose_text_task
from probes.verification import counter, modular, parity, text_task
from probes.verification.circuit_model import circuit_as_model
from probes.verification.options import VerifyOptions
from probes.verification.tally import Verification

_VERIFIERS: dict[str, Callable[..., Verification]] = {
    "counter": counter.verify,
    "modular": modular.verify,
    "parity": parity.verify,
}


@dataclass(frozen=True)
class VerificationRun:
    model: str
    revision: str | None
    task: str
    task_settings: dict[str, Any]
    trained_at: dict[str, Any]
    circuit: SavedCircuit | None
    seed: int
    device: str
    versions: dict[str, str | None]
    command: str


@dataclass(frozen=True)
class VerificationResult:
    run: VerificationRun
    found: Inline[Verification]


def task_to_verify(subject: Subject, given: str | TextTask | None, options: VerifyOptions) -> Task:
    if isinstance(given, TextTask):
        if options.bits is not None:
            raise InputError("--bits applies only to the counter task")
        return pose_text_task(subject, given)
    if subject.task is None:
        subject.pose()  # says what is needed in its place
    if subject.pretrained or subject.task not in _VERIFIERS:
        raise InputError(
            f"verify checks models trained on {', '.join(_VERIFIERS)}; "
            f"use probes.scan for {subject.name}"
        )
    widened = {} if options.bits is None else {"bits": options.bits}
    task = replace(subject, fixed_options={**subject.fixed_options, **widened}).pose(given)
    task.sample(1, default_rng(0))  # refuses a width beyond the model's context
    return task


def run_verification(
    subject: Subject,
    task: Task,
    options: VerifyOptions,
    circuit: SavedCircuit | None = None,
    command: str = "",
    progress: Progress | None = None,
) -> VerificationResult:
    progress, model = progress or Progress(), subject.model
    if circuit and not isinstance(task, Custom):
        model = circuit_as_model(model, task, circuit, options.seed)
    progress.step("verifying")
    if isinstance(task, Custom):
        found = text_task.verify(subject, task, options, circuit, progress)
    else:
        found = _VERIFIERS[task.name](model, task, options, progress)
    settings = {key: task.settings()[key] for key in task.trained_on}
    run = VerificationRun(
        model=subject.name,
        revision=subject.revision,
        task=task.name,
        task_settings=settings,
        trained_at=settings | {k: x for k, x in subject.fixed_options.items() if k in settings},
        circuit=circuit,
        seed=options.seed,
        device=str(next(subject.model.parameters()).device),
        versions=versions(),
        command=command,
    )
    return VerificationResult(run, found)
