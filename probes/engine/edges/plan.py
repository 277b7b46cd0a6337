"""The work that a set of edges needs. A head or MLP runs only where it can affect the logits."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from probes.graph.edge_graph import EdgeGraph, EdgeIds
from probes.graph.sites import Component


class Reading(NamedTuple):
    """The edges into some ports at one place, as the entries of a matrix of ports by senders."""

    ports: int
    senders: list[int]
    head_layers: list[int | None]
    """For each sender that is a head, its layer."""
    matrix: int
    """Which of the plan's matrices it is."""


Readings = dict[int, Reading]
"""For each place at which a step runs."""


class HeadStep(NamedTuple):
    layer: int
    senders: list[int]
    heads: list[int]
    leaders: list[int]
    """The heads that name the K and V ports which those heads read."""
    readings: Readings
    """Into the heads' Q ports, then the leaders' K ports, then their V ports."""


class MlpStep(NamedTuple):
    layer: int
    sender: int
    readings: Readings
    scored_only: bool
    """No key or value depends on it, so its output matters only where the logits are scored."""


@dataclass(frozen=True)
class Plan:
    edges: EdgeIds
    steps: list[HeadStep | MlpStep]
    logits: Readings
    """Without the places at which no edge leads there."""
    matrix_sizes: list[int]
    cells: Int[Tensor, "entry"]
    """Where each entry is in the matrices, flattened and laid end to end."""
    entries: Int[Tensor, "entry"]
    """Where each entry's edge is in `edges`."""


def make_plan(
    graph: EdgeGraph,
    edges: EdgeIds,
    unfed_are_silent: bool,
    device: torch.device,
    stale: Bool[np.ndarray, "sender #place"] | None = None,
) -> Plan:
    """`unfed_are_silent`: a sender that the embedding does not reach equals its replacement.

    With `stale`, senders are computed only there, and the others come from an earlier run.
    """
    live = np.flatnonzero(graph.connected(edges, unfed_are_silent))
    senders, ports, places = (
        x[edges[live]] for x in (graph.sender_of, graph.port_of, graph.place_of)
    )
    computed = np.zeros((len(graph.senders), len(graph.places)), bool)
    computed[senders, places] = True
    if stale is not None:
        computed &= stale
    feeds_other_positions = np.any(graph.upstream(edges[live], graph.across)[0], 1)
    matrix_sizes, cells, entries = list[int](), [live[:0]], [live[:0]]

    def readings(wanted: list[int], needed: Bool[np.ndarray, "place"] | bool = False) -> Readings:
        """At the places that are `needed`, and at those where an edge enters one of these ports."""
        row_of = np.full(len(graph.ports), -1)
        row_of[wanted] = range(len(wanted))
        entering, found = np.flatnonzero(row_of[ports] >= 0), {}
        for place in np.union1d(np.flatnonzero(needed), places[entering]).tolist():
            into = entering[places[entering] == place]
            heard, columns = np.unique(senders[into], return_inverse=True)
            cells.append(sum(matrix_sizes) + row_of[ports[into]] * len(heard) + columns)
            entries.append(live[into])
            ends = (graph.senders[sender] for sender in heard)
            layers = [end.layer if end.kind == "head" else None for end in ends]
            found[place] = Reading(len(wanted), heard.tolist(), layers, len(matrix_sizes))
            matrix_sizes.append(len(wanted) * len(heard))
        return found

    sizes, steps = graph.sizes, list[HeadStep | MlpStep]()
    per_group = sizes.heads // sizes.groups
    for layer in range(sizes.layers):
        first = graph.sender_ids[Component("head", layer, 0)]
        asked = computed[first : first + sizes.heads]
        if heads := np.flatnonzero(asked.any(1)).tolist():
            leaders = sorted({head - head % per_group for head in heads})
            named = [(head, "Q") for head in heads]
            named += [(head, part) for part in "KV" for head in leaders]
            wanted = [graph.port_ids[Component("head", layer, i), part] for i, part in named]
            into = readings(wanted, np.any(asked, 0))
            steps.append(HeadStep(layer, [first + h for h in heads], heads, leaders, into))
        if sizes.d_mlp and computed[mlp := first + sizes.heads].any():
            into = readings([graph.port_ids[graph.senders[mlp], ""]], computed[mlp])
            scored_only = not (feeds_other_positions[mlp] or graph.layout.places)
            steps.append(MlpStep(layer, mlp, into, scored_only))
    logits = readings([len(graph.ports) - 1])
    indices = (torch.as_tensor(np.concatenate(x)).to(device) for x in (cells, entries))
    return Plan(edges, steps, logits, matrix_sizes, *indices)
