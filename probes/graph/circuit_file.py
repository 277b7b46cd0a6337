"""`circuit.json`: a circuit's components and edges, with what chose it.

Its list `circuit` has the heads and MLPs, and then any neurons to which an MLP is narrowed.
A search's whole results, and a graph in MIB's format, are read too.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError

from circuits.chat import Chat
from circuits.models.layers.sizes import Sizes
from circuits.support.errors import InputError, first_line
from probes.graph.mib import MibGraph, parse_mib
from probes.graph.sites import Component, Edge, Site, neurons_among
from probes.migration import migrated_circuit
from probes.records import IfAny
from probes.stats.estimates import Headline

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
        """As far as the shorter of the two digests goes."""
        if self.weights is None:
            return None
        return self.weights.startswith(digest) or digest.startswith(self.weights)


@dataclass(frozen=True)
class StoredCircuit:
    """All that a file says of a circuit, beside what the circuit keeps."""

    model: str | None = None
    revision: str | None = None
    task: str | None = None
    ablation: str | None = None
    bos: bool | None = None
    chat: IfAny[Chat] = None
    sizes: Sizes | None = None
    per_head: bool = False
    """Whether an edge into K or V reaches one head alone, rather than its whole group."""
    places: tuple[str, ...] = ()
    """Into which its prompts were divided, if its edges have places."""
    origin: Origin = Origin()
    measured: Headline | None = None
    """On the examples that tested it when it was found."""
    graph: Annotated[MibGraph | None, Field(exclude=True)] = None
    """If the file is in MIB's format."""


@dataclass(frozen=True)
class UsedCircuit:
    """What the results of a scan or a verification say of the circuit that they were given."""

    components: tuple[Component, ...]
    ablation: str
    model: str | None
    same_weights: bool | None
    """Whether that model is the one that the circuit was used in, if that is known."""
    edges: IfAny[tuple[Edge, ...]] = None
    widened: IfAny[bool] = None
    """Set if its edges have places, but were kept at every token."""
    neurons: IfAny[tuple[Component, ...]] = None
    """An MLP with some of these kept no other neuron."""


def circuit_path(path: Path, name: str = FILE) -> Path:
    """A folder stands for the circuit file in it."""
    return path / name if path.is_dir() or not (path.suffix or path.exists()) else path


def record(
    stored: StoredCircuit, level: str, circuit: Sequence[Site], edges: Sequence[Site]
) -> dict[str, Any]:
    about = TypeAdapter(StoredCircuit).dump_python(stored, mode="json")
    names = {"circuit": [*map(str, circuit)], "edges": [*map(str, edges)] or None}
    return {"format": FORMAT, "level": level} | names | about


def record_of_search(results: Mapping[str, Any]) -> dict[str, Any]:
    """What a search writes. For heads and MLPs, `edges` only describes their wiring."""
    run, own = results["run"], ("level", "found", "kept", "exact")
    figures = {name: results.get(name) for name in Headline.model_fields}
    return {
        "format": FORMAT,
        **{key: run[key] for key in ("model", "revision", "task", "bos")},
        **{key: run[key] for key in ("chat",) if key in run},
        "ablation": ",".join(results.get("ablations", ())) or run["flags"]["ablation"],
        **{key: results[key] for key in own if key in results},
        "circuit": [*results["circuit"], *results.get("kept_neurons", ())],
        "edges": results["edges"].get("named"),
        "sizes": (results.get("graph") or {}).get("sizes"),
        **{key: results[key] for key in ("per_head", "places", "origin") if key in results},
        "measured": figures if all(figures.values()) else None,
    }


def read(
    source: Path | Mapping[str, Any], may_be_ranking: bool = False
) -> tuple[Sequence[Site], StoredCircuit]:
    """A file written by hand needs only `circuit` or `edges`."""
    if not isinstance(source, Path):
        return _parse(dict(source), "circuit", may_be_ranking)
    path = source / FILE if source.is_dir() else source
    try:
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is not a circuit file")
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {first_line(error)}") from error
    return _parse(fields if isinstance(fields, dict) else {}, str(path), may_be_ranking)


def _parse(
    fields: dict[str, Any], source: str, may_be_ranking: bool
) -> tuple[Sequence[Site], StoredCircuit]:
    if "run" in fields and "circuit" in fields:
        try:
            fields = record_of_search(fields)
        except (LookupError, TypeError, AttributeError):
            raise InputError(f"{source} is damaged: it is not the results of a search") from None
    if fields.get("format", FORMAT) != FORMAT:
        found = repr(fields["format"])[:20]
        raise InputError(f"{source} has format {found}; this release reads {FORMAT}")
    if any(isinstance(fields.get(key), dict) for key in ("edges", "nodes")):
        graph = parse_mib(fields, source)
        if not graph.kept and not (may_be_ranking and graph.is_ranking):
            raise InputError(f"{source} holds no circuit: none of its edges is in_graph")
        return graph.kept, replace(_about(fields, source), per_head=True, graph=graph)
    if fields.get("neurons"):
        raise InputError(f'{source} has a key "neurons"; list them as in {{"circuit": ["L1N0"]}}')
    if _level(migrated_circuit(fields)) == "edges":
        names = _names(fields.get("edges") or [], "edges", '{"edges": ["embed -> L0H1.V"]}', source)
        parts = fields.get("circuit")  # but for its neurons, this follows from the edges
        neurons = neurons_among(map(Component.parse, parts)) if isinstance(parts, list) else ()
        return [*map(Edge.parse, names), *neurons], _about(fields, source)
    names = _names(fields.get("circuit"), "components", '{"circuit": ["L0H1"]}', source)
    return [*map(Component.parse, names)], _about(fields, source)


def _level(fields: Mapping[str, Any]) -> str:
    if fields.get("level") in ("nodes", "edges"):
        return fields["level"]
    return "nodes" if fields.get("edges") is None else "edges"


def _about(fields: Mapping[str, Any], source: str) -> StoredCircuit:
    given = {"origin": {"model": fields.get("model")}, **fields, "graph": None}
    try:
        return TypeAdapter(StoredCircuit).validate_python(given)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise InputError(f"{source} is damaged: its {key} cannot be read") from None


def _names(names: Any, what: str, example: str, source: str) -> list[str]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{source} needs a list of {what}, as in {example}")
    if not names:
        raise InputError(f"{source} holds no circuit: its list of {what} is empty")
    return names
