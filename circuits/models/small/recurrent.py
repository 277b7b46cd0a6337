"""The LSTM and GRU baselines."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.backends import cudnn

EMBEDDING = 64


class Recurrent(nn.Module):
    def __init__(
        self, kind: str, vocabulary: int, width: int, layers: int, head: nn.Linear
    ) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, EMBEDDING)
        self.rnn = (nn.LSTM if kind == "lstm" else nn.GRU)(
            EMBEDDING, width, layers, batch_first=True
        )
        self.head = head
        with torch.no_grad():
            nn.init.xavier_uniform_(head.weight)
            for name, values in self.rnn.named_parameters():
                gates = values.split(width)
                if name.startswith("weight"):
                    for gate in gates:  # each gate is a layer of its own, with its own fan-out
                        nn.init.xavier_uniform_(gate)
                else:
                    values.zero_()
                    # The second gate keeps the old state (forget, or update). It starts open.
                    gates[1].fill_(name.startswith("bias_ih"))

    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos output"]:
        judging_on_gpu = tokens.is_cuda and not torch.is_grad_enabled()
        with _without_cudnn() if judging_on_gpu else nullcontext():
            return self.head(self.rnn(self.embed(tokens))[0])


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """cuDNN's default, TF32, keeps only 10 bits of each factor, which can flip a narrow answer.

    Its `allow_tf32` switch would fail in a program that has used PyTorch's newer `fp32_precision`.
    """
    enabled, cudnn.enabled = cudnn.enabled, False
    try:
        yield
    finally:
        cudnn.enabled = enabled
