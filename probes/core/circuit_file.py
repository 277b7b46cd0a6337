"""`circuit.json`: a circuit's components and edges, as the other commands accept it.

A file in MIB's format is read too.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from pydantic import TypeAdapter, ValidationError

from circuits.errors import InputError, first_line
from probes.core.edge_graph import EdgeGraph, EdgeIds
from probes.core.graph import Circuit, Component, Edge, edges_among, for_each_head
from probes.core.mib import MibGraph, parse_mib, require_same_shape

FILE, FORMAT = "circuit.json", 1
_MAX_BYTES = 500_000_000


@dataclass(frozen=True)
class Origin:
    """What chose a circuit. Anything that is not known is None."""

    model: str | None = None
    weights: str | None = None
    """A digest of that model's weights."""
    prompts: list[str] | None = None
    """A digest of each prompt that had a say."""

    @classmethod
    def of(cls, model: str | None, weights: str | None, prompts: Iterable[str] | None) -> Self:
        return cls(model, weights, None if prompts is None else sorted(prompts))

    @property
    def seen(self) -> frozenset[str] | None:
        return None if self.prompts is None else frozenset(self.prompts)

    def same_weights(self, digest: str) -> bool | None:
        return None if self.weights is None else self.weights == digest


@dataclass(frozen=True)
class SavedCircuit:
    components: tuple[Component, ...]
    ablation: str
    origin: Origin
    edges: tuple[Edge, ...] | None = None
    """For an edge circuit, the only connections that are kept."""
    states_ablation: bool = True
    """False if the file names none, so that `ablation` is only the usual one."""
    mib: MibGraph | None = None
    per_head: bool = False
    """Whether an edge into K or V reaches one head alone, rather than its whole group."""
    same_weights: bool | None = None
    """As those of the model that it is used in, if that is known."""

    def used_in(self, weights_digest: str) -> Self:
        return replace(self, same_weights=self.origin.same_weights(weights_digest))

    def to_record(self) -> dict[str, Any]:
        record = {"components": [c.name for c in self.components], "ablation": self.ablation}
        edges = {} if self.edges is None else {"edges": [edge.name for edge in self.edges]}
        return record | {"model": self.origin.model, "same_weights": self.same_weights} | edges

    def edge_ids(self, graph: EdgeGraph, flag: str) -> EdgeIds:
        """Refuses a circuit of another model. One of components keeps every edge among them."""
        edges = edges_among(self.components, graph.sizes) if self.edges is None else self.edges
        try:
            if self.mib is not None:
                require_same_shape(self.mib, graph.sizes)
                graph.ids(self.mib.scores or ())
                graph.ids(Edge(node, None) for node in self.mib.node_scores or ())
            widened = {each for edge in edges for each in for_each_head(edge, graph.sizes)}
            if self.per_head and widened != set(edges):
                raise InputError("it keeps the keys or values of only some heads of a group")
            return graph.ids(edges)
        except InputError as error:
            raise InputError(f"{flag}: {error}") from None

    def edge_scores(self, graph: EdgeGraph) -> Float[np.ndarray, "edge"] | None:
        """For every edge of the graph, if the file has any."""
        if self.mib is None or self.mib.scores is None:
            return None
        scores = np.zeros(len(graph))
        scores[list(map(graph.id_of, self.mib.scores))] = list(self.mib.scores.values())
        return scores

    def node_scores(self, graph: EdgeGraph) -> Float[np.ndarray, "sender"] | None:
        """For every sender of the graph, if the file has any. NaN stands for no score."""
        if self.mib is None or self.mib.node_scores is None:
            return None
        return np.array([self.mib.node_scores.get(sender, np.nan) for sender in graph.senders])


def circuit_record(results: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        **{key: results["run"][key] for key in ("model", "revision", "task")},
        "ablation": results["run"]["flags"]["ablation"],
        **{key: results[key] for key in ("level", "circuit", "found", "kept") if key in results},
        **{key: results[key] for key in ("per_head", "origin") if results.get(key)},
        "edges": results["edges"].get("named"),
        **({"exact": results["exact"]} if "exact" in results else {}),
    }


def circuit_path(path: Path) -> Path:
    """A folder stands for the circuit file in it."""
    return path / FILE if path.is_dir() else path


def read_circuit(path: Path, flag: str = "--circuit", may_be_ranking: bool = False) -> SavedCircuit:
    """Also from the folder that holds it. One written by hand needs only `circuit` or `edges`.

    `may_be_ranking` admits a file in MIB's format that scores the edges and keeps none.
    """
    path = circuit_path(path)
    try:
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{flag} {path} is not a circuit file")
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {first_line(error)}") from error
    return _parse(stored, str(path), may_be_ranking)


def circuit_from_results(results: Mapping[str, Any]) -> SavedCircuit:
    """The circuit in the results of a search, or in a dictionary shaped like `circuit.json`."""
    return _parse(dict(results), "circuit")


def _parse(stored: Any, source: str, may_be_ranking: bool = False) -> SavedCircuit:
    fields = stored if isinstance(stored, dict) else {}
    if "run" in fields and "circuit" in fields:  # the whole results of a search
        try:
            fields = circuit_record(fields)
        except (LookupError, TypeError, AttributeError):
            raise InputError(f"{source} is damaged: it is not the results of a search") from None
    if fields.get("format", FORMAT) != FORMAT:
        found = str(fields["format"])[:20]
        raise InputError(f"{source} has format {found}; this release reads {FORMAT}")
    in_mib_format = any(isinstance(fields.get(key), dict) for key in ("edges", "nodes"))
    mib = parse_mib(fields, source) if in_mib_format else None
    # A search for heads and MLPs also lists edges, but only to describe their wiring.
    searched_nodes = (
        fields.get("level", "nodes" if {"format", "revision", "circuit"} <= set(fields) else None)
        == "nodes"
    )
    if mib is not None:
        if not mib.kept and not (may_be_ranking and (mib.scores or mib.node_scores)):
            raise InputError(f"{source} holds no circuit: none of its edges is in_graph")
        circuit = Circuit.of_edges(mib.kept)
    elif fields.get("neurons"):
        raise InputError(f"{source} lists neurons; a circuit has heads and MLPs")
    elif not searched_nodes and (fields.get("edges") is not None or fields.get("level") == "edges"):
        names = _names(fields.get("edges") or [], "edges", '{"edges": ["embed -> L0H1.V"]}', source)
        circuit = Circuit.of_edges(map(Edge.parse, names))
    else:
        names = _names(fields.get("circuit"), "components", '{"circuit": ["L0H1"]}', source)
        circuit = Circuit(tuple(dict.fromkeys(map(Component.parse, names))))
    for neuron in (component for component in circuit.components if component.kind == "neuron"):
        raise InputError(f"{source} lists the neuron {neuron}; a circuit has heads and MLPs")
    stated = fields.get("ablation") is not None
    ablation = str(fields["ablation"]) if stated else "mean"
    per_head, origin = in_mib_format or bool(fields.get("per_head")), _origin(fields, source)
    return SavedCircuit(circuit.components, ablation, origin, circuit.edges, stated, mib, per_head)


def _origin(fields: Mapping[str, Any], source: str) -> Origin:
    stored = fields.get("origin", {"model": fields.get("model")})
    try:
        return TypeAdapter(Origin).validate_python(stored)
    except ValidationError:
        raise InputError(f"{source} is damaged: its model or origin cannot be read") from None


def _names(names: Any, what: str, example: str, source: str) -> list[str]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{source} needs a list of {what}, as in {example}")
    if not names:
        raise InputError(f"{source} holds no circuit: its list of {what} is empty")
    return names
