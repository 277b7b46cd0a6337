"""One measurement over several models, of which only one is in memory at a time."""

import gc
import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from circuits.models.loading.by_name import load_subject
from circuits.models.loading.subject import Subject
from circuits.models.loading.trainer_runs import checkpoints
from circuits.runs import folder as runs
from circuits.support.errors import Failure, InputError

MOST_SNAPSHOTS = 24

Result = TypeVar("Result")


@dataclass(frozen=True)
class Entry:
    """A model that has not been loaded yet."""

    label: str
    model: Any
    """A value of `--model`, or a model that the user has in memory."""
    revision: str | None = None
    step: int | None = None
    """How far training had got."""
    origin: str | None = None
    """The run folder or Hub repository, if the model is one state of it among others."""


Opener = Callable[[Entry], AbstractContextManager[Subject]]


def measure_each(
    entries: Iterable[Entry],
    open_model: Opener,
    measure: Callable[[Entry, Subject], Result],
    on_error: Callable[[Entry, str], Result] | None = None,
) -> Iterator[tuple[Entry, Result]]:
    """Each model's result, as soon as there is one. A result must not refer to its model.

    With `on_error`, what that gives stands in for the result of a model that is refused or runs
    out of memory, and the others are still measured.
    """

    def one(entry: Entry) -> Result:
        try:
            with open_model(entry) as subject:
                return measure(entry, subject)
        except (InputError, Failure) as error:
            if on_error is None:
                raise
            return on_error(entry, str(error))

    for entry in entries:
        result = one(entry)
        gc.collect()  # a model with hooks refers to itself, so it would outlive its last use
        yield entry, result


def on_device(device: str) -> Opener:
    """Loads each entry by its name."""
    return lambda entry: nullcontext(
        load_subject(entry.model, revision=entry.revision, device=device)
    )


def snapshots(run: Path) -> list[Entry]:
    """A run's snapshots or checkpoints in order, evenly thinned, with the first and the last."""
    found = runs.by_step(run.glob("snapshots/step-*"))
    whole = [(step, path) for step, path in found.items() if (path / runs.CONFIG).is_file()]
    whole = whole or list(checkpoints(run).items())
    picks = np.linspace(0, len(whole) - 1, min(len(whole), MOST_SNAPSHOTS)).round().astype(int)
    return [
        Entry(path.name, str(path), step=step, origin=str(run))
        for step, path in (whole[i] for i in picks)
    ]


def weights_digest(model: nn.Module) -> str:
    """The same for two models only if every parameter is, bit for bit."""
    return _digest(model.parameters())


def checkpoint_digest(model: nn.Module) -> str:
    """Tells models apart by their weights, in whatever precision they were loaded.

    It has two parts: of the weights' signs, and of their values in bfloat16. Float16 has rounded
    those values another way, so it gives the first part alone.
    """
    signs = _digest(weight.signbit() for weight in model.parameters())[:16]
    if any(weight.dtype == torch.float16 for weight in model.parameters()):
        return signs
    return signs + _digest(weight.to(torch.bfloat16) for weight in model.parameters())[:16]


def _digest(weights: Iterable[torch.Tensor]) -> str:
    found = hashlib.sha256()
    for weight in weights:
        found.update(weight.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return found.hexdigest()
