"""Linear maps, norms and the unembedding. Weights in half precision still give results in fp32."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.models.layers.matmul import affine

Stream = Float[Tensor, "*rows d_model"]

HALF_PRECISION = (torch.bfloat16, torch.float16)
_WIDENED_AT_ONCE, _WIDENED_AT_ONCE_ON_A_GPU = 2**20, 2**25
"""How many of a half-precision unembedding's weights are held in fp32 at a time."""


def working_dtype(weights: torch.dtype) -> torch.dtype:
    """The precision of the activations, given that of the weights."""
    return torch.float32 if weights in HALF_PRECISION else weights


def widened(values: Tensor) -> Tensor:
    return values.float() if values.dtype in HALF_PRECISION else values


@dataclass(frozen=True)
class Linear:
    weight: Float[Tensor, "inputs outputs"]
    bias: Float[Tensor, "outputs"] | None = None

    def __call__(self, values: Float[Tensor, "*rows inputs"]) -> Float[Tensor, "*rows outputs"]:
        if self.weight.dtype not in HALF_PRECISION:
            return affine(values, self.weight, self.bias)
        # A large bias would use up the few digits of the product, so it is added afterwards.
        product = affine(values.to(self.weight.dtype), self.weight, None).float()
        return product if self.bias is None else product.add_(self.bias)

    def rounded(self, values: Float[Tensor, "*rows inputs"]) -> Float[Tensor, "*rows outputs"]:
        """From values in the weights' own precision to a result in it."""
        return affine(values, self.weight, self.bias)

    def outputs(self, chosen: slice) -> "Linear":
        """The same map, for just some of its outputs."""
        return Linear(self.weight[:, chosen], None if self.bias is None else self.bias[chosen])


@dataclass(frozen=True)
class Norm:
    kind: Literal["layer", "rms", "none"] = "none"
    """With `none`, only the weight acts."""
    weight: Float[Tensor, "#d_model"] | None = None
    bias: Float[Tensor, "d_model"] | None = None
    eps: float = 0.0

    def __post_init__(self) -> None:
        for name, values in (("weight", self.weight), ("bias", self.bias)):
            if values is not None:
                object.__setattr__(self, name, widened(values))

    def __call__(self, stream: Stream) -> Stream:
        stream, width = widened(stream), stream.shape[-1:]
        if self.kind == "layer":
            return functional.layer_norm(stream, width, self.weight, self.bias, self.eps)
        if self.kind == "rms":
            return functional.rms_norm(stream, width, self.weight, self.eps)
        return stream if self.weight is None else stream * self.weight


class _WidenedProduct(torch.autograd.Function):
    """A product in fp32 with frozen weights in half precision.

    Autograd would keep a whole fp32 copy of them for the gradient, which need not be so exact.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.weight = weight
        at_once = _WIDENED_AT_ONCE if weight.is_cpu else _WIDENED_AT_ONCE_ON_A_GPU
        parts = weight.split(at_once // len(weight), 1)
        return torch.cat([affine(inputs, part.float(), None) for part in parts], -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Scaled, since float16 would round a small gradient to zero.
        scale = gradient.abs().amax(-1, keepdim=True).clamp(torch.finfo(gradient.dtype).tiny)
        return Linear(ctx.weight.T)(gradient / scale) * scale, None


@dataclass(frozen=True)
class Unembedding:
    """From the last norm's output to logits. No step of it is rounded to half precision."""

    weight: Float[Tensor, "d_model vocabulary"]
    bias: Float[Tensor, "vocabulary"]
    transform: Callable[[Tensor], Tensor] | None = None
    """What the model then does to each logit, such as scaling or a soft cap."""

    def __call__(self, normed: Stream) -> Float[Tensor, "*rows vocabulary"]:
        if self.weight.dtype not in HALF_PRECISION:
            return self.transformed(affine(normed, self.weight, self.bias))
        return self.transformed(_WidenedProduct.apply(widened(normed), self.weight) + self.bias)

    def directions(self, tokens: Int[Tensor, "*token"]) -> Float[Tensor, "d_model *token"]:
        return widened(self.weight[:, tokens])

    def transformed(self, logits: Tensor) -> Tensor:
        return logits if self.transform is None else self.transform(logits)
