"""Training and verification, against the `HookedTransformer`'s own forward pass."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from circuits.models.lens.library import move
from circuits.models.small.forward import evaluate
from circuits.tasks.rows import counter_rows
from probes.verification.options import VerifyOptions
from probes.verification.run import run_verification
from tests.benchmarks.measuring import compare, figures, profile, timed
from trainers.loop import accumulate_gradients
from trainers.plan import make_plan
from trainers.settings import TrainSettings


def counter_step(bench):
    yield "10 steps of batch 512"
    yield from training(bench, 10, 41, task="counter", recipe="counting-paper")


def parity_epoch(bench):
    yield "the first 12 of an epoch's 117 batches"
    yield from training(bench, 12, 256, task="parity", recipe="parity-paper")


def training(bench, steps, padded_to, **flags):
    """Both sides start from the same weights, and must give the same loss at every step."""
    plan = make_plan(TrainSettings(out=Path(), **flags))
    tensor = partial(torch.tensor, device=bench.device)

    def train(backward):
        model, losses = move(plan.config.architecture.build(), bench.device), []
        optimiser = torch.optim.AdamW(model.parameters(), fused=True)
        for step in range(steps):
            optimiser.zero_grad()
            losses.append(backward(model, plan.data.batch(step, plan.recipe.batch_size)))
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
        return losses

    def plain(model, rows):
        tokens = tensor(np.pad(rows.tokens, ((0, 0), (0, padded_to - rows.tokens.shape[1]))))
        logits = model(tokens).take_along_dim(tensor(rows.queries)[..., None], 1)
        loss = torch.nn.functional.cross_entropy(logits.mT, tensor(rows.answers))
        loss.backward()
        return loss.item()

    peers = {"HookedTransformer": lambda: train(plain)}
    return compare(bench.device, lambda: train(accumulate_gradients), peers, 1e-3)


def mamba_step(bench):
    plan = make_plan(TrainSettings("counter", Path(), arch="mamba"))
    model, rows = plan.config.architecture.build().to(bench.device), plan.data.batch(0, 64)

    def step(parallel):
        for layer in model.backbone.layers:
            layer.mixer.use_mambapy = parallel
        return accumulate_gradients(model, rows)

    yield "one step of Mamba-64 at batch 64"
    yield from compare(
        bench.device, lambda: step(True), {"the sequential scan": lambda: step(False)}, 1e-4, 3
    )


@torch.no_grad()
def verification(bench):
    subject = bench.load("counter")
    model, task = subject.model, subject.pose()
    starts = np.arange(0, 2**20, 2**17, dtype=np.uint64)
    states = (starts[:, None] + 2 * np.arange(4096, dtype=np.uint64)).ravel()
    rows = counter_rows(task, states)

    def plain(size):
        batches = torch.tensor(rows.tokens[:, :-1], device=bench.device).split(size)
        return torch.cat([model(batch)[:, task.bits :] for batch in batches])

    peers = {f"HookedTransformer at batch {size}": partial(plain, size) for size in (128, 2048)}
    yield f"{len(rows):,} states, in runs of 4,096 as the command takes them"
    yield from compare(bench.device, lambda: evaluate(model, rows), peers, 0.01)
    yield f"our time goes to {profile(lambda: evaluate(model, rows[:4096]))}"


def all_states(bench):
    subject = bench.load("counter")
    whole = timed(lambda: run_verification(subject, subject.pose(), VerifyOptions("counter")))
    found = whole.result
    yield f"all {found.states:,} states: {figures(whole)}, {found.wrong} wrong"
