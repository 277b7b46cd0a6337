"""Exact scores of edge circuits: the metric, the KL divergence from the model, and top-1 tokens."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.tasks.examples import Example
from probes.core.edge_graph import EdgeIds
from probes.core.metrics import LOGIT_DIFFERENCE, Metric
from probes.engine import Engine, Replacement, Scores
from probes.engine.base import to_numpy
from probes.engine.batches import Batch, target_offsets
from probes.engine.branches import Branches
from probes.engine.edges.baseline import Baseline
from probes.engine.edges.forward import Run
from probes.engine.edges.runner import EdgeRunner, divergence
from probes.engine.edges.twin import PlainTwin
from probes.engine.readout import Readout

Normed = Float[Tensor, "row target d_model"]


class EdgeScores(NamedTuple):
    metric: Float[np.ndarray, "circuit example"]
    right: Bool[np.ndarray, "circuit example"]
    kl: Float[np.ndarray, "circuit example"]
    """KL(model || circuit) in nats, as a mean over the example's scored positions."""
    agrees: Bool[np.ndarray, "circuit example"]
    """Whether the circuit's top-1 token is the model's at every scored position."""
    furthest: Int[np.ndarray, "circuit example 3"]
    """The scored position with the largest KL, and the model's and the circuit's top-1 there."""


class EdgeScorer:
    """For an answer of several tokens, KL and agreement are those of its first token.

    Under the plain engine, circuits are scored by the plain twin.
    """

    def __init__(
        self,
        engine: Engine,
        examples: Sequence[Example],
        replacement: Replacement,
        metric: Metric = LOGIT_DIFFERENCE,
    ) -> None:
        self._metric, self._branches = metric, Branches(examples, metric)
        self.owners = np.array(self._branches.owners)
        """The example that each of the runner's rows comes from."""
        rows, owners = self._branches.rows, self._branches.owners
        self.runner = EdgeRunner(engine, rows, replacement.for_rows(owners))
        self._offsets = offsets = target_offsets(rows)
        first_rows = np.unique(owners, return_index=True)[1]
        self._compared = [
            slice(offsets[row], offsets[row] + 1 if example.choices else offsets[row + 1])
            for example, row in zip(examples, first_rows, strict=True)
        ]
        """For each example, the targets of the rows at which it is compared with the model."""

    def score(self, circuits: Sequence[EdgeIds]) -> EdgeScores:
        runner = self.runner
        if runner.engine.name == "plain":
            return self._read(len(circuits), lambda baseline: self._by_twin(baseline, circuits))
        plans = [runner.plan(edges) for edges in circuits]
        return self._read(
            len(plans), lambda baseline: (runner.run(baseline, plan).normed for plan in plans)
        )

    def score_removals(self, edges: EdgeIds, removed: EdgeIds | None = None) -> EdgeScores:
        """The whole circuit, and then it without each of its edges, or of `removed`, in turn."""
        runner, removed = self.runner, edges if removed is None else removed
        if runner.engine.name == "plain":
            return self.score([edges, *(edges[edges != edge] for edge in removed)])
        plans = [runner.plan_without(edges, edge) for edge in removed]

        def outputs(baseline: Baseline) -> Iterable[Normed]:
            whole = runner.run(baseline, runner.plan(edges))
            yield whole.normed
            yield from (runner.run(baseline, plan, earlier=whole).normed for plan in plans)

        return self._read(len(plans) + 1, outputs)

    def linearised_metric(self) -> Callable[[Baseline, Run], Float[Tensor, "row"]]:
        """A number for each row, whose gradients at the intact model are those of the metric.

        An example's answers may be in several rows, so the metric itself is not one row's.
        """
        terms = torch.zeros(int(self._offsets[-1]), dtype=torch.float64)
        with torch.no_grad():
            for baseline in self.runner.baselines():
                readout, slots = self._readout(baseline)
                terms[slots] = readout.terms(baseline.model_normed[:, None])[:, 0].cpu().double()
        with torch.enable_grad():
            (slopes,) = torch.autograd.grad(
                self._branches.values(terms.requires_grad_()).sum(), terms
            )

        def objective(baseline: Baseline, run: Run) -> Float[Tensor, "row"]:
            readout, slots = self._readout(baseline)
            found = readout.terms(run.normed[:, None])[:, 0]
            return baseline.mean_over_targets(
                found * slopes[slots].to(found.dtype).to(found.device)
            )

        return objective

    def _readout(self, baseline: Baseline) -> tuple[Readout, Int[np.ndarray, "row target"]]:
        """Also where each target is among the targets of all the rows."""
        runner, rows = self.runner, baseline.examples.tolist()
        batch = Batch.of([runner.examples[row] for row in rows], 1, runner.engine.device)
        slots, intact = batch.as_rows(rows, self._offsets).slots, baseline.model_normed[:, None]
        return Readout(runner.transformer.unembedding, batch, self._metric, intact), slots

    def _read(self, count: int, outputs: Callable[[Baseline], Iterable[Normed]]) -> EdgeScores:
        return self.runner.retrying(lambda: self._read_once(count, outputs))

    @torch.no_grad()
    def _read_once(self, count: int, outputs: Callable[[Baseline], Iterable[Normed]]) -> EdgeScores:
        runner, rows = self.runner, self.runner.examples
        scores, done = Scores.empty(rows, count), 0
        kl, favourites = np.zeros_like(scores.by_target), np.zeros(scores.offsets[-1], int)
        for baseline in runner.baselines():
            readout, slots = self._readout(baseline)
            favourites[slots] = to_numpy(baseline.model_log_probs.argmax(-1))
            for circuit, normed in enumerate(outputs(baseline)):
                log_probs = runner.transformer.unembedding(normed).log_softmax(-1)
                scores.by_target[circuit, slots] = to_numpy(readout.terms(normed[:, None])[:, 0])
                scores.predicted[circuit, slots] = to_numpy(log_probs.argmax(-1))
                kl[circuit, slots] = to_numpy(divergence(baseline, log_probs).clamp(0))
                done += len(baseline)
                runner.engine.on_progress(done / (count * len(rows)))
        targets = [target for row in rows for target in row.targets]
        for slot, target in enumerate(targets):
            answers = [target.answer, *target.also_right]
            scores.hit[:, slot] = np.isin(scores.predicted[:, slot], answers)
        worst = np.stack([part.start + kl[:, part].argmax(1) for part in self._compared], 1)
        queries = np.array([target.query for target in targets])
        theirs = np.take_along_axis(scores.predicted, worst, 1)
        same, combined = scores.predicted == favourites, self._branches.combine(scores)
        return EdgeScores(
            metric=combined.metric,
            right=combined.right,
            kl=np.stack([kl[:, part].mean(1) for part in self._compared], 1),
            agrees=np.stack([same[:, part].all(1) for part in self._compared], 1),
            furthest=np.stack([queries[worst], favourites[worst], theirs], -1),
        )

    def _by_twin(self, baseline: Baseline, circuits: Sequence[EdgeIds]) -> Iterable[Normed]:
        runner = self.runner
        twins = [
            PlainTwin(runner.engine, runner.examples[row], runner.replacement.for_rows([row]))
            for row in baseline.examples.tolist()
        ]
        queries = baseline.positions.gather(1, baseline.queries)
        for edges in circuits:
            strengths = baseline.final.new_zeros(len(runner.graph))
            strengths[edges] = 1
            yield torch.stack(
                [twin.normed(strengths)[at] for twin, at in zip(twins, queries, strict=True)]
            )
