"""Posing a task to a loaded model, and checking the engine on it, before any long work."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from circuits import InputError, TextTask
from circuits.models.loading.pretrained import load_tokenizer
from circuits.models.loading.subject import Subject
from circuits.pairs.audit import Auditor
from circuits.pairs.source import PairSource
from circuits.pairs.task import PairTask
from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from circuits.tasks.flags import task_options
from circuits.templates.source import TemplateSource
from probes.engine import Engine, make_engine
from probes.engine.branches import Branches
from probes.engine.metrics import LOGIT_DIFFERENCE
from probes.study.options import StudyOptions

PRETRAINED_EXAMPLES, SMALL_EXAMPLES, GIVEN_PAIRS = 32, 256, 256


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


def pose(
    subject: Subject,
    options: StudyOptions,
    given: PairSource | TemplateSource | TextTask | None,
    asked: int | None,
    hold_back: bool = False,
) -> tuple[Task, int]:
    """The task, and how many examples of it to study."""
    settings, prompts = task_options(options.task_settings), options.prompts
    count = asked or (PRETRAINED_EXAMPLES if subject.pretrained else SMALL_EXAMPLES)
    if not isinstance(given, PairSource | TemplateSource):
        named = prompts.task if given is None else given
        return subject.pose(named, settings, prompts.bos, prompts.conversation), count
    for setting in settings:
        raise InputError(f"--{setting.replace('_', '-')} applies only to a built-in task")
    tokenized, file = subject.tokenized(prompts.bos, prompts.conversation), options.pair_file
    if isinstance(given, TemplateSource):
        literal = file.literal_answers
        task = given.pose(tokenized, count, prompts.seed, hold_back=hold_back, literal=literal)
        return task, len(task.audited.pairs)
    id_tokenizer = load_tokenizer(file.answer_tokenizer) if file.answer_tokenizer else None
    auditor = Auditor(tokenized, id_tokenizer, file.literal_answers)
    audited = auditor.audit(given, asked or GIVEN_PAIRS, prompts.seed)
    return PairTask(tokenized, Path(given.name).name, audited), len(audited.pairs)
