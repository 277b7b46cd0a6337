"""Ablation of an edge circuit, and of all the other edges."""

import numpy as np

from circuits.errors import InputError
from probes.core.circuit_file import SavedCircuit
from probes.core.edge_graph import EdgeGraph
from probes.core.effects import EffectTable
from probes.core.graph import EMBEDDING, Site
from probes.engine import Engine
from probes.engine.edges.scoring import EdgeScorer
from probes.measures.ablator import Ablator
from probes.measures.study import Study


def edge_sites(engine: Engine) -> set[Site]:
    """What a replacement must cover for any edge to be ablated."""
    return {sender.site for sender in (EMBEDDING, *engine.components)}


def require_edges(engine: Engine, flag: str) -> None:
    if engine.name == "opaque":
        raise InputError(f"{flag}: the model has no attention heads or MLPs")
    if feature := engine.adapter.uncovered_feature:
        raise InputError(f"{flag}: the model has {feature}, which edge circuits do not cover")


def engine_for(circuit: SavedCircuit | None, engine: Engine) -> Engine:
    """The model with the inputs that the circuit's edges name."""
    return engine.ungrouped() if circuit and circuit.per_head else engine


def require_edges_of(circuit: SavedCircuit, engine: Engine, flag: str) -> None:
    """Refuse a model that the edge pass does not cover, or a circuit that is not of this model."""
    require_edges(engine, flag)
    circuit.edge_ids(EdgeGraph(engine_for(circuit, engine).sizes), flag)


def ablate_edges(study: Study, method: str, circuit: SavedCircuit) -> EffectTable:
    """The effects of two sets of edges: `circuit`, and `all the rest`."""
    ablator = Ablator.for_study(study, method, edge_sites(study.engine))
    run, intact = ablator.with_repeats(), ablator.intact
    scorer = EdgeScorer(
        engine_for(circuit, study.engine), run.rows, run.replacement, ablator.metric
    )
    graph = scorer.runner.graph
    edges = circuit.edge_ids(graph, "--circuit")
    scores = scorer.score([np.delete(graph.every_edge, edges), edges])
    return EffectTable(
        ["circuit", "all the rest"],
        intact.metric - run.sample(scores.metric),
        study.first_family.threshold,
        right=run.sample(scores.right),
        right_when_intact=intact.right,
    )
