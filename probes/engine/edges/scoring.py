"""Exact scores of edge circuits."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.tasks.examples import Example
from probes.engine import Engine, Replacement
from probes.engine.batches import Batch, target_offsets
from probes.engine.branches import Branches
from probes.engine.edges.baseline import Baseline
from probes.engine.edges.forward import Run
from probes.engine.edges.neurons import edits_keeping
from probes.engine.edges.runner import EdgeRunner, Normed
from probes.engine.edges.twin import PlainTwin
from probes.engine.metrics import LOGIT_DIFFERENCE, Metric
from probes.engine.readout import Readout
from probes.engine.score_sheet import ScoreSheet
from probes.engine.scores import CircuitScores
from probes.graph.edge_graph import WHOLE, EdgeIds, Layout
from probes.graph.sites import Component


class EdgeScorer:
    """Under the plain engine, circuits are scored by the plain twin."""

    def __init__(
        self,
        engine: Engine,
        examples: Sequence[Example],
        replacement: Replacement,
        metric: Metric = LOGIT_DIFFERENCE,
        layout: Layout = WHOLE,
    ) -> None:
        self._metric, self._branches = metric, Branches(examples, metric)
        self.owners = np.array(self._branches.owners)
        """The example that each of the runner's rows comes from."""
        rows, owners = self._branches.rows, self._branches.owners
        self.runner = EdgeRunner(engine, rows, replacement.for_rows(owners), layout)
        self._examples, self._offsets = examples, target_offsets(rows)

    def score(
        self, circuits: Sequence[EdgeIds], neurons: Collection[Component] = ()
    ) -> CircuitScores:
        """In each of them, an MLP with some of `neurons` keeps no others."""
        runner = self.runner
        if runner.engine.name == "plain":
            return self._read(len(circuits), partial(self._by_twin, circuits, neurons))
        plans = [runner.plan(edges) for edges in circuits]

        def outputs(baseline: Baseline) -> Iterable[Normed]:
            edits = edits_keeping(neurons, runner, baseline)
            return (runner.run(baseline, plan, edits=edits).normed for plan in plans)

        return self._read(len(plans), outputs)

    def score_removals(
        self, edges: EdgeIds, removed: EdgeIds | None = None, neurons: Collection[Component] = ()
    ) -> CircuitScores:
        """The whole circuit, and then it without each of its edges, or of `removed`, in turn."""
        runner, removed = self.runner, edges if removed is None else removed
        if runner.engine.name == "plain":
            return self.score([edges, *(edges[edges != edge] for edge in removed)], neurons)
        plans = [runner.plan_without(edges, edge) for edge in removed]

        def outputs(baseline: Baseline) -> Iterable[Normed]:
            run = partial(runner.run, baseline, edits=edits_keeping(neurons, runner, baseline))
            whole = run(runner.plan(edges))
            yield whole.normed
            yield from (run(plan, earlier=whole).normed for plan in plans)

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
        examples, width = [runner.examples[row] for row in rows], baseline.queries.shape[1]
        batch = Batch.of(examples, 1, runner.engine.device, width)
        slots, intact = batch.as_rows(rows, self._offsets).slots, baseline.model_normed[:, None]
        return Readout(runner.transformer.unembedding, batch, self._metric, intact), slots

    def _read(self, count: int, outputs: Callable[[Baseline], Iterable[Normed]]) -> CircuitScores:
        return self.runner.retrying(lambda: self._read_once(count, outputs))

    @torch.no_grad()
    def _read_once(
        self, count: int, outputs: Callable[[Baseline], Iterable[Normed]]
    ) -> CircuitScores:
        runner, sheet, done = self.runner, ScoreSheet(self._examples, self._branches, count), 0
        for baseline in runner.baselines():
            (readout, slots), model = self._readout(baseline), baseline.model_log_probs
            sheet.note_model(slots, model)
            for circuit, (normed, own) in enumerate(runner.with_log_probs(outputs(baseline))):
                sheet.note(circuit, slots, readout.terms(normed[:, None])[:, 0], model, own)
                done += len(baseline)
                runner.engine.on_progress(done / (count * len(runner.examples)))
        return sheet.totals()

    def _by_twin(
        self, circuits: Sequence[EdgeIds], neurons: Collection[Component], baseline: Baseline
    ) -> Iterable[Normed]:
        runner = self.runner
        twins = [
            PlainTwin(
                runner.engine,
                runner.examples[row],
                runner.replacement.for_rows([row]),
                runner.graph,
                neurons,
            )
            for row in baseline.examples.tolist()
        ]
        queries = baseline.positions.gather(1, baseline.queries)
        for edges in circuits:
            strengths = baseline.final.new_zeros(len(runner.graph))
            strengths[edges] = 1
            yield torch.stack(
                [twin.normed(strengths)[at] for twin, at in zip(twins, queries, strict=True)]
            )
