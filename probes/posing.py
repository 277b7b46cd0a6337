"""Which task a scan poses: a built-in one, the user's pairs or the user's own."""

from pathlib import Path

from circuits import InputError, TextTask
from circuits.models.pretrained import load_tokenizer
from circuits.models.subject import Subject
from circuits.pairs.audit import Auditor
from circuits.pairs.source import PairSource
from circuits.pairs.task import PairTask
from circuits.tasks.base import Task
from circuits.tasks.custom import Custom
from circuits.tasks.flags import task_options
from probes.settings import ScanSettings

PRETRAINED_EXAMPLES, SMALL_EXAMPLES, GIVEN_PAIRS = 32, 256, 256


def pose(
    subject: Subject, settings: ScanSettings, given: PairSource | TextTask | None
) -> tuple[Task, int]:
    """The task, and how many examples of it to scan."""
    options = task_options(settings)
    count = settings.examples or (PRETRAINED_EXAMPLES if subject.pretrained else SMALL_EXAMPLES)
    if given is None:
        return subject.pose(settings.task, options, settings.bos), count
    for option in options:
        raise InputError(f"--{option.replace('_', '-')} applies only to a built-in task")
    if isinstance(given, TextTask):
        own = given.symbols and not subject.pretrained
        encoding = subject.vocabulary(given.symbols) if own else subject.tokenized(settings.bos)
        return Custom(encoding, given), count
    tokenized, name = subject.tokenized(settings.bos), settings.answer_tokenizer
    auditor = Auditor(tokenized, load_tokenizer(name) if name else None, settings.literal_answers)
    audited = auditor.audit(given, settings.examples or GIVEN_PAIRS, settings.seed)
    return PairTask(tokenized, Path(given.name).name, audited), len(audited.pairs)
