"""A circuit on some prompts, under means: read at its points, and run with them edited."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from probes.engine.base import to_numpy
from probes.engine.edges import Baseline, EdgeRunner, Plan, Run, divergence
from probes.engine.edges.baseline import at_positions
from probes.engine.edges.forward import run_plan
from probes.engine.edges.neurons import edits_keeping
from probes.engine.edges.points import Point, Values
from probes.engine.score_sheet import LogProbs, kl_divergence
from probes.graph.edge_graph import EdgeIds
from probes.graph.sites import Component

Recording = Float[Tensor, "example token feature"]
"""A point's values. Each prompt's last token at the place comes first, and zeros fill it up, so
that prompts line up by place. A pattern's keys are positions in the prompt."""
Edit = Callable[[Baseline, Values], Values]
Change = Mapping[Point, Edit]
Result = TypeVar("Result")


class Stage:
    def __init__(self, runner: EdgeRunner, edges: EdgeIds, neurons: Sequence[Component]) -> None:
        """An MLP of which some `neurons` are listed keeps only those."""
        self.runner, self.edges, self.plan = runner, edges, runner.plan(edges)
        self.examples, self._neurons = runner.examples, neurons

    def each_batch(self, work: Callable[[Baseline], Result]) -> list[Result]:
        found = self.runner.retrying(lambda: [*map(work, self.runner.baselines())])
        self.runner.engine.on_progress(1)  # one of several passes, from which the pace is learnt
        return found

    def by_example(self, work: Callable[[Baseline], Tensor]) -> Float[Tensor, "example ..."]:
        """What `work` gives for each row of each batch, in the examples' order."""
        rows, found = zip(*self.each_batch(lambda x: (x.examples, work(x))), strict=True)
        return torch.cat(found)[torch.cat(rows).argsort()]

    def run(
        self,
        baseline: Baseline,
        change: Change | None = None,
        plan: Plan | None = None,
        earlier: Run | None = None,
    ) -> Run:
        """With gradients on, they reach whatever the change puts in."""
        edits = dict(edits_keeping(self._neurons, self.runner, baseline))
        for point, edit in (change or {}).items():
            edits[point] = partial(_in_turn, edits.get(point), partial(edit, baseline))
        return run_plan(self.runner.transformer, baseline, plan or self.plan, None, earlier, edits)

    def record(
        self, points: Iterable[Point], change: Change | None = None, keep: Change | None = None
    ) -> dict[Point, Recording]:
        """As they are after `change`. `keep` cuts a point's values down to what is wanted."""
        change, keep = change or {}, keep or {}
        pieces: dict[Point, dict[int, Tensor]] = {point: {} for point in points}

        def noting(point: Point, baseline: Baseline, values: Values) -> Values:
            values = change[point](baseline, values) if point in change else values
            kept = keep[point](baseline, values) if point in keep else values
            lined_up = _reversed(self._by_position(point, baseline, kept), point, baseline)
            pieces[point].update(zip(baseline.examples.tolist(), lined_up, strict=True))
            return values

        noted: Change = {**change, **{point: partial(noting, point) for point in pieces}}
        self.each_batch(lambda baseline: self.run(baseline, noted).normed)
        return {point: self._stacked(rows) for point, rows in pieces.items() if rows}

    def divergences(self, changes: Sequence[Change]) -> Float[np.ndarray, "change example"]:
        """The KL divergence that each change alone puts between the circuit and itself."""
        runner, plans = self.runner, [*map(self.plan_after, changes)]

        def of_batch(baseline: Baseline) -> Float[Tensor, "row change"]:
            whole = self.run(baseline)
            own = runner.log_probs(whole)
            outputs = (
                self.run(baseline, change, plan, whole).normed
                for plan, change in zip(plans, changes, strict=True)
            )
            return torch.cat([kl_divergence(own, x) for _, x in runner.with_log_probs(outputs)], 1)

        if not changes:
            return np.zeros((0, len(self.examples)))
        return to_numpy(self.by_example(of_batch).T.clamp(0))

    def from_model(
        self, change: Change | None = None, edges: EdgeIds | None = None
    ) -> Float[np.ndarray, "example"]:
        """The KL divergence of the changed circuit, or of other `edges`, from the model."""
        plan = self.plan if edges is None else self.runner.plan(edges)

        def of_batch(baseline: Baseline) -> Float[Tensor, "row"]:
            run = self.run(baseline, change, plan)
            return divergence(baseline, self.runner.log_probs(run))[:, 0]

        return to_numpy(self.by_example(of_batch).clamp(0))

    def log_probs_without(self, baseline: Baseline, whole: Run, edge: int) -> LogProbs:
        plan = self.runner.plan_without(self.edges, edge)
        return self.runner.log_probs(self.run(baseline, None, plan, whole))

    def plan_after(self, change: Change) -> Plan:
        """For just what the change can reach."""
        graph, reached = self.runner.graph, []
        for point in change:
            if point.kind == "K":
                readers = graph.readers[graph.port_ids[graph.senders[point.sender], "K"]]
                reached.append(graph.downstream(self.edges, readers))
            else:
                reached.append(graph.downstream(self.edges, [point.sender], point.place))
        return self.runner.plan(self.edges, np.any(reached, 0))

    def _by_position(self, point: Point, baseline: Baseline, values: Values) -> Values:
        if point.kind != "pattern":
            return values
        longest = max(len(example.tokens) for example in self.examples)
        spread = values.new_zeros(*values.shape[:2], longest + 1)
        return spread.scatter_add_(2, baseline.key_positions[:, None].expand_as(values), values)

    def _stacked(self, rows: dict[int, Float[Tensor, "token feature"]]) -> Recording:
        absent = next(iter(rows.values()))[:0]
        ordered = [rows.get(row, absent) for row in range(len(self.examples))]
        return torch.nn.utils.rnn.pad_sequence(ordered, batch_first=True)


def _in_turn(
    first: Callable[[Values], Values] | None, then: Callable[[Values], Values], values: Values
) -> Values:
    return then(values if first is None else first(values))


def overwritten(recordings: Mapping[Point, Recording], points: Iterable[Point]) -> Change:
    """The change that gives each prompt, at these points, what was recorded for its row."""
    return {point: partial(_overwrite, point, recordings.get(point)) for point in points}


def _overwrite(
    point: Point, recording: Recording | None, baseline: Baseline, values: Values
) -> Values:
    if recording is None:  # none of the recorded prompts has this place
        return torch.zeros_like(values)
    rows, width = recording[baseline.examples], values.shape[1]
    new = _reversed(functional.pad(rows, (0, 0, 0, width - rows.shape[1])), point, baseline)
    if point.kind == "pattern":
        return new.gather(2, baseline.key_positions[:, None].expand_as(values))
    return new


def _reversed(values: Values, point: Point, baseline: Baseline) -> Values:
    """Each row's own tokens at the place, in the opposite order, and then zeros."""
    real = baseline.spots[point.place].real
    assert real is not None
    mirrored = real.sum(1, keepdim=True) - 1 - torch.arange(real.shape[1], device=real.device)
    return at_positions(values, mirrored.clamp(0)) * real[..., None]
