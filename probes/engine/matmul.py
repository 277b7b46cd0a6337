"""The matrix product that the fast engine spends nearly all its time in."""

import torch
from jaxtyping import Float
from torch import Tensor

_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_WORTH_IT = 2**24
"""Multiplications below which oneDNN's set-up costs more than it saves."""


def affine(
    inputs: Float[Tensor, "*rows inner"], weight: Float[Tensor, "inner out"], bias: Tensor | None
) -> Float[Tensor, "*rows out"]:
    """`inputs @ weight + bias` in full precision, without gradients.

    On a CPU this calls the oneDNN kernel that `torch.compile` uses, where PyTorch has it. On AMD
    processors that is faster than the default, which is MKL's.
    """
    large = inputs.numel() * weight.shape[1] >= _WORTH_IT
    if _ONEDNN and large and inputs.device.type == "cpu" and inputs.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight.T, bias, "none", [], "")
    return torch.nn.functional.linear(inputs, weight.T, bias)
