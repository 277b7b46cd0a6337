"""One run from its plan to its summary. Python callers, the command and a sweep all come here."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from circuits.models.lens.library import move
from circuits.support.errors import Interrupted
from circuits.support.progress import Progress, show_progress
from circuits.support.text import say
from trainers.folder import open_run
from trainers.footprint import require_room
from trainers.loop import Trainer
from trainers.plan import TrainingPlan
from trainers.summary import closing_lines, finish, opening_lines, status


@dataclass(frozen=True)
class TrainedRun:
    """What `trainers.train_model` returns."""

    model: nn.Module = field(repr=False)
    """With its final weights, in evaluation mode."""
    folder: Path
    summary: dict[str, Any] = field(repr=False)
    """The contents of `summary.json`."""
    metrics: list[dict[str, Any]] = field(repr=False)
    """The lines of `metrics.jsonl`, one for each evaluation."""


def train(
    plan: TrainingPlan,
    device: torch.device,
    model: nn.Module | None = None,
    *,
    shown: bool = False,
    on_step: Callable[[], None] = lambda: None,
) -> TrainedRun:
    """Train or resume, printing the progress if it is to be `shown`.

    Without a `model`, the plan's architecture is built from its seed.
    """
    require_room(plan, device)

    def show(*lines: str) -> None:
        if shown:
            say(*lines)

    # Notebooks that use TransformerLens often switch gradients off.
    with open_run(plan.settings.out, plan.config) as folder, torch.enable_grad():
        show(*opening_lines(plan))
        model = plan.config.architecture.build(plan.settings.seed) if model is None else model
        trainer = Trainer(plan, move(model, device).train(), folder)
        first = trainer.step
        if trainer.resumed:
            show(f"resumed from step {first}")

        def report(step: int, metrics: list[dict[str, Any]]) -> None:
            share = (step - first) / max(plan.steps - first, 1)
            progress.update(share, f"step {step}/{plan.steps}, {status(metrics[-1])}")
            on_step()

        try:
            with show_progress() if shown else nullcontext(Progress()) as progress:
                progress.step("training")
                trainer.run(report)
        except KeyboardInterrupt:
            raise Interrupted(f"interrupted at step {trainer.step}") from None
        finally:
            model.eval().zero_grad()
        summary = finish(plan, trainer.metrics)
    show(*closing_lines(plan, summary))
    return TrainedRun(model, plan.settings.out, summary, trainer.metrics)
