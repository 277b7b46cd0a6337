"""The matrix product that every forward pass spends most of its time in."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

HALF_PRECISION = (torch.bfloat16, torch.float16)

_WORTH_IT = 2**24
"""Multiplications below which oneDNN's set-up costs more than it saves."""
_LARGE_WEIGHT = 2**19
"""From this size on, oneDNN is the faster for any number of rows."""
_WIDENED_AT_ONCE, _WIDENED_AT_ONCE_ON_A_GPU = 2**20, 2**25
"""How many weights in half precision are held in fp32 at a time."""
_LEAST_COLUMNS = 64
"""However long its columns are, a slice of the weights has this many."""
_ROWS_WORTH_WIDENING = 16
_PROCESSOR: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
_INSTRUCTIONS = {
    torch.bfloat16: ("avx512_bf16", "amx_bf16", "bf16"),
    torch.float16: ("avx512_fp16", "amx_fp16", "fp16_arith"),
}
"""With one of these, a processor multiplies that type itself. The last of each is Arm's."""
_EMULATED = {
    dtype
    for dtype, any_of in _INSTRUCTIONS.items()
    if _PROCESSOR and not any(map(_PROCESSOR.get, any_of))
}


def _onednn_is_faster() -> bool:
    """PyTorch's default, MKL, leaves AVX-512 unused on AMD processors. Elsewhere it is the faster.

    This goes by the processor rather than by a trial, so that a machine always rounds alike.
    """
    usable = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return usable and "AMD" in _PROCESSOR.get("cpu_name", "") and _PROCESSOR.get("avx512_f", False)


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


class _WidenedProduct(torch.autograd.Function):
    """A product in fp32 with frozen weights in half precision.

    Autograd would keep a whole fp32 copy of them for the gradient, which need not be so exact.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.weight = weight
        at_once = _WIDENED_AT_ONCE if weight.is_cpu else _WIDENED_AT_ONCE_ON_A_GPU
        parts = weight.split(max(at_once // len(weight), _LEAST_COLUMNS), 1)
        return torch.cat([affine(inputs, part.float(), None) for part in parts], -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Scaled, since float16 would round a small gradient to zero.
        scale = gradient.abs().amax(-1, keepdim=True).clamp(torch.finfo(gradient.dtype).tiny)
        return affine((gradient / scale).to(ctx.weight.dtype), ctx.weight.T, None) * scale, None


def faster_in_fp32(inputs: Float[Tensor, "*rows inner"]) -> bool:
    """A processor with no instructions for half precision multiplies three times faster in fp32."""
    many = inputs.numel() >= _ROWS_WORTH_WIDENING * inputs.shape[-1]
    return inputs.is_cpu and inputs.dtype in _EMULATED and many


def affine(
    inputs: Float[Tensor, "*rows inner"], weight: Float[Tensor, "inner out"], bias: Tensor | None
) -> Float[Tensor, "*rows out"]:
    """`inputs @ weight + bias`, in the precision of the inputs."""
    learning = torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (weight, bias)
    )
    widen = inputs.dtype == torch.float32 or (faster_in_fp32(inputs) and not learning)
    if widen and weight.dtype in HALF_PRECISION:
        product = _WidenedProduct.apply(inputs.float(), weight)
        return (product if bias is None else product + bias).to(inputs.dtype)
    large = inputs.numel() * weight.shape[1] >= _WORTH_IT or weight.numel() >= _LARGE_WEIGHT
    on_cpu = inputs.device.type == "cpu" and inputs.dtype == torch.float32
    if _ONEDNN and large and on_cpu and not learning:
        return _FrozenProduct.apply(inputs, weight, bias)
    flat = torch.nn.functional.linear(inputs.reshape(-1, len(weight)), weight.T, bias)
    return flat.view(*inputs.shape[:-1], weight.shape[1])
