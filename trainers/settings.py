"""The trainer's flags. This imports nothing heavy, so `--help` answers at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from circuits.support.typed_values import check_fields
from circuits.tasks.flags import TASK_NAMES, TrainingTaskFlags

FILES = ("curves.png", "summary.json")
"""Written when a run ends, in this order."""


@dataclass(frozen=True)
class _RunFlags:
    task: Annotated[
        str,
        tyro.conf.arg(
            help=f"{TASK_NAMES}. With this flag, --help also lists the built-in tasks' settings."
        ),
    ]
    out: Path
    """The run folder."""
    arch: str = "transformer"
    """transformer, lstm, gru, mamba or mamba2."""
    recipe: str = "quick"
    """quick, counting-paper or parity-paper."""
    seed: int = 0
    """Seeds the initial weights, the split and the batches."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one."""
    engine: Literal["fast", "plain"] = "fast"
    """plain trains through the model's own forward pass: slower, and the reference."""

    width: int | None = None
    """The residual stream's or hidden state's size."""
    layers: int | None = None
    """How many layers."""
    heads: int | None = None
    """transformer: heads in a layer."""
    positions: Literal["rope", "learned", "alibi", "none"] | None = None
    """transformer: how positions are encoded. With none, only the causal mask tells of order."""

    curriculum: int | None = None
    """counter: the steps over which the longest carry in a batch grows from 0 to all the bits."""
    loss_on: Literal["answers", "all"] | None = None
    """counter: score the successors' bits, or every next token. Unset: answers."""
    train_share: float | None = None
    """The share of the states to train on. The rest are held out."""
    train_size: int | None = None
    """The number of states to train on, in place of a share."""

    steps: int | None = None
    """How many updates."""
    epochs: int | None = None
    """Passes over the training set, in place of --steps."""
    batch_size: int | None = None
    """Sequences in an update."""
    learning_rate: float | None = None
    """AdamW's peak rate."""
    weight_decay: float | None = None
    """AdamW's decoupled decay."""
    beta2: float | None = None
    """AdamW's second-moment decay."""
    schedule: Literal["constant", "linear", "hold-then-decay"] | None = None
    """After warm-up: stay, fall to zero, or stay until half-way and then fall to zero."""
    warmup: float | None = None
    """The share of the steps over which the rate rises from zero."""

    checkpoint_every: int = 250
    """Steps between checkpoints."""
    snapshot_every: int | None = None
    """Also keep a loadable copy of the model this often, under snapshots/."""
    eval_every: int | None = None
    """Steps between evaluations. Unset: a fortieth of the run, from 20 to 250 steps."""


@dataclass(frozen=True)
class TrainSettings(TrainingTaskFlags, _RunFlags):  # In this order, --help lists the tasks' last.
    """Train a small model. The same command resumes it. Unset flags come from the recipe."""

    def __post_init__(self) -> None:
        check_fields(self)
