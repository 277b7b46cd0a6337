"""Exact scores of circuits of heads and MLPs."""

from collections.abc import Collection, Iterator, Sequence

import torch

from circuits.tasks.examples import Example
from probes.engine.base import Engine, Replacement
from probes.engine.batches import Batch
from probes.engine.branches import Branches
from probes.engine.interventions import Intervention
from probes.engine.metrics import LOGIT_DIFFERENCE, Metric
from probes.engine.readout import Final, Readout
from probes.engine.score_sheet import ScoreSheet
from probes.engine.scores import CircuitScores
from probes.graph.sites import Component


class NodeScorer:
    """Every head, MLP and neuron outside a circuit gets the replacement."""

    def __init__(
        self,
        engine: Engine,
        examples: Sequence[Example],
        replacement: Replacement,
        metric: Metric = LOGIT_DIFFERENCE,
    ) -> None:
        self._engine, self._examples, self._metric = engine, examples, metric
        self._branches = Branches(examples, metric)
        self._replacement = replacement.for_rows(self._branches.owners)

    @torch.no_grad()
    def score(self, circuits: Sequence[Collection[Component]]) -> CircuitScores:
        engine, sheet = self._engine, ScoreSheet(self._examples, self._branches, len(circuits))
        outside = [Intervention(engine.outside(circuit)) for circuit in circuits]

        def read(batch: Batch, stacks: Iterator[tuple[list[int], Final]]) -> None:
            intact = engine.run(batch)
            readout = Readout(engine.unembedding, batch, self._metric, intact)
            found = [(chosen, final, readout.terms(final)) for chosen, final in stacks]
            size = max(1, readout.rows_at_once // batch.slots.shape[1])
            for rows in (slice(first, first + size) for first in range(0, len(intact), size)):
                model = engine.unembedding(intact[rows, 0]).log_softmax(-1)
                sheet.note_model(batch.slots[rows], model)
                for chosen, final, terms in found:
                    for variant, circuit in enumerate(chosen):
                        own = engine.unembedding(final[rows, variant]).log_softmax(-1)
                        sheet.note(circuit, batch.slots[rows], terms[rows, variant], model, own)

        engine.read_sweep(self._branches.rows, outside, self._replacement, read)
        return sheet.totals()
