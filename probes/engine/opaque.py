"""An engine for models that have no heads or MLPs to look into: it can only score."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from circuits.models.layers.maps import Unembedding, widened
from circuits.support.errors import Unavailable
from circuits.tasks.examples import Example
from probes.engine.base import NOT_A_TRANSFORMER, Engine
from probes.engine.batches import Batch
from probes.engine.interventions import Activations, Intervention, Visitor, leave
from probes.engine.readout import Final
from probes.graph.sites import Tap

_FLOATS_PER_TOKEN = 16_384


class OpaqueEngine(Engine):
    name = "opaque"

    @cached_property
    def unembedding(self) -> Unembedding:
        """`run` already gives logits, so this changes nothing."""
        outputs = self.model(torch.zeros(1, 1, dtype=torch.long, device=self.device))[0, 0]
        return Unembedding(torch.diag(torch.ones_like(outputs)), torch.zeros_like(outputs))

    def run(self, batch: Batch, visit: Visitor = leave, taps: Collection[Tap] = ()) -> Final:
        return widened(batch.at_queries(self.model(batch.tokens)[:, batch.start :])[:, None])

    def _floats_per_token(self, length: int) -> int:
        return _FLOATS_PER_TOKEN

    def _show(
        self, batch: Batch, taps: Collection[Tap], keep: Callable[[Tap, Tensor], None]
    ) -> None:
        raise Unavailable(NOT_A_TRANSFORMER)

    def _intervene(
        self, batch: Batch, interventions: Sequence[Intervention], values: Activations
    ) -> Iterator[tuple[list[int], Final]]:
        raise Unavailable(NOT_A_TRANSFORMER)

    def shared_length(self, examples: Sequence[Example]) -> int:
        return 0
