"""The Mamba and Mamba-2 baselines, on transformers' implementation and initialisation.

It uses the `mamba-ssm` kernels for CUDA tensors when that package is installed. Otherwise Mamba
uses `mambapy`'s parallel scan, and Mamba-2 its own chunked one.
"""

import logging

from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import Mamba2Config, Mamba2Model, MambaConfig, MambaModel

# Plain PyTorch is the expected path on a CPU, not something to warn about.
logging.getLogger("transformers.integrations.hub_kernels").addFilter(
    lambda record: "is falling back to its reference" not in record.getMessage()
)

_HEAD_DIM = 16
"""At widths that 64 divides, the heads are then a multiple of 8, as the CUDA kernels need."""
_CHUNK = 16
"""Mamba-2 pads every sequence to a multiple of this. Its default of 256 is mostly padding here."""


class Mamba(nn.Module):
    def __init__(
        self, kind: str, vocabulary: int, width: int, layers: int, head: nn.Linear
    ) -> None:
        super().__init__()
        shared = {"vocab_size": vocabulary, "hidden_size": width, "num_hidden_layers": layers}
        shared |= {"use_cache": False}
        # The state sizes are the counting paper's (its Appendix F).
        if kind == "mamba":
            self.backbone = MambaModel(MambaConfig(state_size=16, use_mambapy=True, **shared))
        else:
            heads = {"num_heads": 2 * width // _HEAD_DIM, "head_dim": _HEAD_DIM, "n_groups": 1}
            config = Mamba2Config(state_size=64, chunk_size=_CHUNK, **heads, **shared)
            self.backbone = Mamba2Model(config)
        self.head = head

    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos output"]:
        return self.head(self.backbone(tokens).last_hidden_state)
