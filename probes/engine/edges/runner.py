"""A model and some examples, on which any set of edges can be run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial, wraps
from itertools import islice, repeat
from typing import Concatenate, ParamSpec, Self, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from numpy.random import Generator
from torch import Tensor

from circuits.support.devices import free_memory_on
from circuits.tasks.examples import Example
from probes.engine import Donors, Engine, Replacement
from probes.engine.budget import Planner, for_device
from probes.engine.edges.baseline import Baseline, make_baseline, window_start
from probes.engine.edges.forward import Run, Strengths, run_plan
from probes.engine.edges.keeping import KeptBaselines
from probes.engine.edges.plan import Plan, make_plan
from probes.engine.edges.points import Edits
from probes.engine.score_sheet import LogProbs, kl_divergence
from probes.graph.edge_graph import WHOLE, Cells, EdgeGraph, EdgeIds, Layout

_OVERHEAD = 64 / 22
"""How much of the budget a batch takes for each number in its senders' outputs and its logits."""
_MARGIN_IF_LARGE = 4 / 3
"""For the gaps between tensors, where memory is what limits the size of the model."""
_KEPT_PER_LAYER = 4
"""About how many vectors a layer holds for each token before an example's window."""
_KEPT_BYTES, _KEPT_BYTES_IF_LARGE, _LARGE_WEIGHTS = 600_000_000, 150_000_000, 1_500_000_000
"""Baselines are kept for reuse up to this size in all, or to a third of the free memory.
A large model's passes need that room themselves, and few of its baselines would fit."""
_KEPT = KeptBaselines()
_RECENT = 5
"""A baseline costs more than a step on it, so every other one of the last few is used again."""
_USES_IF_LARGE = 2
"""A large model has no room for those, and takes this many steps on each in turn."""
_UNEMBEDDED_TOGETHER = 64

Normed = Float[Tensor, "row target d_model"]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class EdgeRunner:
    """Raises `Unavailable` for a model that the layer functions do not cover.

    `replacement` is what a missing edge carries, and has a row for each example. With a `layout`,
    each example's spans are its places.
    """

    def __init__(
        self,
        engine: Engine,
        examples: Sequence[Example],
        replacement: Replacement,
        layout: Layout = WHOLE,
    ) -> None:
        self.engine, self.adapter, self.transformer = engine, engine.adapter, engine.transformer
        self.graph = EdgeGraph(self.adapter.sizes, layout)
        self._compared, self._overhead = True, _OVERHEAD
        weights = sum(weight.nbytes for weight in engine.model.parameters())
        self._is_large = weights >= for_device(_LARGE_WEIGHTS, engine.device)
        self._load(examples, replacement)

    def on(self, examples: Sequence[Example], replacement: Replacement) -> Self:
        """The same model on other examples."""
        other = copy(self)
        other._load(examples, replacement)
        return other

    def for_a_small_circuit(self, examples: Sequence[Example], compared: bool) -> Self:
        """With larger batches. The model itself runs only if the examples are `compared`."""
        other = copy(self)
        other._compared, other._overhead = compared, 1
        return other.on(examples, self.replacement)

    def _load(self, examples: Sequence[Example], replacement: Replacement) -> None:
        self.examples, self.replacement = examples, replacement
        self._planner, device = self._plan_batches(), self.engine.device
        self._model_normed: dict[int, Tensor] = {}
        wanted = _KEPT_BYTES_IF_LARGE if self._is_large else _KEPT_BYTES
        self._limit = min(for_device(wanted, device), free_memory_on(device) // 3)

    def _forget(self) -> None:
        _KEPT.forget()
        self._model_normed = {}
        self._limit = min(self._limit, free_memory_on(self.engine.device) // 3)

    @property
    def batch_rows(self) -> list[list[int]]:
        """The examples of each batch."""
        return self._planner.batches

    def retrying(self, work: Callable[[], Result]) -> Result:
        """If memory runs out, `work` starts again, with batches half as large."""
        return self._planner.retrying(work, self._forget)

    def baseline(self, batch: int) -> Baseline:
        """Memory does not grow with the examples: what does not fit is computed each time."""
        return _KEPT.get(self, batch, partial(self._made, batch, self.replacement), self._limit)

    def endless_baselines(self, rng: Generator) -> Iterator[Baseline]:
        """To learn from, in random order. A replacement that can be is drawn anew each time.

        A large model keeps none for later: its gradients need the room.
        """
        recent = deque[Baseline](maxlen=_RECENT)
        while True:
            for batch in rng.permutation(len(self.batch_rows)).tolist():
                redrawn = self.replacement.redrawn(rng)
                if self._is_large:
                    _KEPT.forget()
                    yield from repeat(self._made(batch, redrawn), _USES_IF_LARGE)
                elif redrawn is self.replacement:
                    yield self.baseline(batch)
                else:
                    recent.append(self._made(batch, redrawn))
                    yield from list(recent)[::-2]

    def _made(self, batch: int, replacement: Replacement) -> Baseline:
        rows, places = self.batch_rows[batch], self.graph.layout.places
        known = self._model_normed.get(batch)
        if not self._compared:
            width, engine = self.adapter.sizes.d_model, self.engine
            known = torch.empty(len(rows), 0, width, dtype=engine.dtype, device=engine.device)
        made = make_baseline(self.engine, self.examples, replacement, rows, places, known)
        self._model_normed[batch] = made.model_normed
        return made

    def baselines(self) -> Iterator[Baseline]:
        return (self.baseline(batch) for batch in range(len(self.batch_rows)))

    def connected(self, edges: EdgeIds) -> EdgeIds:
        """These edges, in their order, less those that provably carry nothing to the logits."""
        return edges[self.graph.connected(edges, isinstance(self.replacement, Donors))]

    def plan(self, edges: EdgeIds, stale: Cells | None = None) -> Plan:
        """With `stale`, it runs only there, and takes the rest from an `earlier` run."""
        unfed_are_silent = isinstance(self.replacement, Donors)
        return make_plan(self.graph, edges, unfed_are_silent, self.engine.device, stale)

    def plan_without(self, edges: EdgeIds, removed: int) -> Plan:
        """For `edges` less one of them, given an `earlier` run of them all."""
        readers = self.graph.readers[self.graph.port_of[removed]]
        stale = np.any(self.graph.downstream(edges, readers), 1, keepdims=True)
        return self.plan(edges[edges != removed], stale)

    @contextmanager
    def differentiating(self) -> Iterator[None]:
        """Inside this block, gradients flow to the strengths and not to the model's weights."""
        with self.adapter.frozen(), torch.enable_grad():
            yield

    def run(
        self,
        baseline: Baseline,
        plan: Plan,
        strengths: Strengths | None = None,
        earlier: Run | None = None,
        edits: Edits | None = None,
    ) -> Run:
        """The circuit's output. Without `strengths`, every edge of the plan is kept whole."""
        with torch.set_grad_enabled(strengths is not None and strengths.requires_grad):
            return run_plan(self.transformer, baseline, plan, strengths, earlier, edits)

    def log_probs(self, run: Run) -> Float[Tensor, "row target vocabulary"]:
        with torch.set_grad_enabled(run.normed.requires_grad):
            return self.transformer.unembedding(run.normed).log_softmax(-1)

    def with_log_probs(self, outputs: Iterable[Normed]) -> Iterator[tuple[Normed, LogProbs]]:
        """Small batches are unembedded together, since reading that matrix is most of the cost."""
        remaining = iter(outputs)
        for first in remaining:
            group = [first, *islice(remaining, _UNEMBEDDED_TOGETHER // first[..., 0].numel())]
            logits = self.transformer.unembedding(torch.stack(group))
            yield from zip(group, logits.log_softmax(-1), strict=True)

    def _plan_batches(self) -> Planner:
        """Windows are lined up at their ends, so only their lengths matter."""
        sizes, vocabulary = self.adapter.sizes, self.transformer.unembedding.weight.shape[1]
        per_token = len(self.graph.senders) * sizes.d_model
        per_earlier_token = _KEPT_PER_LAYER * sizes.layers * sizes.d_model
        windows, tokens = [], []
        for row, example in enumerate(self.examples):
            start = window_start(self.replacement, row, example)
            span = example.targets[-1].query + 1 - start
            floats = max(span * per_token, start * per_earlier_token)
            windows.append((0, span))
            tokens.append((floats + len(example.targets) * vocabulary) / per_token)
        overhead = self._overhead * (_MARGIN_IF_LARGE if self._is_large else 1)
        return Planner(self.engine.budget, windows, tokens, overhead * per_token, copies=0)


def halving_batches(
    work: Callable[Concatenate[EdgeRunner, Arguments], Result],
) -> Callable[Concatenate[EdgeRunner, Arguments], Result]:
    """Make a function of a runner start again, with batches half as large, if memory runs out."""

    @wraps(work)
    def retried(runner: EdgeRunner, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return runner.retrying(lambda: work(runner, *args, **kwargs))

    return retried


def divergence(
    baseline: Baseline, log_probs: Float[Tensor, "row target vocabulary"]
) -> Float[Tensor, "row target"]:
    """KL(model || circuit) in nats."""
    return kl_divergence(baseline.model_log_probs, log_probs)
