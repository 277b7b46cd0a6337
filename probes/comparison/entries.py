"""From `--models` to a list of models with short labels. None is loaded here."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from circuits.models.loading.trainer_runs import checkpoints, holds_a_model, step_of
from circuits.support.errors import InputError
from probes.comparison.options import ModelList
from probes.study import series
from probes.study.series import Entry

_STEP = re.compile(r"step-?(\d{1,15})")
"""With more in its name, such as seed1-step100, a branch may be of another run than the next."""


def list_entries(listed: ModelList, models: Sequence[Any] | Mapping[Any, Any]) -> list[Entry]:
    """`models` are names or models in memory. A mapping's keys are the user's labels for them."""
    labels = [str(label) for label in models] if isinstance(models, Mapping) else []
    given = models.values() if isinstance(models, Mapping) else models
    alone = len(models) == 1
    groups = [list(_expand(model, number, listed, alone)) for number, model in enumerate(given, 1)]
    if sum(map(len, groups)) < 2:
        raise InputError("give at least two --models, or one with --snapshots or two --revisions")
    short = _shortest_names([_base(entry) for group in groups for entry in group])
    entries = [
        replace(entry, label=_label(entry, labels[i] if labels else None, len(group), short))
        for i, group in enumerate(groups)
        for entry in group
    ]
    if one_training_run(entries):  # a shell puts step-1000 before step-200
        entries.sort(key=lambda entry: entry.step or 0)
    return _numbered_if_repeated(entries)


def one_training_run(entries: Sequence[Entry]) -> bool:
    """Whether these are steps of one run, in which a head stays the same head."""
    return len({entry.origin for entry in entries}) == 1 and all(
        entry.step is not None for entry in entries
    )


def name_of(entry: Entry) -> str:
    """What `--models` would take for it. A model in memory has only its label."""
    if not isinstance(entry.model, str):
        return entry.label
    return f"{entry.model}@{entry.revision}" if entry.revision else entry.model


def _expand(model: Any, number: int, listed: ModelList, alone: bool) -> Iterator[Entry]:
    """Each label is for now only what tells an entry from others of its origin.

    A Trainer's folder stands for its checkpoints, unless it also holds a model and is not `alone`.
    """
    if not isinstance(model, str | os.PathLike):
        if listed.snapshots or listed.revisions:
            raise InputError("snapshots and revisions apply only to models given by name")
        yield Entry(f"model {number}", model)
        return
    name = os.fspath(model)
    path = Path(name).expanduser()
    of_trainer = (alone or not holds_a_model(path)) and checkpoints(path)
    if listed.snapshots or of_trainer or (path.name == "snapshots" and path.is_dir()):
        if listed.revisions:
            raise InputError(f"--revisions applies to a model on the Hub, not to {name}")
        if not (found := series.snapshots(path.parent if path.name == "snapshots" else path)):
            raise InputError(f"{name} has no snapshots; trainers.train --snapshot-every keeps them")
        yield from found
    elif "@" in name and not os.path.lexists(path):
        repository, _, revision = name.rpartition("@")
        if listed.revisions or not revision:
            raise InputError(f"{name}: give one revision after the @, or else use --revisions")
        yield _revision(repository, revision)
    elif listed.revisions:
        yield from (_revision(name, revision) for revision in listed.revisions)
    elif path.parent.name == "snapshots" and (step := _step_in(path.name)) is not None:
        yield Entry(path.name, name, step=step, origin=str(path.parent.parent))
    elif (step := step_of(path)) is not None and path.is_dir():
        yield Entry(path.name, name, step=step, origin=str(path.parent))
    else:
        yield Entry("", name)


def _revision(repository: str, revision: str) -> Entry:
    return Entry(revision, repository, revision, _step_in(revision), repository)


def _step_in(name: str) -> int | None:
    match = _STEP.fullmatch(name)
    return int(match[1]) if match else None


def _base(entry: Entry) -> str:
    return entry.origin or (entry.model if isinstance(entry.model, str) else entry.label)


def _shortest_names(names: Sequence[str]) -> dict[str, str]:
    """For each name, the fewest last parts of its path that no other name ends in."""
    parts = {name: Path(name).parts or (name,) for name in names}

    def shortest(own: tuple[str, ...]) -> str:
        others = set(parts.values()) - {own}
        unique = (n for n in range(1, len(own)) if all(x[-n:] != own[-n:] for x in others))
        return str(Path(*own[-next(unique, len(own)) :]))

    return {name: shortest(own) for name, own in parts.items()}


def _label(entry: Entry, own: str | None, siblings: int, short: Mapping[str, str]) -> str:
    if own is not None:
        return f"{own}@{entry.label}" if siblings > 1 else own
    if entry.origin is None:
        return short[_base(entry)]
    return entry.label if len(short) == 1 else f"{short[entry.origin]}@{entry.label}"


def _numbered_if_repeated(entries: Sequence[Entry]) -> list[Entry]:
    taken, found = Counter[str](), []
    for entry in entries:
        label = entry.label
        while taken[label]:
            taken[entry.label] += 1
            label = f"{entry.label} ({taken[entry.label]})"
        taken[label] += 1
        found.append(replace(entry, label=label))
    return found
