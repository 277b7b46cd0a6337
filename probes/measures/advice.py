"""Would the model do better with other prompts? If it fails a task, what is there to try?"""

from collections.abc import Mapping

from circuits.support.errors import InputError
from circuits.tasks.base import Task
from probes.measures.verdicts import commonest_share, mean_chance, verdict_on_task
from probes.records import Skipped
from probes.results.study import InFormat, Verdict
from probes.stats import statistics
from probes.study.study import Study


def by_format(study: Study) -> dict[str, InFormat | Skipped]:
    """The study's own problems in each of the task's formats, by the flags that pose it."""
    return {flags: _in_format(study, task) for flags, task in study.task.formats().items()}


def what_to_try(
    study: Study, verdict: Verdict, formats: Mapping[str, InFormat | Skipped]
) -> str | None:
    """A sentence for a model that fails, or that does surely better in another format."""
    measured = {flags: each for flags, each in formats.items() if isinstance(each, InFormat)}
    if measured:
        own, best = next(iter(measured.values())), max(measured, key=lambda k: _rank(measured[k]))
        accuracy = measured[best].accuracy
        clearly = verdict == "fails" or accuracy.low > own.accuracy.high
        if clearly and measured[best].verdict != "fails":
            right = f"{round(accuracy.mean * accuracy.n)} of {accuracy.n}"
            return f"Try {best}, in which this model gets {right} right."
    if verdict != "fails":
        return None
    tried = f"It fails in all {len(measured)} prompt formats. " if len(measured) > 1 else ""
    if study.task.known_solver:
        return f"{tried}For a model that does this task, try {study.task.known_solver}."
    if study.task.encoding.natural_language:
        return "Try a larger model, or put a few solved examples before each prompt."
    return "Try a model that was trained on it for longer, or a larger one."


def _rank(found: InFormat) -> tuple[bool, float]:
    return found.verdict != "fails", found.accuracy.mean


def _in_format(study: Study, task: Task) -> InFormat | Skipped:
    examples, scores = study.examples, study.scores
    if task is not study.task:
        try:
            examples = task.sample(study.count, study.rng("examples"))
        except InputError as reason:  # too long for the context, or not in this tokenizer
            return Skipped(skipped=str(reason))
        scores = study.engine.score(examples)
    accuracy, token_accuracy = (
        statistics.proportion(study.units_of(examples).sample(each))
        for each in (scores.right, scores.share_right)
    )
    chance = mean_chance(task, examples)
    verdict = verdict_on_task(accuracy, token_accuracy, chance, commonest_share(examples))
    return InFormat(accuracy=accuracy, token_accuracy=token_accuracy, verdict=verdict)
