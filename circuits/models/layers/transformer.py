"""A transformer as plain functions of its weights, with no hooks and with gradients.

The intervention engine, the edge circuits and training each arrange these functions in their own
way, to skip the work that they do not need. `adapter.Adapter.transformer` supplies the weights.
Every function acts on the last axes of a tensor and leaves the leading ones alone.

With weights in half precision, only the products with them and the neurons are rounded to it. The
residual stream, the norms, attention and the logits stay in fp32.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.models.layers.maps import Linear, Norm, Stream, Unembedding, widened
from circuits.models.layers.matmul import HALF_PRECISION
from circuits.models.layers.rotary import Rotary

__all__ = ["Attention", "Layer", "Linear", "Mlp", "Norm", "Stream", "Transformer", "Unembedding"]

Heads = Float[Tensor, "*rows head d_head"]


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
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    """Each acts on one head at a time or, if its weight is wider than a head, on all together."""
    window: int | None = None
    """How many keys a query sees, its own among them."""
    score_cap: float | None = None
    """Scores are squashed to below this by a tanh."""
    output_norm: Norm | None = None
    """Acts on the sum of the heads' outputs, before that joins the stream."""
    slopes: Float[Tensor, "head"] | None = None
    """ALiBi: what each head takes off a score for each token between the key and the query."""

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

    def projection_norm(self, part: str) -> Norm | None:
        return {"Q": self.query_norm, "K": self.key_norm, "V": None}[part]

    def norm_spans_heads(self, part: str) -> bool:
        """Whether one head's share of this projection depends on the other heads' shares."""
        norm = self.projection_norm(part)
        return norm is not None and norm.weight is not None and len(norm.weight) > self.d_head

    def project(self, part: str, normed: Stream) -> Heads:
        flat, norm = self.projection(part)(normed), self.projection_norm(part)
        if norm is not None and self.norm_spans_heads(part):
            flat, norm = norm(flat), None
        heads = flat.unflatten(-1, (-1, self.d_head))
        return heads if norm is None else norm(heads)

    def project_one(self, part: str, index: int, normed: Stream) -> Float[Tensor, "*rows d_head"]:
        """One head's queries, or one group's keys or values."""
        if self.norm_spans_heads(part):
            return self.project(part, normed)[..., index, :]
        own = self.projection(part).outputs(slice(index * self.d_head, (index + 1) * self.d_head))
        return (self.projection_norm(part) or Norm())(own(normed))

    def rotate(self, values: Heads, positions: Int[Tensor, "..."], end: int) -> Heads:
        """Apply RoPE to queries or keys, if the model has it."""
        return values if self.rotary is None else self.rotary(values, positions, end)

    def sees(
        self, queries: Int[Tensor, "*rows query"], keys: Int[Tensor, "*#rows key"]
    ) -> Bool[Tensor, "*rows query key"]:
        """Whether a query at each of these positions may attend to a key at each of those."""
        distance = queries[..., None] - keys[..., None, :]
        return (distance >= 0) & (distance < self.window) if self.window else distance >= 0

    def pattern(self, scores: Tensor, visible: Bool[Tensor, "... 1 query key"]) -> Tensor:
        """From scaled scores, which may be overwritten, to attention weights."""
        if self.score_cap:
            scores = self.score_cap * torch.tanh(scores / self.score_cap)
        if self.slopes is not None:
            scores = scores + _alibi(self.slopes, visible).to(scores.dtype)
        return scores.masked_fill_(~visible, -torch.inf).softmax(-1)

    def of_heads(self, heads: list[int]) -> "Attention":
        """What to `attend` with when the queries are those of just these heads."""
        return self if self.slopes is None else replace(self, slopes=self.slopes[heads])

    def attend(
        self,
        queries: Float[Tensor, "row head query d_head"],
        keys: Float[Tensor, "row group key d_head"],
        values: Float[Tensor, "row group key d_head"],
        visible: Bool[Tensor, "#row 1 query key"] | None = None,
    ) -> Float[Tensor, "row head query d_head"]:
        """Each head's mix of values. Without `visible`, query i and key i are at position i."""
        if (sharing := queries.shape[1] // keys.shape[1]) > 1:
            # CUDA's memory-saving kernel, the one that takes a mask, does not take groups.
            keys, values = (each.repeat_interleave(sharing, 1) for each in (keys, values))
        if visible is None and (self.window or self.score_cap or self.slopes is not None):
            positions = torch.arange(keys.shape[2], device=keys.device)
            visible = self.sees(positions, positions)[None, None]
        if self.score_cap and visible is not None:
            return self.pattern(queries * self.scale @ keys.mT, visible) @ values
        mask = visible
        if self.slopes is not None and visible is not None:
            mask = _alibi(self.slopes, visible).to(queries.dtype).masked_fill_(~visible, -torch.inf)
        return functional.scaled_dot_product_attention(
            queries, keys, values, mask, is_causal=mask is None, scale=self.scale
        )

    def write(self, heads: Heads) -> Stream:
        """What the heads together add to the stream."""
        summed = self.output(heads.flatten(-2))
        return summed if self.output_norm is None else self.output_norm(summed)

    def write_change(self, heads: Heads, changed: Heads, among: slice) -> Stream:
        """How `write(heads)` moves when the heads in `among` become those of `changed`."""
        change = changed[..., among, :] - heads[..., among, :]
        moved = Linear(self.output_by_head[among].flatten(0, 1))(change.flatten(-2))
        if self.output_norm is None:
            return moved
        summed = self.output(heads.flatten(-2))
        return self.output_norm(summed + moved) - self.output_norm(summed)


def _alibi(
    slopes: Float[Tensor, "head"], visible: Bool[Tensor, "... 1 query key"]
) -> Float[Tensor, "... head query key"]:
    """A query sees consecutive positions up to its own, so counting them gives each distance."""
    distance = visible.sum(-1, keepdim=True) - visible.cumsum(-1)
    return -slopes[:, None, None] * distance


@dataclass(frozen=True)
class Mlp:
    norm: Norm
    up: Linear
    activation: Callable[[Tensor], Tensor]
    down: Linear
    gate: Linear | None = None
    bias_after_gate: Float[Tensor, "d_mlp"] | None = None
    """Where TransformerLens adds a gated MLP's input bias."""
    output_norm: Norm | None = None

    def neurons(self, stream: Stream) -> Float[Tensor, "*rows d_mlp"]:
        """From the residual stream, before the norm, to activations in the weights' precision."""
        normed = self.norm(stream).to(self.up.weight.dtype)
        if self.gate is None:
            return self.activation(self.up.rounded(normed))
        gated = self.activation(self.gate.rounded(normed)) * self.up.rounded(normed)
        return gated if self.bias_after_gate is None else gated + self.bias_after_gate

    def write(self, neurons: Float[Tensor, "*rows d_mlp"]) -> Stream:
        """What these activations add to the stream."""
        summed = self.down(neurons)
        return summed if self.output_norm is None else self.output_norm(summed)

    def __call__(self, stream: Stream) -> Stream:
        return self.write(self.neurons(stream))


@dataclass(frozen=True)
class Layer:
    attention: Attention
    mlp: Mlp | None
    parallel: bool = False
    """Whether the MLP reads the stream that enters the layer, and so does not see its heads."""


@dataclass(frozen=True)
class Transformer:
    token_embedding: Float[Tensor, "vocabulary d_model"]
    position_embedding: Float[Tensor, "pos d_model"] | None
    layers: tuple[Layer, ...]
    final_norm: Norm
    unembedding: Unembedding
    embedding_scale: float = 1.0

    @property
    def extra(self) -> str | None:
        """A feature beyond those of GPT-2, Pythia and Llama in fp32, if the model has one."""
        attentions = [layer.attention for layer in self.layers]
        features = {
            "weights in half precision": self.token_embedding.dtype in HALF_PRECISION,
            "scaled embeddings": self.embedding_scale != 1,
            "a sliding window": any(each.window for each in attentions),
            "a soft cap on attention scores": any(each.score_cap for each in attentions),
            "a norm on its queries": any(each.query_norm for each in attentions),
            "a norm after attention": any(each.output_norm for each in attentions),
        }
        return next((feature for feature, present in features.items() if present), None)

    def embed(self, tokens: Int[Tensor, "*rows"], positions: Int[Tensor, "..."]) -> Stream:
        stream = widened(functional.embedding(tokens, self.token_embedding))
        if self.embedding_scale != 1:
            stream = stream * self.embedding_scale
        if self.position_embedding is None:
            return stream
        return stream + functional.embedding(positions, self.position_embedding)
