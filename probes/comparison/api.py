"""`probes.compare_models`, and what the command shares with it. Heavy imports wait until needed."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

from circuits import InputError
from circuits.support.progress import show_progress
from circuits.tasks.task_file import own_task
from probes.comparison.options import CompareOptions, Watcher
from probes.output import Results
from probes.study.keywords import from_keywords
from probes.study.opening import Arguments, MetricGiven, Model, Pairs, TaskGiven
from probes.study.options import PROBES

if TYPE_CHECKING:
    from probes.results.comparison import ComparisonResult


def compare_models(
    models: Iterable[Model] | Mapping[str, Model] | Model,
    task: TaskGiven | None = None,
    *,
    pairs: Pairs | None = None,
    tokenizer: Any = None,
    snapshots: bool = False,
    revisions: str | Sequence[str] = (),
    match: Literal["role", "number"] | None = None,
    probes: str | Sequence[str] = PROBES,
    ablation: str | Sequence[str] = ("mean",),
    screen: int | None = None,
    find_circuit: bool | None = None,
    level: Literal["nodes", "edges"] | None = None,
    size: int | None = None,
    examples: int | None = None,
    seed: int = 0,
    metric: MetricGiven = "logit-diff",
    progress: bool = False,
    **options: Any,
) -> Results:
    """Scan several models, find each one's circuit, and say which findings hold in all of them.

    A model that cannot be loaded or measured is left out with a warning, and its reason is in
    `results["models"][label]["failed"]`. If none is left, this raises `InputError`.

    Args:
        models: Names, folders or models in memory, or a dictionary of them by the labels to show.
            Those given by name are loaded one at a time.
        task: As for `run`. Unset: the first model's own.
        pairs: As for `run`.
        tokenizer: That of all the Hugging Face models in memory. The others have their own.
        snapshots: Whether to compare each run folder's snapshots: at most 24, evenly spaced.
        revisions: Branches or commits on the Hub at which to compare each model.
        match: How heads are matched. Unset: by number among the training steps of one run, and
            otherwise by role.
        probes: Which probes to run.
        ablation: As for `run`. A circuit is found under the first.
        screen: As for `run`.
        find_circuit: Whether to find circuits. Unset: yes for a small model if patching or
            ablation is run, and for any model if `level` or `size` is given.
        level: Whether a circuit is of heads and MLPs, or of the edges between them. Unset: nodes.
        size: Keep at most this many edges. Unset: the fewest that suffice.
        examples: As for `run`. Half of them choose a circuit.
        seed: Seeds every random draw.
        metric: As for `run`.
        progress: Whether to show progress on stderr.
        options: The other flags of `python -m probes.compare`, such as `denoise=True`.
    """
    given = Arguments(None, task, pairs, metric)
    if isinstance(models, str | PathLike) or not isinstance(models, Iterable):
        models = [models]
    models = dict(models) if isinstance(models, Mapping) else list(models)
    each = [Arguments(x) for x in (models.values() if isinstance(models, dict) else models)]
    if any(one.model is None for one in each):
        raise InputError("each model must be a name, a folder or a model in memory, not None")
    if tokenizer is not None and not any(one.lacks_tokenizer for one in each):
        raise InputError("tokenizer= applies only to a Hugging Face model in memory")
    for name in sorted({"device", "dtype"} & set(options)):
        if all(one.model_in_memory for one in each):
            raise InputError(f"{name} applies only to a model given by name")
    named = {"task": given.task, "pairs": pairs, "metric": metric}
    flags: dict[str, Any] = {
        name: value for name, value in named.items() if isinstance(value, str | PathLike)
    }
    flags["models"] = ["in memory" if one.model_in_memory else str(one.model) for one in each]
    flags |= {"snapshots": snapshots, "revisions": revisions, "match": match, "probes": probes}
    flags |= {"ablation": ablation, "screen": screen, "level": level, "size": size}
    flags |= {"examples": examples, "seed": seed}
    flags |= {} if find_circuit is None else {"find_circuit": find_circuit}
    chosen = from_keywords(CompareOptions, options | flags)
    given = replace(given, model=models, tokenizer=tokenizer)
    found = comparison_study(chosen, given, progress=progress)
    for label, reason in found.failed.items():
        warnings.warn(f"{label} is left out: {reason}", stacklevel=2)
    return Results(found)


def comparison_study(
    options: CompareOptions,
    given: Arguments | None = None,
    command: str = "",
    progress: bool = False,
    watcher: Watcher | None = None,
) -> ComparisonResult:
    given = given or Arguments(options.listed.models)
    if isinstance(given.rows, Iterable):  # each model reads them anew
        given = replace(given, pairs=list(given.rows))
    # A bad row or a faulty task file is refused once, before any model is loaded.
    options.pair_file.open(given.rows, options.prompts)
    own_task(options.prompts.task or given.task)

    from probes.comparison.entries import list_entries
    from probes.comparison.pipeline import run_comparison

    entries = list_entries(options.listed, given.model)
    with show_progress(progress) as shown:
        return run_comparison(entries, options, given, command, shown, watcher or Watcher())
