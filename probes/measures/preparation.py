"""From a loaded model and options to a study. Bad input is refused here, before any long work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from circuits import InputError, TextTask
from circuits.models.pretrained import load_tokenizer
from circuits.models.subject import Subject
from circuits.pairs.audit import Auditor
from circuits.pairs.source import PairSource
from circuits.pairs.task import PairTask
from circuits.tasks.base import Task
from circuits.tasks.custom import Custom
from circuits.tasks.examples import Example
from circuits.tasks.flags import task_options
from circuits.tasks.task_file import TaskSource
from probes.core.keywords import Options, to_keywords
from probes.core.metrics import LOGIT_DIFFERENCE, Metric, as_metric
from probes.core.options import StudyOptions
from probes.core.records import IfAny, Inline
from probes.core.storage import versions
from probes.engine import Engine, make_engine
from probes.engine.branches import Branches
from probes.engine.rounding import rounding_noise
from probes.measures.study import Study

PRETRAINED_EXAMPLES, SMALL_EXAMPLES, GIVEN_PAIRS = 32, 256, 256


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


@dataclass(frozen=True)
class Prepared:
    subject: Subject
    study: Study

    @property
    def audit(self) -> dict[str, Any] | None:
        """For pairs: which rows were scanned, dropped or adjusted."""
        task = self.study.task
        return task.audited.report if isinstance(task, PairTask) else None

    def provenance(self, options: Options, command: str) -> Provenance:
        subject, study = self.subject, self.study
        return Provenance(
            model=subject.name,
            revision=subject.revision,
            loading=subject.record(),
            dtype=str(study.engine.weights_dtype).removeprefix("torch."),
            rounding_noise=rounding_noise(study.engine, study.first_family.clean, study.metric),
            bos=study.task.encoding.bos is not None,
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
            flags=to_keywords(options) | {"metric": study.metric.name},
        )


def prepare(
    subject: Subject,
    options: StudyOptions,
    given: PairSource | TextTask | None = None,
    metric: Metric | None = None,
    default_examples: int | None = None,
) -> Prepared:
    """Pose the task, draw its examples, and check on them that we score what the model computes.

    `given` takes the place of a built-in task, and `metric` that of the one in the options.
    """
    task, count = _pose(subject, options, given, options.prompts.examples or default_examples)
    metric, plain = metric or as_metric(options.prompts.metric), options.model.engine == "plain"
    study = Study(make_engine(subject.model, plain), task, options.prompts.seed, count, metric)
    if metric.needs_intact and study.engine.name == "opaque":
        raise InputError(f"--metric {metric.name} needs a transformer, which {subject.name} is not")
    Branches(study.examples, metric)  # refuses answers that the metric cannot take
    sides = (side for pairs in study.families.values() for side in (pairs.clean, pairs.corrupt))
    checked, engine = checked_engine(subject, study.engine, [study.examples, *sides])
    if engine is not study.engine:
        study = Study(engine, task, study.seed, count, metric)
    return Prepared(checked, study)


def checked_engine(
    subject: Subject, engine: Engine, groups: Sequence[Sequence[Example]]
) -> tuple[Subject, Engine]:
    """The model and engine to go on with: ones that agree with the original model's own output.

    They are compared on the first of the examples, the shortest and the two longest.
    """
    engines = {(id(subject.model), subject.uncovered): engine}

    def engine_of(each: Subject) -> Engine:
        form = id(each.model), each.uncovered
        if form not in engines:
            engines[form] = make_engine(each.model, engine.name == "plain", each.uncovered)
        return engines[form]

    def scored(each: Subject, rows: Sequence[tuple[int, ...]]) -> Tensor:
        return engine_of(each).last_logits(rows)

    rows = (row for group in groups for row in Branches(group, LOGIT_DIFFERENCE).rows)
    prompts = list(dict.fromkeys(row.tokens[: row.targets[-1].query + 1] for row in rows))
    by_length = sorted(prompts, key=len)
    chosen = dict.fromkeys([prompts[0], by_length[0], *by_length[-2:]])
    checked = subject.checked_on(list(chosen), scored)
    return checked, engine_of(checked)


def _pose(
    subject: Subject, options: StudyOptions, given: PairSource | TextTask | None, asked: int | None
) -> tuple[Task, int]:
    """The task, and how many examples of it to study."""
    settings, prompts = task_options(options.task_settings), options.prompts
    count = asked or (PRETRAINED_EXAMPLES if subject.pretrained else SMALL_EXAMPLES)
    if not isinstance(given, PairSource):
        return subject.pose(prompts.task if given is None else given, settings, prompts.bos), count
    for setting in settings:
        raise InputError(f"--{setting.replace('_', '-')} applies only to a built-in task")
    tokenized, file = subject.tokenized(prompts.bos), options.pair_file
    id_tokenizer = load_tokenizer(file.answer_tokenizer) if file.answer_tokenizer else None
    auditor = Auditor(tokenized, id_tokenizer, file.literal_answers)
    audited = auditor.audit(given, asked or GIVEN_PAIRS, prompts.seed)
    return PairTask(tokenized, Path(given.name).name, audited), len(audited.pairs)
