"""Sites: the parts of a model, and the edges between them. Each parses what it prints."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from pydantic_core import core_schema

from circuits.models.layers.sizes import Sizes
from circuits.support.errors import InputError

LAST, OTHER = "last", "other"
"""The places that are no span: where the answer is predicted, and all tokens without a name."""

_COMPONENT = re.compile(r"L(\d{1,6})(?:([HN])(\d{1,7})|(MLP|RESID))", re.IGNORECASE)
_EDGE = re.compile(r"(\w+)\s*(?:->|→)\s*(\w+)(?:\.([QKV]))?(?:\s*@\s*(.+))?", re.IGNORECASE)
_HOW_TO_WRITE = {
    "Site": "a site; write them as L0H1, L0MLP, L0N5 or 'L0H1 -> L1H2.V'",
    "Component": "a component; write them as L0H1, L0MLP or L0N5",
    "Edge": "an edge; write them as 'embed -> L0H1.V', 'L0H1 -> L1MLP' or 'L1MLP -> logits'",
}
_ORDER_IN_LAYER = ("resid", "head", "neuron", "mlp")


class Tap(NamedTuple):
    """Where an engine reads or edits an activation. Its shape is [batch, position] followed by:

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


class Site(ABC):
    """Anything that can be patched, or kept in a circuit: a `Component` or an `Edge`."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def ends(self) -> tuple[Component, ...]:
        """The components that it involves. The first is the one whose output it carries."""

    @abstractmethod
    def require_in(self, sizes: Sizes) -> None:
        """Refuse a site that a model of these sizes lacks."""

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        """In results, a site is stored as its name."""

        def read(name: Any) -> Site:
            try:
                return cls.parse(name)
            except InputError as error:
                raise ValueError(str(error)) from None

        as_name = core_schema.to_string_ser_schema(when_used="json")
        return core_schema.no_info_plain_validator_function(read, serialization=as_name)

    @classmethod
    def parse(cls, name: str | Site) -> Self:
        """A subclass refuses the other kind of site."""
        site = _parsed(name.strip()) if isinstance(name, str) else name
        if not isinstance(site, cls):
            raise InputError(f"{str(name)[:60]!r} is not {_HOW_TO_WRITE[cls.__name__]}")
        return site

    @classmethod
    def parse_all(cls, *given: Any) -> tuple[Self, ...]:
        """Each once, from sites, from names with commas between them, and from lists of either."""
        found: list[Self] = []
        for each in given:
            if isinstance(each, str):
                found += map(cls.parse, _split(each))
            else:
                found += cls.parse_all(*each) if isinstance(each, Iterable) else [cls.parse(each)]
        return tuple(dict.fromkeys(found))


@dataclass(frozen=True, repr=False)
class Component(Site):
    """A head (`L2H3`), an MLP (`L2MLP`), a neuron (`L2N5`) or a layer's input (`L2RESID`)."""

    kind: Literal["head", "mlp", "neuron", "resid"]
    layer: int
    index: int | None = None
    """Which head or neuron of the layer."""

    @property
    def head(self) -> int | None:
        return self.index if self.kind == "head" else None

    @property
    def whole(self) -> Component:
        """A neuron's MLP. Anything else is itself."""
        return Component("mlp", self.layer) if self.kind == "neuron" else self

    @property
    def tap(self) -> Tap:
        """The activation that holds this component's output."""
        return Tap("neurons" if self.kind == "neuron" else self.kind, self.layer)

    @property
    def name(self) -> str:
        if self == EMBEDDING:
            return "embed"
        part = self.kind.upper() if self.index is None else f"{self.kind[0].upper()}{self.index}"
        return f"L{self.layer}{part}"

    @property
    def ends(self) -> tuple[Component, ...]:
        return (self,)

    def require_in(self, sizes: Sizes) -> None:
        counts = {"head": sizes.heads, "mlp": bool(sizes.d_mlp), "neuron": sizes.d_mlp, "resid": 1}
        if self.kind == "neuron" and (sizes.experts or not sizes.d_mlp):
            raise InputError(f"the model has no dense MLPs, and so no {self}")
        if self.layer >= sizes.layers or (self.index or 0) >= counts[self.kind]:
            last = components_of(sizes)[-1]
            if self.kind == "neuron":
                last = Component("neuron", last.layer, sizes.d_mlp - 1)
            raise InputError(f"the model has no {self}; its last is {last}")

    def __lt__(self, other: Component) -> bool:
        """Components sort in the order in which the model computes them."""
        first, second = (
            (c.layer, _ORDER_IN_LAYER.index(c.kind), c.index or 0) for c in (self, other)
        )
        return first < second


EMBEDDING = Component("resid", 0)


@dataclass(frozen=True, repr=False)
class Edge(Site):
    """What `sender` writes to the residual stream, as one input of `receiver` reads it.

    It prints as `L0MLP -> L1H2.K`. With grouped queries, the heads of a group share one K and one V
    input, which go by the name of the group's first head.
    """

    sender: Component
    receiver: Component | None
    """None stands for the logits."""
    port: Literal["Q", "K", "V", ""] = ""
    """Which of a head's inputs."""
    at: str | None = None
    """The place at which the receiver reads the sender, as in `L5H5 -> L8H6.V @ S2`. Without one,
    the edge holds everywhere."""

    @property
    def whole(self) -> Edge:
        """The same edge at every place."""
        return Edge(self.sender, self.receiver, self.port)

    @property
    def target(self) -> str:
        return "logits" if self.receiver is None else self.receiver.name

    @property
    def name(self) -> str:
        port, place = f".{self.port}" if self.port else "", f" @ {self.at}" if self.at else ""
        return f"{self.sender.name} -> {self.target}{port}{place}"

    @property
    def ends(self) -> tuple[Component, ...]:
        return (self.sender,) if self.receiver is None else (self.sender, self.receiver)

    def require_in(self, sizes: Sizes) -> None:
        for end in self.ends:
            end.require_in(sizes)
        if self.receiver is not None and not _reads(self.receiver, self.sender, sizes):
            raise InputError(f"the model has no edge {self}: {self.sender} does not come first")


def _split(text: str) -> list[str]:
    """At each comma, but for one that is part of a place's name."""
    names: list[str] = []
    for piece in filter(str.strip, text.split(",")):
        if names and "@" in names[-1] and _parsed(piece.strip()) is None:
            names[-1] += f",{piece}"
        else:
            names.append(piece)
    return names


def _parsed(name: str) -> Site | None:
    if (match := _EDGE.fullmatch(name)) is None:
        return _component(name)
    sender, receiver = _component(match[1]), _component(match[2])
    port: Any = (match[3] or "").upper()
    if sender is None or (sender != EMBEDDING and sender.kind not in ("head", "mlp")):
        return None
    if receiver is None:
        return (
            Edge(sender, None, "", match[4]) if match[2].lower() == "logits" and not port else None
        )
    fits = receiver.kind == ("head" if port else "mlp")
    return Edge(sender, receiver, port, match[4]) if fits else None


def _component(name: str) -> Component | None:
    if (match := _COMPONENT.fullmatch(name)) is None:
        return EMBEDDING if name.lower() == "embed" else None
    layer, letter, index, whole = match.groups()
    if whole:
        return Component("mlp" if whole.upper() == "MLP" else "resid", int(layer))
    return Component("head" if letter.upper() == "H" else "neuron", int(layer), int(index))


def _reads(receiver: Component, sender: Component, sizes: Sizes) -> bool:
    """Whether the sender's output is in the stream by the time that the receiver reads it."""
    if sender == EMBEDDING or sender.layer < receiver.layer:
        return True
    kinds = (sender.kind, receiver.kind)
    return sender.layer == receiver.layer and kinds == ("head", "mlp") and not sizes.parallel


def components_of(sizes: Sizes) -> list[Component]:
    """Every head and MLP of a model, in the order in which it computes them."""
    found = []
    for layer in range(sizes.layers):
        found += [Component("head", layer, head) for head in range(sizes.heads)]
        found += [Component("mlp", layer)] if sizes.d_mlp else []
    return found


def neurons_among(sites: Iterable[Site]) -> tuple[Component, ...]:
    """In the model's order."""
    return tuple(sorted(x for x in sites if isinstance(x, Component) and x.kind == "neuron"))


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
    return [Edge(edge.sender, head, edge.port, edge.at) for head in heads]


def edges_among(members: Sequence[Component], sizes: Sizes) -> list[Edge]:
    """Every edge among the embedding, these heads and MLPs, and the logits."""
    senders = [EMBEDDING, *members]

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
        if _reads(receiver, sender, sizes)
    )
    return [*dict.fromkeys(inner), *(Edge(sender, None) for sender in senders)]
