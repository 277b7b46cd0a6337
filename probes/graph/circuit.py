"""A set of edges, or of heads and MLPs. Public as `probes.Circuit`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from circuits.support.errors import InputError
from circuits.support.files import set_aside, write_files
from circuits.support.json_text import to_json
from probes.graph import circuit_file, mib
from probes.graph.circuit_file import Origin, StoredCircuit, UsedCircuit
from probes.graph.drawing import drawn
from probes.graph.edge_graph import EdgeGraph, EdgeIds
from probes.graph.sites import EMBEDDING, Component, Edge, Site, edges_among, for_each_head

Level = Literal["nodes", "edges"]
Named = str | Site | Iterable[str | Site]
"""A site or its name, or several of them."""


class Circuit:
    """Some of a model's edges, or some of its heads and MLPs. Editing one gives a new one.

    Two circuits are equal if they keep the same sites, in whatever order.
    """

    sites: tuple[Site, ...]
    """What it keeps. A search puts the best edges first."""
    level: Level
    stored: StoredCircuit
    """What a search or a file said of it: its ablation, its model and what chose it."""

    def __init__(self, edges: Named = ()) -> None:
        """Make a circuit by hand.

        Args:
            edges: Names such as `"L5H5 -> L8H6.V"`, or another circuit's `edges`. Heads and MLPs
                such as `"L5H5"` in their place make a circuit of those.
        """
        sites = Site.parse_all(edges)
        level = _level(sites)
        self._set(sites=_of_level(sites, level), level=level, stored=StoredCircuit())

    @property
    def edges(self) -> tuple[Edge, ...]:
        """`str(edge)` is an edge's name. A circuit of heads and MLPs lists none."""
        return tuple(site for site in self.sites if isinstance(site, Edge))

    @property
    def components(self) -> tuple[Component, ...]:
        """The heads and MLPs that it keeps, or that its edges join, in the model's order."""
        return tuple(sorted({end for site in self.sites for end in site.ends} - {EMBEDDING}))

    @property
    def ablation(self) -> str | None:
        """What replaced the rest of the model when it was chosen, as `--ablation` lists that."""
        return self.stored.ablation

    @property
    def ablations(self) -> tuple[str, ...]:
        return tuple(name.strip() for name in (self.ablation or "").split(",") if name.strip())

    @property
    def places(self) -> tuple[str, ...]:
        """Those at which its edges hold. It is empty if every edge holds everywhere."""
        return tuple(dict.fromkeys(edge.at for edge in self.edges if edge.at))

    def everywhere(self) -> Self:
        """This circuit with each of its edges holding at every token."""
        whole = dict.fromkeys(edge.whole for edge in self.edges)
        return self._edited(whole, self.stored.origin) if self.places else self

    def without(self, *sites: Named) -> Self:
        """This circuit less some of it.

        Args:
            sites: Edges, or heads and MLPs, which take all their edges with them. An edge without
                a place goes at every place.
        """
        going = set(Site.parse_all(*sites))
        for absent in going - {name for site in self.sites for name in _names_for(site)}:
            raise InputError(f"the circuit has no {absent}")
        return self._edited(site for site in self.sites if going.isdisjoint(_names_for(site)))

    def plus(self, *edges: Named) -> Self:
        """This circuit with more in it.

        Args:
            edges: Edges or, for a circuit of heads and MLPs, more of those.
        """
        return self._edited(Site.parse_all(self.sites, *edges))

    def shared(self, other: Circuit) -> Self:
        """The circuit of what this one and `other` both keep."""
        theirs = set(sites := Site.parse_all(other))
        if self and theirs and _level(sites) != self.level:
            raise InputError("a circuit of edges cannot be compared with one of heads and MLPs")
        return self._edited(site for site in self.sites if site in theirs)

    def overlap(self, other: Circuit) -> float:
        """What this circuit and `other` both keep, as a share of what either keeps (Jaccard's)."""
        both, either = len(self.shared(other)), len(self.plus(other))
        return both / either if either else 1.0

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it for `Circuit.load`, `--evaluate` and `--circuit`.

        Args:
            path: A JSON file, or a folder to hold `circuit.json`. Another file there is renamed.
        """
        if not self:
            raise InputError("the circuit is empty, so there is nothing to save")
        _write(circuit_file.circuit_path(Path(path)), self.to_record())

    def save_mib(self, path: str | os.PathLike[str], study: Any = None) -> None:
        """Write it as a graph of the MIB benchmark, which lists every edge of the model.

        That format has no places, so there each edge holds `everywhere`.

        Args:
            path: A JSON file, or a folder to hold `mib.json`. Another file there is renamed.
            study: A `Study` of the model. A circuit that a search found needs none.
        """
        if study is not None and not hasattr(study, "sizes"):
            raise InputError(f"study must be a probes.Study, not {str(study)[:40]!r}")
        about = study or self.stored
        if (sizes := about.sizes) is None:
            raise InputError("this circuit does not know its model's shape; give a Study of it too")
        graph = EdgeGraph(replace(sizes, groups=sizes.heads) if self.stored.per_head else sizes)
        record = mib.mib_record(
            graph.sizes, graph.edges(self.everywhere().edge_ids(graph)), None, about.bos, about.chat
        )
        _write(circuit_file.circuit_path(Path(path), mib.FILE), record)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Circuit:
        """Read a stored circuit.

        Args:
            path: A `circuit.json`, its folder, a search's `results.json`, or a graph of MIB's.
        """
        return cls.given(Path(path))

    @classmethod
    def given(
        cls, source: Circuit | Path | Mapping[str, Any], may_be_ranking: bool = False
    ) -> Circuit:
        """From a file, or from what one holds. `may_be_ranking` admits scores with nothing kept."""
        if isinstance(source, Circuit):
            return source
        sites, stored = circuit_file.read(source, may_be_ranking)
        return cls(sites)._set(stored=stored)

    def to_record(self) -> dict[str, Any]:
        """The contents of its `circuit.json`."""
        places = tuple(dict.fromkeys([*self.stored.places, *self.places])) if self.places else ()
        stored = replace(self.stored, places=places)
        return circuit_file.record(stored, self.level, self.components, self.edges)

    def used_in(self, weights_digest: str) -> UsedCircuit:
        origin, ablation = self.stored.origin, self.ablation or "mean"
        same_weights = origin.same_weights(weights_digest)
        return UsedCircuit(
            self.components, ablation, origin.model, same_weights, self.edges or None
        )

    def edge_ids(self, graph: EdgeGraph) -> EdgeIds:
        """Refuses a circuit of another model. One of components keeps every edge among them."""
        sizes, stored = graph.sizes, self.stored
        edges = self.edges if self.level == "edges" else edges_among(self.components, sizes)
        if stored.graph is not None:
            stored.graph.require_of(graph)
        ids = graph.ids(edges)
        if stored.per_head and {x for e in edges for x in for_each_head(e, sizes)} != set(edges):
            raise InputError("the circuit keeps the keys or values of only some heads of a group")
        return ids

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a Circuit cannot change; without and plus give new ones")

    def __len__(self) -> int:
        return len(self.sites)

    def __iter__(self) -> Iterator[Site]:
        return iter(self.sites)

    def __contains__(self, site: str | Site) -> bool:
        return Site.parse(site) in {x for each in self for x in _names_for(each)} - {EMBEDDING}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Circuit) and set(self.sites) == set(other.sites)

    def __hash__(self) -> int:
        return hash(frozenset(self.sites))

    def __repr__(self) -> str:
        return f"Circuit({[*map(str, self.sites)]})"

    def _repr_svg_(self) -> str:
        return drawn(self.sites)

    def _edited(self, sites: Iterable[Site], origin: Origin | None = None) -> Self:
        """Nothing records which prompts the editor looked at, so none counts as held out."""
        if (kept := tuple(sites)) == self.sites:
            return self
        level = self.level if self else _level(kept)
        origin = origin or Origin(self.stored.origin.model, self.stored.origin.weights)
        stored = replace(self.stored, origin=origin, graph=None, measured=None)
        return copy(self)._set(sites=_of_level(kept, level), level=level, stored=stored)

    def _set(self, **fields: Any) -> Self:
        vars(self).update(fields)
        return self


def _names_for(site: Site) -> tuple[Site, ...]:
    """Itself, and what else takes it in: its ends, and for an edge the same one at every place."""
    return (site, *site.ends, site.whole) if isinstance(site, Edge) else (site,)


def _level(sites: tuple[Site, ...]) -> Level:
    return "nodes" if sites and isinstance(sites[0], Component) else "edges"


def _of_level(sites: tuple[Site, ...], level: str) -> tuple[Site, ...]:
    for site in sites:
        if isinstance(site, Component) and site.kind not in ("head", "mlp"):
            raise InputError(f"a circuit has edges, or heads and MLPs, and so not {site}")
        if isinstance(site, Edge) != (level == "edges"):
            kind = "edges" if level == "edges" else "heads and MLPs"
            raise InputError(f"a circuit of {kind} cannot hold {site} too")
    return sites


def _write(file: Path, record: Mapping[str, Any]) -> None:
    content = (to_json(record) + "\n").encode()
    write_files(file.parent, {file.name: content}, lambda: set_aside(file, content))
