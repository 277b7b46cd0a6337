"""The training pass: the shared layer functions, arranged to skip repeated work, with gradients.

A *node* is a distinct prefix of a row. All but attention runs once a node, and the last layer runs
only at the queries.
"""

from collections.abc import Callable

import torch
from einops import einsum
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.models.layers.transformer import Attention, Linear, Transformer

Edit = Callable[[str, int, Tensor, Int[Tensor, "node"]], Tensor]
"""From a kind (`head` or `mlp`), a layer, its output and the positions, to the output to use."""

_FEW_SYMBOLS = 4
"""Up to this vocabulary, the first layer's attention comes from a table."""
_LONGEST_TABLE = 1024
"""In positions times symbols. The table's size is the square of that."""
_SOME_SHARING = 0.95
"""With more nodes than this share of the tokens, copying them about costs more than it saves."""
_UNDERFLOW = 1e-20


class Nodes:
    """Finds the prefixes that a row shares with the row before it."""

    def __init__(self, tokens: Int[Tensor, "row pos"]) -> None:
        new = torch.ones_like(tokens, dtype=torch.bool)
        self._all, self._first = True, torch.arange(tokens.numel(), device=tokens.device)
        if tokens.is_cpu:  # a GPU would lose more by stopping to count them than it saves
            differs = (tokens[1:] != tokens[:-1]).cumsum(1) > 0
            if tokens.shape[1] + int(differs.sum()) <= _SOME_SHARING * tokens.numel():
                new[1:] = differs
                self._all, self._first = False, new.flatten().nonzero()[:, 0]
        self.index = ((new.flatten().cumsum(0) - 1).view_as(new) * new).cummax(0).values
        self.length = tokens.shape[1]
        self.positions = self._first % self.length

    def pack(self, values: Float[Tensor, "row pos ..."]) -> Float[Tensor, "node ..."]:
        flat = values.flatten(0, 1)
        return flat if self._all else flat.index_select(0, self._first)

    def spread(self, values: Float[Tensor, "node ..."]) -> Float[Tensor, "row pos ..."]:
        # Unlike indexing, `index_select` has a backward pass that is deterministic on a CPU.
        flat = values if self._all else values.index_select(0, self.index.flatten())
        return flat.unflatten(0, self.index.shape)


def fused_logits(
    model: Transformer,
    tokens: Int[Tensor, "row pos"],
    queries: Int[Tensor, "row target"],
    edit: Edit | None = None,
) -> Float[Tensor, "row target output"]:
    nodes = Nodes(tokens)
    positions = nodes.positions
    stream = model.embed(nodes.pack(tokens), positions)
    for index, layer in enumerate(model.layers):
        attention, last, written = layer.attention, index == len(model.layers) - 1, None
        if index == 0 and not last and not edit:
            written = _tabled_attention(model, tokens, nodes)
        if written is None:
            normed = attention.norm(stream)
            if last:
                asked = nodes.index.gather(1, queries).flatten()
                stream, positions = stream.index_select(0, asked), queries.flatten()
                heads = _heads_at_queries(attention, normed, nodes, asked, queries)
            else:
                heads = _heads_at_nodes(attention, normed, nodes)
            heads = edit("head", index, heads, positions) if edit else heads
            written = attention.write(heads)
        entering, stream = stream, stream + written
        if layer.mlp is not None:
            written = layer.mlp(entering if layer.parallel else stream)
            stream = stream + (edit("mlp", index, written, positions) if edit else written)
    return model.unembedding(model.final_norm(stream)).unflatten(0, queries.shape)


def _heads_at_nodes(
    attention: Attention, normed: Float[Tensor, "node d_model"], nodes: Nodes
) -> Float[Tensor, "node head d_head"]:
    asking = attention.rotate(attention.project("Q", normed), nodes.positions, nodes.length)
    return nodes.pack(_attend(attention, nodes.spread(asking), normed, nodes))


def _heads_at_queries(
    attention: Attention,
    normed: Float[Tensor, "node d_model"],
    nodes: Nodes,
    asked: Int[Tensor, "row*target"],
    queries: Int[Tensor, "row target"],
) -> Float[Tensor, "row*target head d_head"]:
    """`asked` holds the node of each query."""
    asking = attention.project("Q", normed.index_select(0, asked))
    asking = attention.rotate(asking, queries.flatten(), nodes.length).unflatten(0, queries.shape)
    visible = attention.sees(queries, torch.arange(nodes.length, device=queries.device))[:, None]
    return _attend(attention, asking, normed, nodes, visible).flatten(0, 1)


def _attend(
    attention: Attention,
    asking: Float[Tensor, "row query head d_head"],
    normed: Float[Tensor, "node d_model"],
    nodes: Nodes,
    visible: Bool[Tensor, "row 1 query pos"] | None = None,
) -> Float[Tensor, "row query head d_head"]:
    keys = attention.rotate(attention.project("K", normed), nodes.positions, nodes.length)
    keys, values = (nodes.spread(x).transpose(1, 2) for x in (keys, attention.project("V", normed)))
    return attention.attend(asking.transpose(1, 2), keys, values, visible).transpose(1, 2)


def worth_a_table(model: Transformer, nodes: Nodes) -> bool:
    """Whether the first layer's attention can be had by `attention_by_symbol`, and more cheaply."""
    symbols = len(model.token_embedding)
    if model.position_embedding is not None or symbols > _FEW_SYMBOLS or model.extra:
        return False
    if not nodes.positions.is_cpu:  # the check for underflow would stop a GPU
        return False
    if model.layers[0].attention.slopes is not None:
        return False
    return nodes.length * symbols <= min(len(nodes.positions), _LONGEST_TABLE)


def attention_by_symbol(
    queries: Float[Tensor, "pos symbol head d_head"],
    keys: Float[Tensor, "pos symbol head d_head"],
    tokens: Int[Tensor, "row pos"],
    nodes: Nodes,
) -> Float[Tensor, "symbol node head"] | None:
    """Each head's attention on all the tokens that hold each symbol, or None if it underflows.

    The queries, which are already scaled, and the keys depend only on a position and a symbol. So
    their scores are computed once for all rows.
    """
    (length, symbols, heads, _), device = queries.shape, tokens.device
    every = torch.arange(length, device=device)
    # The query at position q holds symbol a, and the key at position k holds symbol b.
    scores = einsum(queries, keys, "q a h d, k b h d -> b k q a h")
    scores = scores.masked_fill((every[:, None] > every)[..., None, None], -torch.inf)
    weights = (scores - scores.detach().amax((0, 1))).exp()
    present = tokens == torch.arange(symbols, device=device)[:, None, None]
    mass = torch.bmm(present.to(weights.dtype), weights.flatten(2))
    own = torch.arange(tokens.numel(), device=device).view_as(tokens) * symbols + tokens
    mass = mass.view(symbols, -1, heads).index_select(1, nodes.pack(own))
    total = mass.sum(0)
    return mass / total if total.min() > _UNDERFLOW else None


def _tabled_attention(
    model: Transformer, tokens: Int[Tensor, "row pos"], nodes: Nodes
) -> Float[Tensor, "node d_model"] | None:
    """The first attention's output, or None if it cannot be had this way, or not more cheaply.

    Without learned positions, a head's output is a mix of one vector for each symbol.
    """
    attention, symbols, length = model.layers[0].attention, len(model.token_embedding), nodes.length
    if attention.groups != attention.heads or not worth_a_table(model, nodes):
        return None
    normed, every = attention.norm(model.token_embedding), torch.arange(length).to(tokens.device)
    grid, positions = normed.repeat(length, 1), every.repeat_interleave(symbols)
    queries, keys = (
        attention.rotate(attention.project(part, grid), positions, length).unflatten(
            0, (length, -1)
        )
        for part in "QK"
    )
    if (mass := attention_by_symbol(queries * attention.scale, keys, tokens, nodes)) is None:
        return None
    values = attention.project("V", normed)
    outputs = einsum(values, attention.output_by_head, "b h d, h d m -> b h m").flatten(0, 1)
    return Linear(outputs, attention.output.bias)(mass.transpose(0, 1).flatten(1))
