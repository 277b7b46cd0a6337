"""Linear maps, norms and the unembedding. Weights in half precision still give results in fp32."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.models.layers.matmul import HALF_PRECISION, affine

Stream = Float[Tensor, "*rows d_model"]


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


@dataclass(frozen=True)
class Unembedding:
    """From the last norm's output to logits. No step of it is rounded to half precision."""

    weight: Float[Tensor, "d_model vocabulary"]
    bias: Float[Tensor, "vocabulary"]
    transform: Callable[[Tensor], Tensor] | None = None
    """What the model then does to each logit, such as scaling or a soft cap."""

    def __call__(self, normed: Stream) -> Float[Tensor, "*rows vocabulary"]:
        return self.transformed(affine(widened(normed), self.weight, self.bias))

    def directions(self, tokens: Int[Tensor, "*token"]) -> Float[Tensor, "d_model *token"]:
        return widened(self.weight[:, tokens])

    def transformed(self, logits: Tensor) -> Tensor:
        return logits if self.transform is None else self.transform(logits)
