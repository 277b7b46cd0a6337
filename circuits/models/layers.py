"""A transformer as plain functions of its weights, with no hooks and with gradients.

The intervention engine, the edge circuits and training each arrange these functions in their own
way, to skip the work that they do not need. `adapter.Adapter.transformer` supplies the weights.
Every function acts on the last axes of a tensor and leaves the leading ones alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.models.matmul import affine

Stream = Float[Tensor, "*rows d_model"]


@dataclass(frozen=True)
class Linear:
    weight: Float[Tensor, "inputs outputs"]
    bias: Float[Tensor, "outputs"] | None = None

    def __call__(self, values: Float[Tensor, "*rows inputs"]) -> Float[Tensor, "*rows outputs"]:
        return affine(values, self.weight, self.bias)

    def outputs(self, chosen: slice) -> "Linear":
        """The same map, for just some of its outputs."""
        return Linear(self.weight[:, chosen], None if self.bias is None else self.bias[chosen])


@dataclass(frozen=True)
class Norm:
    kind: Literal["layer", "rms", "none"] = "none"
    weight: Float[Tensor, "d_model"] | None = None
    bias: Float[Tensor, "d_model"] | None = None
    eps: float = 0.0

    def __call__(self, stream: Stream) -> Stream:
        if self.kind == "layer":
            return functional.layer_norm(
                stream, stream.shape[-1:], self.weight, self.bias, self.eps
            )
        if self.kind == "rms":
            return functional.rms_norm(stream, stream.shape[-1:], self.weight, self.eps)
        return stream


@dataclass(frozen=True)
class Rotary:
    """RoPE, for queries and keys in which the two dimensions of each plane are side by side.

    A turn is then one complex product. Reordering both in the same way changes no score.
    """

    turns: Callable[[int], Complex[Tensor, "pos plane"]]
    """Gives a table for at least this many positions. A plane that RoPE leaves alone has 1."""

    def __call__(
        self, values: Float[Tensor, "*rows head d_head"], positions: Int[Tensor, "..."], end: int
    ) -> Float[Tensor, "*rows head d_head"]:
        """`positions` broadcast against the rows, and are all below `end`."""
        planes = torch.view_as_complex(values.contiguous().unflatten(-1, (-1, 2)))
        return torch.view_as_real(planes * self.turns(end)[positions][..., None, :]).flatten(-2)


@dataclass(frozen=True)
class Attention:
    """With grouped queries, `key` and `value` have one head for each group of query heads."""

    norm: Norm
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    d_head: int
    scale: float
    """What the product of a query and a key is multiplied by."""
    rotary: Rotary | None = None

    @property
    def heads(self) -> int:
        return self.query.weight.shape[1] // self.d_head

    @property
    def groups(self) -> int:
        return self.key.weight.shape[1] // self.d_head

    @property
    def output_by_head(self) -> Float[Tensor, "head d_head d_model"]:
        return self.output.weight.unflatten(0, (-1, self.d_head))

    def projection(self, part: str) -> Linear:
        """The map that gives the queries (`Q`), the keys (`K`) or the values (`V`)."""
        return {"Q": self.query, "K": self.key, "V": self.value}[part]

    def project(self, part: str, normed: Stream) -> Float[Tensor, "*rows head d_head"]:
        return self.projection(part)(normed).unflatten(-1, (-1, self.d_head))

    def rotate(
        self, values: Float[Tensor, "*rows head d_head"], positions: Int[Tensor, "..."], end: int
    ) -> Float[Tensor, "*rows head d_head"]:
        """Apply RoPE to queries or keys, if the model has it."""
        return values if self.rotary is None else self.rotary(values, positions, end)

    def attend(
        self,
        queries: Float[Tensor, "row head query d_head"],
        keys: Float[Tensor, "row group key d_head"],
        values: Float[Tensor, "row group key d_head"],
        visible: Bool[Tensor, "#row 1 query key"] | None = None,
    ) -> Float[Tensor, "row head query d_head"]:
        """Each head's mix of values. Without `visible`, query i sees the keys up to i."""
        grouped = keys.shape[1] != queries.shape[1]
        return functional.scaled_dot_product_attention(
            queries,
            keys,
            values,
            visible,
            is_causal=visible is None,
            scale=self.scale,
            enable_gqa=grouped,
        )


@dataclass(frozen=True)
class Mlp:
    norm: Norm
    up: Linear
    activation: Callable[[Tensor], Tensor]
    down: Linear
    gate: Linear | None = None
    bias_after_gate: Float[Tensor, "d_mlp"] | None = None
    """Where TransformerLens adds a gated MLP's input bias."""

    def neurons(self, stream: Stream) -> Float[Tensor, "*rows d_mlp"]:
        """From the residual stream, before the norm, to the neurons' activations."""
        normed = self.norm(stream)
        if self.gate is None:
            return self.activation(self.up(normed))
        gated = self.activation(self.gate(normed)) * self.up(normed)
        return gated if self.bias_after_gate is None else gated + self.bias_after_gate

    def __call__(self, stream: Stream) -> Stream:
        return self.down(self.neurons(stream))


@dataclass(frozen=True)
class Layer:
    attention: Attention
    mlp: Mlp | None
    parallel: bool = False
    """Whether the MLP reads the stream that enters the layer, and so does not see its heads."""


@dataclass(frozen=True)
class Unembedding:
    """From the last norm's output to logits."""

    weight: Float[Tensor, "d_model vocabulary"]
    bias: Float[Tensor, "vocabulary"]
    transform: Callable[[Tensor], Tensor] | None = None
    """What the model then does to each logit, such as scaling or a soft cap."""

    def __call__(self, normed: Stream) -> Float[Tensor, "*rows vocabulary"]:
        return self.transformed(affine(normed, self.weight, self.bias))

    def transformed(self, logits: Tensor) -> Tensor:
        return logits if self.transform is None else self.transform(logits)


@dataclass(frozen=True)
class Transformer:
    token_embedding: Float[Tensor, "vocabulary d_model"]
    position_embedding: Float[Tensor, "pos d_model"] | None
    layers: tuple[Layer, ...]
    final_norm: Norm
    unembedding: Unembedding

    def embed(self, tokens: Int[Tensor, "*rows"], positions: Int[Tensor, "..."]) -> Stream:
        stream = functional.embedding(tokens, self.token_embedding)
        if self.position_embedding is None:
            return stream
        return stream + functional.embedding(positions, self.position_embedding)
