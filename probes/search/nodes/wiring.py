"""Path patching: what does each of a circuit's components pass to which?"""

from collections.abc import Sequence

from probes.engine import Intervention
from probes.engine.rounding import naming_floor
from probes.graph.sites import Component, edges_among
from probes.results.circuit import PatchedPaths
from probes.stats.effects import EffectTable, naming_threshold
from probes.study.judge import Judge


def path_patching(judge: Judge, circuit: Sequence[Component]) -> PatchedPaths:
    """Each edge's effect inside the circuit, with all the rest ablated."""
    ablator, engine = judge.ablator, judge.ablator.engine
    edges, outside = edges_among(circuit, engine.sizes), engine.outside(circuit)
    interventions = [Intervention(outside), *(Intervention((*outside, e)) for e in edges)]
    metric = ablator.sweep(interventions, top1=False).metric
    floor = naming_floor(engine, ablator.examples, ablator.metric)
    threshold = naming_threshold(judge.at_stake, floor)
    table = EffectTable(edges, metric[0] - metric[1:], threshold)
    return PatchedPaths(threshold=threshold, named=table.named, effects=dict(table))
