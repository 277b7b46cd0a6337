"""Path patching: what does each of a circuit's components pass to which?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from probes.engine import Intervention
from probes.engine.rounding import naming_floor
from probes.graph.sites import Component, Edge, edges_among
from probes.records import to_record
from probes.stats.effects import EffectTable, naming_threshold
from probes.study.judge import Judge


@dataclass(frozen=True)
class Wiring:
    edges: list[Edge]
    effects: EffectTable

    def to_record(self) -> dict[str, Any]:
        effects = {
            edge.name: to_record(self.effects[edge.name])
            | {"from": edge.sender, "to": edge.target, "into": edge.port or None}
            for edge in self.edges
        }
        return {
            "threshold": self.effects.threshold,
            "named": self.effects.named,
            "effects": effects,
        }


def path_patching(judge: Judge, circuit: Sequence[Component]) -> Wiring:
    """Each edge's effect inside the circuit, with all the rest ablated."""
    ablator, engine = judge.ablator, judge.ablator.engine
    edges, outside = edges_among(circuit, engine.sizes), engine.outside(circuit)
    interventions = [Intervention(outside), *(Intervention((*outside, e)) for e in edges)]
    metric = ablator.sweep(interventions, top1=False).metric
    floor = naming_floor(engine, ablator.examples, ablator.metric)
    threshold = naming_threshold(judge.at_stake, floor)
    return Wiring(edges, EffectTable([e.name for e in edges], metric[0] - metric[1:], threshold))
