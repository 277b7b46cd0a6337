"""An edge circuit as a model of its own, fast enough to run on a million prompts of one length.

`EdgeRunner` runs the intact model beside the circuit, and keeps a replacement for every example.
Here the replacements depend on position alone, and only the circuit's logits are wanted, so:

- the empty circuit's residual stream is one table for all prompts;
- a head or MLP that does not reach the logits is not run;
- all but attention runs once for each distinct prefix, and the last layer only at the queries;
- ports with the same senders share their input and its norm;
- a port that hears only the embedding runs once for each position and symbol.

A model with a feature that the trainer never gives, such as a sliding window, runs the plain twin.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.models.layers.fused import Nodes, attention_by_symbol, worth_a_table
from circuits.models.layers.transformer import Linear, Transformer
from circuits.models.small.forward import Logits, ScoredPass, WithOwnPass
from circuits.tasks.examples import Example, Target
from probes.engine import Engine, Mean, Zero
from probes.engine.batches import Batch
from probes.engine.blocks import Trace
from probes.engine.edges.twin import PlainTwin
from probes.graph.edge_graph import EdgeGraph, EdgeIds, Port
from probes.graph.sites import EMBEDDING, Component, Tap

Senders = tuple[Component, ...]
Stream = Float[Tensor, "node d_model"]
Head = Float[Tensor, "node d_head"]


@dataclass(frozen=True)
class _Circuit:
    transformer: Transformer
    senders: dict[Port, Senders]
    """Every head of a group has an entry for the K and V ports that they share."""
    live: set[Component]
    empty: Trace
    """The run of the empty circuit, on one row that stands for all."""
    narrowed: dict[int, tuple[Bool[Tensor, "d_mlp"], Float[Tensor, "1 pos d_mlp"]]]
    """For each layer whose MLP keeps only some neurons: which, and what replaces the others."""


class EdgeModel(WithOwnPass):
    """For prompts of `length` tokens, which may be cut short after their last query."""

    group_scale = 3  # it runs head by head, in many small operations

    def __init__(
        self,
        engine: Engine,
        edges: EdgeIds,
        replacement: Mean | Zero,
        length: int,
        neurons: Collection[Component] = (),
    ) -> None:
        super().__init__()
        self.model, self._engine, self._edges = engine.model, engine, edges
        self._replacement, self._length, self._neurons = replacement, length, neurons
        self._graph = EdgeGraph(engine.sizes)

    def forward(self, tokens: Int[Tensor, "row pos"]) -> Float[Tensor, "row pos output"]:
        """The reference: the model's own forward pass with a hook on every port, row by row."""
        kept = torch.zeros(len(self._graph), dtype=self._engine.dtype, device=tokens.device)
        kept[self._edges] = 1
        prompts = map(self._as_example, tokens.tolist())
        twins = (
            PlainTwin(self._engine, x, self._replacement, None, self._neurons) for x in prompts
        )
        normed = [twin.normed(kept) for twin in twins]
        return self._engine.unembedding(torch.stack(normed)[:, : tokens.shape[1]])

    @torch.no_grad()
    def fast_pass(self) -> ScoredPass | None:
        engine, graph, edges, length = self._engine, self._graph, self._edges, self._length
        if (transformer := engine.transformer).extra:
            return None
        senders: dict[Port, Senders] = dict.fromkeys(graph.ports, ())
        for edge in graph.edges(np.sort(edges[graph.connected(edges, from_embedding=False)])):
            senders[edge.receiver, edge.port] += (edge.sender,)
        batch = Batch.of([self._as_example([])], length, engine.device)
        found = self._replacement.values(engine, batch, engine.outputs)
        for port, readers in zip(graph.ports, graph.readers, strict=True):
            senders |= {(graph.senders[reader], port[1]): senders[port] for reader in readers}
        live = set().union(*senders.values())
        masks = engine.neuron_masks(self._neurons)
        others = self._replacement.values(engine, batch, [Tap("neurons", x) for x in masks])
        narrowed = {tap.layer: (masks[tap.layer], values) for tap, values in others.items()}
        empty = Trace.of_outputs(transformer, found)
        circuit = _Circuit(transformer, senders, live, empty, narrowed)
        return lambda tokens, queries: _Pass(circuit, tokens).logits(queries)

    def _as_example(self, tokens: list[int]) -> Example:
        """Padded to the whole length, since a mean goes by the distance from the prompt's end."""
        padding = [0] * (self._length - len(tokens))
        return Example((*tokens, *padding), (Target(self._length - 1, 0, 0),))


@dataclass
class _Points:
    """Some places in the prompts, with each sender's output there less its replacement."""

    positions: Int[Tensor, "node"]
    changes: dict[Component, Stream]

    def pick(self, table: Float[Tensor, "1 pos width"]) -> Float[Tensor, "node width"]:
        return table[0].index_select(0, self.positions)

    def read(self, empty: Float[Tensor, "1 pos d_model"], senders: Senders) -> Stream:
        stream = self.pick(empty)
        for sender in senders:
            stream += self.changes[sender]
        return stream


class _Pass:
    """One run of some prompts."""

    def __init__(self, circuit: _Circuit, tokens: Int[Tensor, "row pos"]) -> None:
        self._circuit, self._tokens, self._nodes = circuit, tokens, Nodes(tokens)
        self._at_nodes = self._embedded(self._nodes.pack(tokens), self._nodes.positions)
        self._grid: _Points | None = None
        """Every symbol at every position, if those are few."""
        if worth_a_table(circuit.transformer, self._nodes):
            symbols = len(circuit.transformer.token_embedding)
            cells = torch.arange(tokens.shape[1] * symbols, device=tokens.device)
            self._grid = self._embedded(cells % symbols, cells // symbols)
            self._cells = self._nodes.positions * symbols + self._nodes.pack(tokens)
        self._normed: dict[tuple[int, Senders], Stream] = {}

    def logits(self, queries: Int[Tensor, "row target"]) -> Logits:
        circuit, points = self._circuit, self._at_nodes
        for depth, layer in enumerate(circuit.transformer.layers):
            last, tap = layer is circuit.transformer.layers[-1], Tap("head", depth)
            if last:
                asked = self._nodes.index.gather(1, queries).flatten()
                changes = {sender: x.index_select(0, asked) for sender, x in points.changes.items()}
                points = _Points(queries.flatten(), changes)
            for index in range(layer.attention.heads):
                if (head := Component("head", depth, index)) in circuit.live:
                    mixed = None if last else self._by_table(head)
                    mixed = (
                        self._attend(head, queries if last else None) if mixed is None else mixed
                    )
                    mixed = mixed - points.pick(circuit.empty[tap][:, :, index])
                    points.changes[head] = Linear(layer.attention.output_by_head[index])(mixed)
            if layer.mlp is not None and (mlp := Component("mlp", depth)) in circuit.live:
                empty = circuit.empty.mlp_input(circuit.transformer, depth)
                neurons = layer.mlp.neurons(points.read(empty, circuit.senders[mlp, ""]))
                if depth in circuit.narrowed:
                    kept, others = circuit.narrowed[depth]
                    neurons = neurons.where(kept, points.pick(others).to(neurons.dtype))
                output = layer.mlp.write(neurons)
                output -= points.pick(circuit.empty[mlp.tap])
                points.changes[mlp] = output
        final = points.read(circuit.empty.output[:, 0], circuit.senders[None, ""])
        logits = circuit.transformer.unembedding(circuit.transformer.final_norm(final))
        return logits.unflatten(0, queries.shape)

    def _embedded(self, tokens: Int[Tensor, "node"], positions: Int[Tensor, "node"]) -> _Points:
        replaced = self._circuit.empty[EMBEDDING.tap][0].index_select(0, positions)
        change = self._circuit.transformer.embed(tokens, positions) - replaced
        return _Points(positions, {EMBEDDING: change})

    def _attend(self, head: Component, queries: Int[Tensor, "row target"] | None) -> Head:
        """The head's mix of values: at the `queries`, or else at every node."""
        nodes, visible = self._nodes, None
        places = dict.fromkeys("QKV", nodes.index)
        if queries is not None:
            places["Q"] = nodes.index.gather(1, queries)
            distinct = queries[:1] if (queries == queries[:1]).all() else queries
            visible = (
                torch.arange(nodes.length, device=queries.device) <= distinct[:, None, :, None]
            )
        inputs = []
        for part, at in places.items():
            projected, points = self._project(head, part)
            rows = at if points is self._at_nodes else self._cells[at]
            inputs.append(projected.index_select(0, rows.flatten()).unflatten(0, at.shape)[:, None])
        attention = self._circuit.transformer.layers[head.layer].attention
        own = attention.of_heads([head.index or 0])
        mixed = own.attend(inputs[0], inputs[1], inputs[2], visible)[:, 0]
        return nodes.pack(mixed) if queries is None else mixed.flatten(0, 1)

    def _by_table(self, head: Component) -> Head | None:
        """The same at every node, if the head mixes one vector for each symbol."""
        if head.layer or self._grid is None or not self._circuit.senders[head, "V"]:
            return None
        shape = self._nodes.length, -1
        queries, keys, values = (self._project(head, p)[0].unflatten(0, shape) for p in "QKV")
        queries = queries * self._circuit.transformer.layers[0].attention.scale
        mass = attention_by_symbol(queries[:, :, None], keys[:, :, None], self._tokens, self._nodes)
        return None if mass is None else mass[..., 0].T @ values[0]

    def _project(self, head: Component, part: str) -> tuple[Head, _Points]:
        """The head's queries, keys or values, and the points that they are for."""
        attention = self._circuit.transformer.layers[head.layer].attention
        senders = self._circuit.senders[head, part]
        points = self._grid if self._grid and set(senders) <= {EMBEDDING} else self._at_nodes
        if (key := (head.layer, senders)) not in self._normed:
            empty = self._circuit.empty[Tap("resid", head.layer)]
            self._normed[key] = attention.norm(points.read(empty, senders))
        index = (head.index or 0) // (1 if part == "Q" else attention.heads // attention.groups)
        projected = attention.project_one(part, index, self._normed[key])
        if part != "V":
            turned = attention.rotate(projected[:, None], points.positions, self._nodes.length)
            projected = turned[:, 0]
        return projected, points
