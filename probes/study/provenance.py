"""What was measured and how."""

from pathlib import Path

from circuits.tasks.base import Task
from circuits.tasks.custom import Custom
from probes.engine.rounding import rounding_noise
from probes.graph.circuit import Circuit
from probes.results.storage import versions
from probes.results.study import Audit, Flags, MetricUsed, Provenance, TaskCode
from probes.study.keywords import Options, to_keywords
from probes.study.study import Study


def audit_of(study: Study) -> Audit | None:
    return None if study.audit is None else Audit(**study.audit)


def task_code(task: Task) -> TaskCode | None:
    return TaskCode(**vars(task.source)) if isinstance(task, Custom) and task.source else None


def recorded_flags(options: Options, metric: str) -> Flags:
    flags = to_keywords(options) | {"metric": metric}
    flags |= {name: str(value) for name, value in flags.items() if isinstance(value, Path)}
    flags |= {name: "in memory" for name, value in flags.items() if isinstance(value, Circuit)}
    return Flags(**flags)


def provenance(study: Study, options: Options, command: str) -> Provenance:
    subject = study.subject
    return Provenance(
        model=subject.name,
        revision=subject.revision,
        **subject.record(),
        dtype=str(study.engine.weights_dtype).removeprefix("torch."),
        rounding_noise=rounding_noise(study.engine, study.first_family.clean, study.metric),
        bos=study.bos,
        first_token=study.task.encoding.first_token,
        chat=study.chat,
        has_chat_template=bool(getattr(subject.tokenizer, "chat_template", None)) or None,
        weight_processing=subject.weight_processing,
        task=study.task.name,
        task_settings=study.task.settings(),
        task_source=task_code(study.task),
        metric=MetricUsed(**vars(study.metric)),
        seed=study.seed,
        device=str(study.engine.device),
        engine=study.engine.name,
        versions=versions(),
        command=command,
        flags=recorded_flags(options, study.metric.name),
    )
