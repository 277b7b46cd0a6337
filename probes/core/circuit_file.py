"""`circuit.json`: a circuit's components and edges, as the other commands accept it.

A file in MIB's format is read too.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from circuits.errors import InputError, first_line
from probes.core.edge_graph import EdgeGraph, EdgeIds
from probes.core.graph import Circuit, Component, Edge, edges_among
from probes.core.mib import MibGraph, parse_mib, require_same_shape

FILE, FORMAT = "circuit.json", 1
_MAX_BYTES = 500_000_000


class SavedCircuit(NamedTuple):
    components: tuple[Component, ...]
    ablation: str
    model: str | None
    edges: tuple[Edge, ...] | None = None
    """For an edge circuit, the only connections that are kept."""
    states_ablation: bool = True
    """False if the file names none, so that `ablation` is only the usual one."""
    mib: MibGraph | None = None

    def to_record(self) -> dict[str, Any]:
        record = {"components": [c.name for c in self.components]}
        edges = {} if self.edges is None else {"edges": [edge.name for edge in self.edges]}
        return record | {"ablation": self.ablation, "model": self.model} | edges

    def edge_ids(self, graph: EdgeGraph, flag: str) -> EdgeIds:
        """Refuses a circuit of another model. One of components keeps every edge among them."""
        edges = edges_among(self.components, graph.sizes) if self.edges is None else self.edges
        try:
            if self.mib is not None:
                require_same_shape(self.mib, graph.sizes)
                graph.ids(self.mib.scores or ())
            return graph.ids(edges)
        except InputError as error:
            raise InputError(f"{flag}: {error}") from None

    def edge_scores(self, graph: EdgeGraph) -> Float[np.ndarray, "edge"] | None:
        """For every edge of the graph, if the file has any. A group gets its heads' mean."""
        if self.mib is None or self.mib.scores is None:
            return None
        ids, scores = list(map(graph.id_of, self.mib.scores)), list(self.mib.scores.values())
        return np.bincount(ids, scores, len(graph)) / np.bincount(ids, None, len(graph)).clip(1)


def circuit_record(results: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        **{key: results["run"][key] for key in ("model", "revision", "task")},
        "ablation": results["run"]["flags"]["ablation"],
        **{key: results[key] for key in ("level", "circuit", "found", "kept") if key in results},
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
    mib = parse_mib(fields, source) if isinstance(fields.get("edges"), dict) else None
    if mib is not None:
        if not mib.kept and not (may_be_ranking and mib.scores):
            raise InputError(f"{source} holds no circuit: none of its edges is in_graph")
        circuit = Circuit.of_edges(mib.kept)
    # A circuit of components also lists edges, but only as a description of its wiring.
    elif fields.get("level") == "edges" or ("edges" in fields and "circuit" not in fields):
        names = _names(fields.get("edges") or [], "edges", '{"edges": ["embed -> L0H1.V"]}', source)
        circuit = Circuit.of_edges(map(Edge.parse, names))
    else:
        names = _names(fields.get("circuit"), "components", '{"circuit": ["L0H1"]}', source)
        circuit = Circuit(tuple(dict.fromkeys(map(Component.parse, names))))
    for neuron in (component for component in circuit.components if component.kind == "neuron"):
        raise InputError(f"{source} lists the neuron {neuron}; a circuit has heads and MLPs")
    model = None if fields.get("model") is None else str(fields["model"])
    stated = fields.get("ablation") is not None
    ablation = str(fields["ablation"]) if stated else "mean"
    return SavedCircuit(circuit.components, ablation, model, circuit.edges, stated, mib)


def _names(names: Any, what: str, example: str, source: str) -> list[str]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{source} needs a list of {what}, as in {example}")
    if not names:
        raise InputError(f"{source} holds no circuit: its list of {what} is empty")
    return names
