"""`probes.compare_models`, and what the command shares with it. Heavy imports wait until needed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from circuits import InputError, TextTask
from circuits.progress import Progress, show_progress
from circuits.tasks.task_file import own_task
from probes.comparison.options import CompareOptions, OneModel
from probes.output import Results
from probes.study.keywords import from_keywords
from probes.study.opening import Arguments

if TYPE_CHECKING:
    from torch import Tensor

    from probes.api import Model, Pairs
    from probes.study.study import Study


@dataclass(frozen=True)
class Watcher:
    """What a command does along the way. Each function gets the model's label first."""

    on_ready: Callable[[str, Study, OneModel], None] = lambda label, study, options: None
    on_failure: Callable[[str, str], None] = lambda label, reason: None


def compare_models(
    models: Iterable[Model] | Mapping[str, Model] | Model,
    task: str | TextTask | None = None,
    *,
    pairs: Pairs | None = None,
    metric: str | Callable[..., Tensor] = "logit-diff",
    progress: bool = False,
    **options: Any,
) -> Results:
    """Run one study on several models, and say which findings hold in all of them.

    `models` is a list of names, folders or models in memory, or a dictionary of them by the labels
    to show. Those given by name are loaded one at a time. The other arguments are as for `run`, and
    `options` are the flags of `python -m probes.compare`, such as `snapshots=True`.

    A model that cannot be loaded or measured is left out with a warning, and its reason is in
    `results["models"][label]["failed"]`. If none is left, this raises `InputError`.
    """
    given = Arguments(None, task, pairs, metric)
    if isinstance(models, str | PathLike) or not isinstance(models, Iterable):
        models = [models]
    models = dict(models) if isinstance(models, Mapping) else list(models)
    each = [Arguments(x) for x in (models.values() if isinstance(models, dict) else models)]
    if any(one.model is None for one in each):
        raise InputError("each model must be a name, a folder or a model in memory, not None")
    for name in sorted({"device", "dtype"} & set(options)):
        if all(one.model_in_memory for one in each):
            raise InputError(f"{name} applies only to a model given by name")
    named = {"task": task, "pairs": pairs, "metric": metric}
    flags: dict[str, Any] = {
        name: value for name, value in named.items() if isinstance(value, str | PathLike)
    }
    flags["models"] = ["in memory" if one.model_in_memory else str(one.model) for one in each]
    chosen = from_keywords(CompareOptions, options | flags)
    results = comparison_study(chosen, replace(given, model=models), progress=progress)
    for label, model in results["models"].items():
        if "failed" in model:
            warnings.warn(f"{label} is left out: {model['failed']}", stacklevel=2)
    return results


def comparison_study(
    options: CompareOptions,
    given: Arguments | None = None,
    command: str = "",
    progress: bool = False,
    watcher: Watcher | None = None,
) -> Results:
    given = given or Arguments(options.listed.models)
    if isinstance(given.rows, Iterable):  # each model reads them anew
        given = replace(given, pairs=list(given.rows))
    # A bad row or a faulty task file is refused once, before any model is loaded.
    options.pair_file.open(given.rows)
    own_task(options.prompts.task or given.task)

    from probes.comparison.entries import list_entries
    from probes.comparison.pipeline import run_comparison
    from probes.comparison.records import to_record
    from probes.results.comparison import ComparisonResult

    entries = list_entries(options.listed, given.model)
    with show_progress() if progress else nullcontext(Progress()) as shown:
        result = run_comparison(entries, options, given, command, shown, watcher or Watcher())
    return Results(ComparisonResult(**to_record(result)))
