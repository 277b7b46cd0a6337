"""From a loaded model to the contents of a verification's `results.json`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numpy.random import default_rng

from circuits.errors import InputError
from circuits.models.subject import Subject
from circuits.progress import Progress
from circuits.tasks.base import Task
from probes.core.circuit_file import read_circuit
from probes.core.storage import FORMAT, versions
from probes.verification import counter, modular, parity
from probes.verification.alone import circuit_alone
from probes.verification.settings import VerifySettings

_VERIFIERS: dict[str, Callable[..., dict[str, Any]]] = {
    "counter": counter.verify,
    "modular": modular.verify,
    "parity": parity.verify,
}


def task_to_verify(subject: Subject, settings: VerifySettings) -> Task:
    if subject.task not in _VERIFIERS:
        raise InputError(
            f"verify checks models trained on {', '.join(_VERIFIERS)}; "
            f"use probes.scan for {subject.name}"
        )
    if settings.bits is None:
        return subject.pose()
    widened = {**subject.fixed_options, "bits": settings.bits}
    task = replace(subject, fixed_options=widened).pose()
    task.sample(1, default_rng(0))  # refuses a width beyond the model's context
    return task


def run_verification(
    subject: Subject,
    task: Task,
    settings: VerifySettings,
    command: str = "",
    progress: Progress | None = None,
) -> dict[str, Any]:
    progress = progress or Progress()
    model, circuit = subject.model, None
    if settings.circuit is not None:
        saved = read_circuit(settings.circuit)
        model = circuit_alone(subject.model, task, saved, settings.seed)
        circuit = saved.record()
    progress.step("verifying")
    run = {
        "model": subject.name,
        "revision": subject.revision,
        "task": task.name,
        "task_settings": {key: task.settings()[key] for key in task.trained_on},
        "trained_at": dict(subject.fixed_options),
        "circuit": circuit,
        "seed": settings.seed,
        "device": str(next(subject.model.parameters()).device),
        "versions": versions(),
        "command": command,
    }
    found = _VERIFIERS[task.name](model, task, settings, progress)
    return {"format": FORMAT, "run": run, **found}
