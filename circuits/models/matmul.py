"""The matrix product that every forward pass spends most of its time in."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

_WORTH_IT = 2**24
"""Multiplications below which oneDNN's set-up costs more than it saves."""


def _onednn_is_faster() -> bool:
    """PyTorch's default, MKL, leaves AVX-512 unused on AMD processors. Elsewhere it is the faster.

    This goes by the processor rather than by a trial, so that a machine always rounds alike.
    """
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    usable = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return usable and "AMD" in features.get("cpu_name", "") and features.get("avx512_f", False)


_ONEDNN = _onednn_is_faster()


def affine(
    inputs: Float[Tensor, "*rows inner"], weight: Float[Tensor, "inner out"], bias: Tensor | None
) -> Float[Tensor, "*rows out"]:
    """`inputs @ weight + bias` in full precision."""
    large = inputs.numel() * weight.shape[1] >= _WORTH_IT
    on_cpu = inputs.device.type == "cpu" and inputs.dtype == torch.float32
    if _ONEDNN and large and on_cpu and not torch.is_grad_enabled():  # oneDNN's has no gradient
        # On a slice of a larger matrix, oneDNN falls back to a loop that is 1,000 times slower.
        dense = weight.T if weight.is_contiguous() else weight.T.contiguous()
        return torch.ops.mkldnn._linear_pointwise(inputs, dense, bias, "none", [], "")
    flat = torch.nn.functional.linear(inputs.reshape(-1, len(weight)), weight.T, bias)
    return flat.view(*inputs.shape[:-1], weight.shape[1])
