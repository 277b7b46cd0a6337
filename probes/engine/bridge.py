"""The plain engine on a `TransformerBridge`, which cannot stop early or start late."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from probes.engine.batches import Batch
from probes.engine.plain import PlainEngine


class BridgeEngine(PlainEngine):
    def _last_stream(self, batch: Batch, hooks: Sequence[tuple[str, Callable]]) -> Tensor:
        seen = []

        def take(normed: Tensor, hook: Any) -> Tensor:
            seen.append(normed)
            return normed[:, :1]  # the readout unembeds what it needs, so the model need not

        with self.model.hooks(fwd_hooks=[*hooks, ("unembed.hook_in", take)]):
            self.model(batch.tokens, attention_mask=torch.ones_like(batch.tokens))
        return seen[0]
