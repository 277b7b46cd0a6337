"""The work that a set of edges needs. A head or MLP that cannot affect the logits is left out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from probes.graph.edge_graph import EdgeGraph, EdgeIds
from probes.graph.sites import Component


class Reading(NamedTuple):
    """The edges into some ports, as the entries of a matrix of ports by senders."""

    ports: int
    senders: list[int]
    head_layers: list[int | None]
    """For each sender that is a head, its layer."""
    cells: Int[Tensor, "edge"]
    """Where each edge is in the flattened matrix."""
    edges: Int[Tensor, "edge"]
    """Where each edge is in the plan's list."""


class HeadStep(NamedTuple):
    layer: int
    senders: list[int]
    heads: list[int]
    leaders: list[int]
    """The heads that name the K and V ports which those heads read."""
    reading: Reading
    """Into the heads' Q ports, then the leaders' K ports, then their V ports."""


class MlpStep(NamedTuple):
    layer: int
    sender: int
    reading: Reading
    scored_only: bool
    """No key or value depends on it, so its output matters only where the logits are scored."""


@dataclass(frozen=True)
class Plan:
    edges: EdgeIds
    steps: list[HeadStep | MlpStep]
    logits: Reading


def make_plan(
    graph: EdgeGraph,
    edges: EdgeIds,
    unfed_are_silent: bool,
    device: torch.device,
    stale: Bool[np.ndarray, "sender"] | None = None,
) -> Plan:
    """`unfed_are_silent`: a sender that the embedding does not reach equals its replacement.

    With `stale`, only those senders are computed, and the others come from an earlier run.
    """
    live = np.flatnonzero(graph.connected(edges, unfed_are_silent))
    senders, ports = graph.sender_of[edges[live]], graph.port_of[edges[live]]
    computed = np.isin(np.arange(len(graph.senders)), senders)
    if stale is not None:
        computed &= stale
    across = [i for i, (_, part) in enumerate(graph.ports) if part in ("K", "V")]
    feeds_other_positions = graph.upstream(edges[live], across)

    def reading(wanted: list[int]) -> Reading:
        row_of = np.full(len(graph.ports), -1)
        row_of[wanted] = range(len(wanted))
        into = np.flatnonzero(row_of[ports] >= 0)
        heard, columns = np.unique(senders[into], return_inverse=True)
        cells = row_of[ports[into]] * len(heard) + columns
        places = (torch.as_tensor(x).to(device, non_blocking=True) for x in (cells, live[into]))
        layers = [
            graph.senders[i].layer if graph.senders[i].kind == "head" else None for i in heard
        ]
        return Reading(len(wanted), heard.tolist(), layers, *places)

    sizes, steps = graph.sizes, list[HeadStep | MlpStep]()
    per_group = sizes.heads // sizes.groups
    for layer in range(sizes.layers):
        first = graph.sender_ids[Component("head", layer, 0)]
        if heads := np.flatnonzero(computed[first : first + sizes.heads]).tolist():
            leaders = sorted({head - head % per_group for head in heads})
            named = [(head, "Q") for head in heads]
            named += [(head, part) for part in "KV" for head in leaders]
            wanted = [graph.port_ids[Component("head", layer, i), part] for i, part in named]
            steps.append(
                HeadStep(layer, [first + h for h in heads], heads, leaders, reading(wanted))
            )
        if sizes.d_mlp and computed[mlp := first + sizes.heads]:
            into = reading([graph.port_ids[graph.senders[mlp], ""]])
            steps.append(MlpStep(layer, mlp, into, not feeds_other_positions[mlp]))
    return Plan(edges, steps, reading([len(graph.ports) - 1]))
