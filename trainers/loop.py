"""The one training loop, for every task and architecture."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from circuits.models.small.forward import logit_groups
from circuits.support.errors import Failure
from circuits.support.files import held_signals
from circuits.tasks.rows import UNSCORED, Rows
from trainers.evaluation import loss_of, measure
from trainers.folder import Metrics, RunFolder
from trainers.plan import TrainingPlan

_UNDECAYED = (".A_log", ".D", ".dt_bias")
"""Mamba's state dynamics, which its authors exempt from weight decay."""


class Trainer:
    def __init__(self, plan: TrainingPlan, model: nn.Module, folder: RunFolder) -> None:
        self.plan, self.model, self.folder = plan, model, folder
        self.optimiser = _optimiser(plan, model)
        restored = folder.restore(model, self.optimiser)
        self.resumed = restored is not None
        self.step, self.metrics = restored or (0, [])
        self._saved = self.step if self.resumed else None

    def run(self, on_step: Callable[[int, Metrics], None] = lambda step, metrics: None) -> None:
        """Train to the end. Ctrl-C and SIGTERM take effect after a last checkpoint."""
        plan = self.plan
        with held_signals() as interrupted:
            while True:
                # Weights are saved only once they have given a finite loss and gradient.
                self._backward()
                stopping = self.step == plan.steps or bool(interrupted)
                self._record(stopping)
                on_step(self.step, self.metrics)
                if stopping:
                    return
                for group in self.optimiser.param_groups:
                    group["lr"] = plan.recipe.rate(self.step, plan.steps)
                self.optimiser.step()
                self.step += 1

    def _backward(self) -> None:
        rows = self.plan.data.batch(self.step, self.plan.recipe.batch_size)
        self.optimiser.zero_grad()
        loss = accumulate_gradients(self.model, rows, self.plan.settings.engine == "plain")
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), self.plan.recipe.clip)
        self._require_finite(loss, norm.item())

    def _record(self, stopping: bool) -> None:
        step, settings = self.step, self.plan.settings
        if step == self._saved:
            return
        if step % self.plan.eval_every == 0 or step == self.plan.steps:
            row = measure(self.model, self.plan.data, step, settings.engine == "plain")
            self._require_finite(row["weight_norm"], row["loss"], (row["held_out"] or row)["loss"])
            self.metrics.append(row)
            self.folder.log(self.metrics)
        if settings.snapshot_every and step % settings.snapshot_every == 0:
            self.folder.snapshot(step, self.model)
        if stopping or step % settings.checkpoint_every == 0:
            self.folder.checkpoint(step, self.model, self.optimiser, self.metrics)
            self._saved = step

    def _require_finite(self, *values: float) -> None:
        if not all(map(math.isfinite, values)):
            kept = "nothing was saved" if self._saved is None else f"step {self._saved} is saved"
            raise Failure(
                f"the loss or its gradient became NaN or infinite at step {self.step} ({kept}); "
                "try a lower --learning-rate in a new folder"
            )


def accumulate_gradients(model: nn.Module, rows: Rows, plain: bool = False) -> float:
    """Add the gradient of the batch's mean loss, a group of rows at a time. Returns that loss."""
    scored, total = (rows.answers != UNSCORED).sum(1), 0.0
    for group, logits in logit_groups(model, rows, plain):
        loss = loss_of(logits, rows.answers[group]) * (scored[group].sum() / scored.sum())
        loss.backward()
        total += loss.item()
    return total


def _optimiser(plan: TrainingPlan, model: nn.Module) -> torch.optim.AdamW:
    groups: list[dict[str, Any]] = [{"params": []}, {"params": [], "weight_decay": 0.0}]
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            groups[name.endswith(_UNDECAYED)]["params"].append(weight)
    betas = (0.9, plan.recipe.beta2)
    return torch.optim.AdamW(groups, betas=betas, weight_decay=plan.recipe.weight_decay, fused=True)
