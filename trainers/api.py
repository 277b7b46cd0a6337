"""Training from Python. Public as `trainers.train_model`."""

from __future__ import annotations

import os
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from circuits import InputError, TextTask
from circuits.support.errors import unknown_name
from circuits.support.files import require_writable
from trainers.settings import FILES, TrainSettings

if TYPE_CHECKING:
    from torch import nn

    from trainers.run import TrainedRun


def train_model(
    task: str | TextTask,
    *,
    out: str | os.PathLike[str],
    model: nn.Module | None = None,
    progress: bool = False,
    **options: Any,
) -> TrainedRun:
    """Train a small model into the run folder `out`, or resume the run that is there.

    `task` is a built-in task's name, or a `circuits.TextTask` that has `symbols`, as an instance or
    as `"FILE.py:Class"`. `options` are the flags of `trainers.train`, such as `arch="lstm"` or
    `steps=500`. `model` is a `HookedTransformer` with no tokenizer, to train in place instead of a
    new one. `progress` prints what the command does.

    The result has the trained `model`, its `folder`, its `summary` and its `metrics`. Raises
    `circuits.InputError` for bad input, before anything is written.
    """
    known = {field.name for field in fields(TrainSettings)}
    for name in sorted(set(options) - known):
        raise unknown_name("option", name, known, hint="They are the flags of trainers.train.")
    if not isinstance(task, str | TextTask):
        raise InputError("task must be a task's name, or an instance of a circuits.TextTask")
    own_task = task if isinstance(task, TextTask) else None
    named: dict[str, Any] = {"task": task.name if isinstance(task, TextTask) else task, "out": out}
    settings = TrainSettings(**named | options)
    return train_with(settings, own_task=own_task, model=model, progress=progress)


def train_with(
    settings: TrainSettings,
    command: str = "",
    *,
    own_task: TextTask | None = None,
    model: nn.Module | None = None,
    progress: bool = False,
) -> TrainedRun:
    """`train_model`, for flags that are already parsed. `command` is recorded with the run."""
    require_writable(settings.out, FILES)
    # The libraries take seconds to import, which `--help` should not pay.
    from circuits.support.devices import pick_device
    from trainers.own_model import architecture_of, starting_from
    from trainers.plan import make_plan
    from trainers.run import train

    device = pick_device(settings.device)
    if model is None:
        plan = make_plan(settings, command, own_task)
    else:
        plan = starting_from(make_plan(settings, command, own_task, architecture_of(model)), model)
        device = next(model.parameters()).device if settings.device == "auto" else device
    return train(plan, device, model, shown=progress)
