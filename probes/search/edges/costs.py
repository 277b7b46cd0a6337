"""What the steps of an edge search should cost, for its forecast and its progress.

The unit is the time that one row takes to be prepared for the edge pass, which is about two forward
passes, and to be unembedded. The factors were fitted to searches in SmolLM2-135M and Pythia-1B on a
CPU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Self, TypeVar

import numpy as np
import torch

from circuits.tasks.examples import shared_prefix
from probes.search.edges import learning
from probes.search.edges.attribution import IG_STEPS
from probes.search.edges.effects import examples_for_effects
from probes.search.edges.mask import rows_in_a_step
from probes.search.options import Method
from probes.search.trial import Trial
from probes.study.judge import EdgeJudge
from probes.study.panel import Panel

Made = TypeVar("Made")

_TYPICAL_SIZE = 200
_DESCRIBING = 600
_MOST_EXPLAINED = 400
"""Past so many edges an explanation costs no more, since it takes fewer prompts or is skipped."""


@dataclass(frozen=True)
class Costs:
    stages: dict[str, float]
    """Of the search itself, by their names in the journal."""
    testing: float
    effects: float
    afterwards: float
    """What a command does once it has its circuit: explaining and describing it."""

    @classmethod
    def of(
        cls, trial: Trial[EdgeJudge], few: Panel[EdgeJudge], method: Method | None, size: int | None
    ) -> Self:
        """`few` are the judges that propose edges. Without a `method`, there is no search.

        What an earlier run finished costs nothing.
        """
        runner, ablations = few.lead.runner, len(few.judges)
        rows_each = len(runner.examples) / len(few.lead.ablator.examples)
        one_pass, step = len(runner.examples) * ablations, rows_in_a_step(runner)
        stages: dict[str, float] = {}
        if method is not None:
            stages["attribution"] = 6 * one_pass * (IG_STEPS if method == "eap-ig" else 1)
            cuts = ("rough cut", "first cut", "second cut") if method == "learned" else ("cut",)
            stages |= dict.fromkeys(cuts, 0 if size else 10 * one_pass)
        if method == "learned":
            stages["broad mask"] = 2.5 * step * learning.BROAD_STEPS
            for number in range(len(learning.ROUNDS)):
                stages[f"focused mask {number + 1}"] = 1.7 * step * learning.FOCUSED_STEPS
            stages["pruning"] = 0 if size else 1000 * rows_each
        judged, edges = len(trial.halves.judged), size or _TYPICAL_SIZE
        removals = edges * min(judged, examples_for_effects(edges, trial.is_dear))
        finished = trial.study.journal.has
        return cls(
            {name: 0 if finished(name) else cost for name, cost in stages.items()},
            0 if finished("testing it") else rows_each * sum(trial.costs.values()),
            0 if finished("edge effects") else rows_each * 0.2 * removals,
            _DESCRIBING + _explaining_an_edge(few.lead) * min(edges, _MOST_EXPLAINED),
        )

    def share_of_search(self, stage: str) -> float:
        return self.stages[stage] / (self.searching or 1)

    @property
    def searching(self) -> float:
        return sum(self.stages.values())

    @property
    def total(self) -> float:
        return self.searching + self.testing + self.effects + self.afterwards


def _explaining_an_edge(judge: EdgeJudge) -> float:
    """The fewer layers and tokens there are, the more of a row's work one edge stands for."""
    prompts = [example.tokens for example in judge.ablator.examples]
    tokens = np.mean([*map(len, prompts)]) - shared_prefix(prompts)
    return float(np.clip(3500 / (judge.graph.sizes.layers * max(tokens, 1)), 12, 40))


def seconds_for_a_row(judge: EdgeJudge) -> float:
    runner = judge.runner.on(judge.runner.examples, judge.runner.replacement)  # with nothing kept
    baseline, preparing = _timed(lambda: runner.retrying(lambda: runner.baseline(0)))
    # A step of training unembeds only a few rows, which in a small model is much of its cost.
    few = baseline.model_normed[: rows_in_a_step(runner)]
    _, unembedding = _timed(lambda: runner.transformer.unembedding(few).log_softmax(-1))
    return preparing / len(baseline) + unembedding / len(few)


def _timed(work: Callable[[], Made]) -> tuple[Made, float]:
    started = monotonic()
    made = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return made, monotonic() - started
