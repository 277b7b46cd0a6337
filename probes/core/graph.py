"""The parts of a model, the edges between them, and circuits. Each parses what it prints."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from circuits.errors import InputError

if TYPE_CHECKING:
    from circuits.models.adapter import Sizes

_COMPONENT = re.compile(r"L(\d{1,6})(?:([HN])(\d{1,7})|MLP)", re.IGNORECASE)
_EDGE = re.compile(r"(\w+)\s*(?:->|→)\s*(\w+)(?:\.([QKV]))?", re.IGNORECASE)
_ORDER_IN_LAYER = ("resid", "head", "neuron", "mlp")


class Site(NamedTuple):
    """An activation of one layer. Its shape is [batch, position] followed by:

    resid     [d_model]        the residual stream entering the layer
    Q, K, V   [head, d_head]   queries, keys and values before RoPE; only in the fast engine
    pattern   [head, key]      attention weights
    head      [head, d_head]   each head's mix of values, TransformerLens's `hook_z`
    mlp_in    [d_model]        the residual stream that the MLP reads, before its norm
    neurons   [d_mlp]          the MLP's activations, after the activation function
    mlp       [d_model]        the MLP's output
    """

    kind: Literal["resid", "Q", "K", "V", "pattern", "head", "mlp_in", "neurons", "mlp"]
    layer: int


@dataclass(frozen=True)
class Component:
    """A head (`L2H3`), an MLP (`L2MLP`), a neuron (`L2N5`) or the stream entering a layer."""

    kind: Literal["head", "mlp", "neuron", "resid"]
    layer: int
    index: int | None = None
    """Which head or neuron of the layer."""

    @property
    def head(self) -> int | None:
        return self.index if self.kind == "head" else None

    @property
    def site(self) -> Site:
        """The activation that holds this component's output."""
        return Site("neurons" if self.kind == "neuron" else self.kind, self.layer)

    @property
    def name(self) -> str:
        if self == EMBEDDING:
            return "embed"
        part = self.kind.upper() if self.index is None else f"{self.kind[0].upper()}{self.index}"
        return f"L{self.layer}{part}"

    def __str__(self) -> str:
        return self.name

    def to_record(self) -> str:
        return self.name

    def __lt__(self, other: Component) -> bool:
        """Components sort in the order in which the model computes them."""
        first, second = (
            (c.layer, _ORDER_IN_LAYER.index(c.kind), c.index or 0) for c in (self, other)
        )
        return first < second

    @classmethod
    def parse(cls, name: str) -> Self:
        match = _COMPONENT.fullmatch(name.strip())
        if match is None:
            raise InputError(f"{name[:40]!r} is not a component; write them as L0H1, L0MLP or L0N5")
        layer, letter, index = match.groups()
        if letter is None:
            return cls("mlp", int(layer))
        return cls("head" if letter.upper() == "H" else "neuron", int(layer), int(index))


EMBEDDING = Component("resid", 0)


@dataclass(frozen=True)
class Edge:
    """What `sender` writes to the residual stream, as one input of `receiver` reads it.

    It prints as `L0MLP -> L1H2.K`. With grouped queries, the heads of a group share one K and one V
    input, which go by the name of the group's first head.
    """

    sender: Component
    receiver: Component | None
    """None stands for the logits."""
    port: Literal["Q", "K", "V", ""] = ""
    """Which of a head's inputs."""

    @property
    def target(self) -> str:
        return "logits" if self.receiver is None else self.receiver.name

    @property
    def name(self) -> str:
        return f"{self.sender.name} -> {self.target}" + (f".{self.port}" if self.port else "")

    def __str__(self) -> str:
        return self.name

    def to_record(self) -> str:
        return self.name

    @classmethod
    def parse(cls, name: str) -> Self:
        problem = InputError(
            f"{name[:60]!r} is not an edge; write them as 'embed -> L0H1.V', "
            "'L0H1 -> L1MLP' or 'L1MLP -> logits'"
        )
        if (match := _EDGE.fullmatch(name.strip())) is None:
            raise problem
        start, end = match[1].lower(), match[2].lower()
        port: Any = (match[3] or "").upper()
        try:
            sender = EMBEDDING if start == "embed" else Component.parse(start)
            receiver = None if end == "logits" else Component.parse(end)
        except InputError:
            raise problem from None
        into = "logits" if receiver is None else receiver.kind
        if "neuron" in (sender.kind, into) or bool(port) != (into == "head"):
            raise problem
        return cls(sender, receiver, port)


@dataclass(frozen=True)
class Circuit:
    """Some of a model's components, in the model's order. It prints as `L0H1, L1MLP`."""

    components: tuple[Component, ...]
    edges: tuple[Edge, ...] | None = None
    """For an edge circuit, the only connections that are kept. It prints as a list of these."""

    @classmethod
    def of_components(cls, components: Iterable[Component]) -> Self:
        return cls(tuple(sorted(set(components))))

    @classmethod
    def of_edges(cls, edges: Iterable[Edge]) -> Self:
        kept = tuple(dict.fromkeys(edges))
        ends = {end for edge in kept for end in (edge.sender, edge.receiver) if end is not None}
        return cls(tuple(sorted(ends - {EMBEDDING})), kept)

    def __str__(self) -> str:
        return ", ".join(map(str, self.components if self.edges is None else self.edges))

    @classmethod
    def parse(cls, text: str) -> Self:
        names = [name for name in text.split(",") if name.strip()]
        if any("->" in name or "→" in name for name in names):
            return cls.of_edges(map(Edge.parse, names))
        return cls.of_components(map(Component.parse, names))


def components_of(sizes: Sizes) -> list[Component]:
    """Every head and MLP of a model, in the order in which it computes them."""
    found = []
    for layer in range(sizes.layers):
        found += [Component("head", layer, head) for head in range(sizes.heads)]
        found += [Component("mlp", layer)] if sizes.d_mlp else []
    return found


def reading_heads(edge: Edge, sizes: Sizes) -> range:
    """The query heads that an edge into a head reaches: one, or for K and V its whole group."""
    assert edge.receiver is not None and edge.receiver.head is not None
    size = 1 if edge.port == "Q" else sizes.heads // sizes.groups
    first = edge.receiver.head // size * size
    return range(first, first + size)


def for_each_head(edge: Edge, sizes: Sizes) -> list[Edge]:
    """An edge into a group's K or V as one for each of its heads. Any other stays as it is."""
    if edge.receiver is None or not edge.port:
        return [edge]
    heads = (Component("head", edge.receiver.layer, head) for head in reading_heads(edge, sizes))
    return [Edge(edge.sender, head, edge.port) for head in heads]


def edges_among(members: Sequence[Component], sizes: Sizes) -> list[Edge]:
    """Every edge among the embedding, these heads and MLPs, and the logits."""
    senders = [EMBEDDING, *members]

    def sees(receiver: Component, sender: Component) -> bool:
        if sender == EMBEDDING or sender.layer < receiver.layer:
            return True
        kinds = (sender.kind, receiver.kind)
        return sender.layer == receiver.layer and kinds == ("head", "mlp") and not sizes.parallel

    def edge(sender: Component, receiver: Component, port: Any) -> Edge:
        if port:
            first = reading_heads(Edge(sender, receiver, port), sizes).start
            receiver = Component("head", receiver.layer, first)
        return Edge(sender, receiver, port)

    inner = (
        edge(sender, receiver, port)
        for receiver in members
        for port in ("QKV" if receiver.kind == "head" else [""])
        for sender in senders
        if sees(receiver, sender)
    )
    return [*dict.fromkeys(inner), *(Edge(sender, None) for sender in senders)]
