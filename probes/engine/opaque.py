"""An engine for models that have no heads or MLPs to look into: it can only score."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch

from circuits.errors import Unavailable
from probes.engine.base import Engine
from probes.engine.batches import Batch
from probes.engine.interventions import Activations, Intervention, Site
from probes.engine.readout import Final, require_finite

_REASON = "the model is not a transformer, so it has no attention heads or MLPs"
_FLOATS_PER_TOKEN = 16_384


class OpaqueEngine(Engine):
    name = "opaque"

    @property
    def cfg(self) -> Any:
        raise Unavailable(_REASON)

    def _floats_per_token(self, length: int) -> int:
        return _FLOATS_PER_TOKEN

    def _score(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self._final(batch)[:, 0]
        require_finite(logits, "its logits")
        answer, rival = (logits.gather(2, t) for t in (batch.answers, batch.rivals))
        return (answer - rival)[..., 0], logits.argmax(-1)

    def _final(self, batch: Batch) -> Final:
        return batch.at_queries(self.model(batch.tokens)[:, batch.start :])[:, None]

    def _activations(self, batch: Batch, sites: Collection[Site]) -> Activations:
        raise Unavailable(_REASON)

    def _intervene(
        self, batch: Batch, interventions: Sequence[Intervention], values: Activations
    ) -> Iterator[tuple[list[int], Final]]:
        raise Unavailable(_REASON)

    def _shared(self, examples: Sequence[Any]) -> int:
        return 0
