"""How long will a sweep take? Small models are timed, and large ones scaled up from them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from time import perf_counter

import torch

from circuits.models.small.architecture import Architecture
from trainers.loop import accumulate_gradients
from trainers.plan import make_plan, parameters_of
from trainers.sweeps.jobs import Job

_TIMED_WIDTH, _TIMED_ROWS, _TIMED_TOKENS = 128, 64, 16_384
_TIMED_MAMBA_TOKENS = 640
"""Its scan keeps a state for every token, which takes far more memory."""
_TIMED_LAYERS = {"transformer": 4}
"""A transformer's first and last layers cost less than the rest. Otherwise one layer is timed."""
_EVALUATION = 1.15
"""A rough allowance for evaluations and checkpoints."""


def estimate(jobs: Sequence[Job]) -> dict[str, float]:
    """The seconds that are left of each run, on one core of this machine."""
    per_row: dict[str, float] = {}  # and per parameter
    seconds, threads = {}, torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for job in jobs:
            shape, batch = job.config.architecture, job.config.training["batch_size"]
            small = _small_version(shape)
            key = repr((small, job.config.task, job.config.task_settings))
            if key not in per_row:
                per_row[key] = _time_a_row(job, small) / parameters_of(small)
            rows = (job.steps - job.step()) * batch
            seconds[job.name] = _EVALUATION * per_row[key] * job.parameters * rows
    finally:
        torch.set_num_threads(threads)
    return seconds


def _small_version(shape: Architecture) -> Architecture:
    small = replace(shape, layers=min(shape.layers, _TIMED_LAYERS.get(shape.kind, 1)))
    if shape.width <= _TIMED_WIDTH:
        return small
    heads = shape.heads if _TIMED_WIDTH % (2 * (shape.heads or 1)) == 0 else 4
    return replace(small, width=_TIMED_WIDTH, heads=heads)


def _time_a_row(job: Job, shape: Architecture) -> float:
    data, model, times = make_plan(job.cell.settings).data, shape.build(), []
    tokens = _TIMED_MAMBA_TOKENS if shape.kind.startswith("mamba") else _TIMED_TOKENS
    count = max(1, min(_TIMED_ROWS, tokens // data.longest))
    # Only Mamba's rows can be too long, and its time grows in proportion to their length.
    length = min(tokens, data.longest)
    for step in range(2):  # the first also warms up
        started, rows = perf_counter(), data.batch(step, count)
        accumulate_gradients(model, replace(rows, queries=rows.queries.clip(max=length - 1)))
        times.append((perf_counter() - started) / len(rows))
    return min(times) * data.longest / length


def describe(seconds: Mapping[str, float], workers: int) -> str:
    total = sum(seconds.values())
    wall = max([total / workers, *seconds.values()])
    return (
        f"estimated cost: {duration(total)} on one of this machine's cores, "
        f"so about {duration(wall)} with {workers} such worker{'s' * (workers > 1)}"
    )


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.{int(seconds < 10 * size)}f} {unit}"
    return f"{seconds:.0f} seconds"


class Tracker:
    """The share of the estimated cost that has been spent, as the run folders show it."""

    def __init__(self, jobs: Sequence[Job], seconds: Mapping[str, float]) -> None:
        self._open = [(job, job.step()) for job in jobs]
        self._seconds, self._total = seconds, sum(seconds.values()) or 1

    def share(self, failed: Collection[str]) -> float:
        self._open = [
            (j, at) for j, at in self._open if j.name not in failed and j.step() < j.steps
        ]
        left = (
            self._seconds[j.name] * (j.steps - j.step()) / (j.steps - at) for j, at in self._open
        )
        return 1 - sum(left) / self._total
