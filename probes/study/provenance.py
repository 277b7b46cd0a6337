"""What was measured and how."""

from dataclasses import dataclass
from typing import Any

from circuits.tasks.custom import Custom
from circuits.tasks.task_file import TaskSource
from probes.engine.metrics import Metric
from probes.engine.rounding import rounding_noise
from probes.graph.circuit import Circuit
from probes.records import IfAny, Inline
from probes.results.storage import versions
from probes.study.keywords import Options, to_keywords
from probes.study.study import Study


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What was measured and how: the `run` section of the results."""

    model: str
    revision: str | None
    loading: Inline[dict[str, Any]]
    dtype: str
    rounding_noise: IfAny[float] = None
    """In half precision: how far rounding moves the metric on the first family of pairs."""
    bos: bool
    first_token: str | None
    """`BOS`, or `EOS` where that stands in for it, if the prompts start with either."""
    weight_processing: str
    task: str
    task_settings: dict[str, Any]
    task_source: IfAny[TaskSource] = None
    metric: Metric
    seed: int
    device: str
    engine: str
    versions: dict[str, str | None]
    command: str
    flags: dict[str, Any]


def recorded_flags(options: Options) -> dict[str, Any]:
    flags = to_keywords(options)
    return flags | {
        name: "in memory" for name, value in flags.items() if isinstance(value, Circuit)
    }


def provenance(study: Study, options: Options, command: str) -> Provenance:
    subject = study.subject
    return Provenance(
        model=subject.name,
        revision=subject.revision,
        loading=subject.record(),
        dtype=str(study.engine.weights_dtype).removeprefix("torch."),
        rounding_noise=rounding_noise(study.engine, study.first_family.clean, study.metric),
        bos=study.bos,
        first_token=study.task.encoding.first_token,
        weight_processing=subject.weight_processing,
        task=study.task.name,
        task_settings=study.task.settings(),
        task_source=study.task.source if isinstance(study.task, Custom) else None,
        metric=study.metric,
        seed=study.seed,
        device=str(study.engine.device),
        engine=study.engine.name,
        versions=versions(),
        command=command,
        flags=recorded_flags(options) | {"metric": study.metric.name},
    )
