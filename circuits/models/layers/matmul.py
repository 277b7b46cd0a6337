"""The matrix product that every forward pass spends most of its time in."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

_WORTH_IT = 2**24
"""Multiplications below which oneDNN's set-up costs more than it saves."""
_LARGE_WEIGHT = 2**19
"""From this size on, oneDNN is the faster for any number of rows."""


def _onednn_is_faster() -> bool:
    """PyTorch's default, MKL, leaves AVX-512 unused on AMD processors. Elsewhere it is the faster.

    This goes by the processor rather than by a trial, so that a machine always rounds alike.
    """
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    usable = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return usable and "AMD" in features.get("cpu_name", "") and features.get("avx512_f", False)


_ONEDNN = _onednn_is_faster()


class _FrozenProduct(torch.autograd.Function):
    """oneDNN's product has no gradient of its own. This gives it the one for its inputs."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        # On a slice of a larger matrix, oneDNN falls back to a loop that is 1,000 times slower.
        dense = weight.T if weight.is_contiguous() else weight.T.contiguous()
        return torch.ops.mkldnn._linear_pointwise(inputs, dense, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return affine(gradient, ctx.weight.T, None), None, None


def affine(
    inputs: Float[Tensor, "*rows inner"], weight: Float[Tensor, "inner out"], bias: Tensor | None
) -> Float[Tensor, "*rows out"]:
    """`inputs @ weight + bias` in full precision."""
    large = inputs.numel() * weight.shape[1] >= _WORTH_IT or weight.numel() >= _LARGE_WEIGHT
    on_cpu = inputs.device.type == "cpu" and inputs.dtype == torch.float32
    learning = torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (weight, bias)
    )
    if _ONEDNN and large and on_cpu and not learning:
        return _FrozenProduct.apply(inputs, weight, bias)
    flat = torch.nn.functional.linear(inputs.reshape(-1, len(weight)), weight.T, bias)
    return flat.view(*inputs.shape[:-1], weight.shape[1])
