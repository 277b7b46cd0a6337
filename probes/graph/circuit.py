"""A set of edges, or of heads and MLPs, with any neurons of theirs. Public as `probes.Circuit`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from probes.graph.sites import (
    EMBEDDING,
    Component,
    Edge,
    Site,
    edges_among,
    for_each_head,
    neurons_among,
)

Level = Literal["nodes", "edges"]
Named = str | Site | Iterable[str | Site]
"""A site or its name, or several of them."""


class Circuit:
    """Some of a model's edges, or some of its heads and MLPs. Editing one gives a new one.

    If it lists neurons of an MLP, it keeps only those neurons of it, at every token.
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
                such as `"L5H5"` in their place make a circuit of those. Either may have neurons
                such as `"L1N0"` beside them.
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
        return tuple(sorted(_parts(self.sites) - {EMBEDDING}))

    @property
    def neurons(self) -> tuple[Component, ...]:
        """Those that it lists, in the model's order. An MLP with none of them is kept whole."""
        return neurons_among(self.sites)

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
        return self._edited([*whole, *self.neurons], self.stored.origin) if self.places else self

    def without(self, *sites: Named) -> Self:
        """This circuit less some of it.

        Args:
            sites: Edges, or heads and MLPs, which take all their edges with them. An edge without
                a place goes at every place. An MLP goes with the last of its listed neurons.
        """
        going = set(Site.parse_all(*sites))
        for absent in going - {name for site in self.sites for name in _names_for(site)}:
            if neurons_among([absent]):
                raise InputError(f"the circuit does not list {absent}; plus lists those to keep")
            raise InputError(f"the circuit has no {absent}")
        going |= _parts(self.neurons) - _parts(x for x in self.neurons if x not in going)
        left = [site for site in self.sites if going.isdisjoint(_names_for(site))]
        return self._edited(_attached(left, self.level))

    def plus(self, *edges: Named) -> Self:
        """This circuit with more in it.

        Args:
            edges: Edges or, for a circuit of heads and MLPs, more of those. Neurons narrow their
                MLP to the ones that are listed.
        """
        return self._edited(Site.parse_all(self.sites, *edges))

    def shared(self, other: Circuit) -> Self:
        """The circuit of what this one and `other` both keep."""
        theirs = self._comparable(other)
        either, listed = self.neurons + theirs.neurons, set(theirs)
        neurons = sorted(self._keeps_of(either) & theirs._keeps_of(either))
        emptied = _parts(either) - _parts(neurons)
        both = (x for x in self.sites if x in listed and emptied.isdisjoint(_parts([x])))
        return self._edited(_attached(Site.parse_all(both, neurons), self.level))

    def overlap(self, other: Circuit) -> float:
        """What this circuit and `other` both list, as a share of what either lists (Jaccard's)."""
        ours, theirs = set(self), set(self._comparable(other))
        return len(ours & theirs) / len(ours | theirs) if ours | theirs else 1.0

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
        if self.neurons:
            raise InputError("MIB's format cannot say that an MLP keeps only some of its neurons")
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
        return circuit_file.record(stored, self.level, self.components + self.neurons, self.edges)

    def used_in(self, weights_digest: str) -> UsedCircuit:
        origin, ablation = self.stored.origin, self.ablation or "mean"
        same_weights = origin.same_weights(weights_digest)
        return UsedCircuit(
            self.components,
            ablation,
            origin.model,
            same_weights,
            self.edges or None,
            neurons=self.neurons or None,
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

    def _comparable(self, other: Named) -> Circuit:
        theirs = Circuit(other)
        if self and theirs and theirs.level != self.level:
            raise InputError("a circuit of edges cannot be compared with one of heads and MLPs")
        return theirs

    def _keeps_of(self, neurons: Iterable[Component]) -> set[Component]:
        """Those that it lists, and those whose MLP it keeps whole."""
        listed, whole = set(self.neurons), set(self.components) - _parts(self.neurons)
        return {neuron for neuron in neurons if neuron in listed or neuron.whole in whole}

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
    """Itself, and what else takes it in: its ends, a neuron's MLP, or an edge at every place."""
    names = (site, *_parts([site]))
    return (*names, site.whole) if isinstance(site, Edge) else names


def _parts(sites: Iterable[Site]) -> set[Component]:
    """The heads and MLPs that these involve, and the embedding if they do."""
    return {end.whole for site in sites for end in site.ends}


def _attached(sites: Sequence[Site], level: str) -> list[Site]:
    """Less, in a circuit of edges, the neurons of an MLP that no edge joins."""
    joined = _parts(site for site in sites if isinstance(site, Edge) or level == "nodes")
    return [site for site in sites if _parts([site]) <= joined]


def _level(sites: tuple[Site, ...]) -> Level:
    """Neurons fit either, so the first other site decides."""
    neurons = set(neurons_among(sites))
    others = [site for site in sites if site not in neurons] or sites
    return "nodes" if others and isinstance(others[0], Component) else "edges"


def _of_level(sites: tuple[Site, ...], level: str) -> tuple[Site, ...]:
    """Neurons take the place of their MLP, so that a circuit is written in only one way."""
    neurons, attached = set(neurons_among(sites)), set(_attached(sites, level))
    for site in sites:
        if isinstance(site, Component) and site.kind == "resid":
            raise InputError(f"a circuit has edges, heads, MLPs and neurons, and so not {site}")
        if site not in neurons and isinstance(site, Edge) != (level == "edges"):
            kind = "edges" if level == "edges" else "heads and MLPs"
            raise InputError(f"a circuit of {kind} cannot hold {site} too")
        if site not in attached:
            raise InputError(f"no edge joins {site.ends[0].whole}, so {site} cannot be kept")
    narrowed = _parts(neurons)
    return tuple(site for site in sites if site not in narrowed)


def _write(file: Path, record: Mapping[str, Any]) -> None:
    content = (to_json(record) + "\n").encode()
    write_files(file.parent, {file.name: content}, lambda: set_aside(file, content))
