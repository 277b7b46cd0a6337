"""Path patching: what does each of a circuit's components pass to which?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from probes.core.effects import EffectTable, naming_threshold
from probes.core.graph import Component, Edge, edges_among
from probes.core.records import to_record
from probes.discovery.nodes.scoring import CircuitScorer
from probes.engine import Intervention
from probes.engine.rounding import naming_floor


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


def path_patching(scorer: CircuitScorer, circuit: Sequence[Component]) -> Wiring:
    """Each edge's effect inside the circuit, with all the rest ablated."""
    edges, outside = edges_among(circuit, scorer.engine.sizes), scorer.outside(circuit)
    interventions = [Intervention(outside), *(Intervention((*outside, e)) for e in edges)]
    metric = scorer.ablator.sweep(interventions, top1=False).metric
    floor = naming_floor(scorer.engine, scorer.ablator.examples, scorer.ablator.metric)
    threshold = naming_threshold(scorer.cost_of_everything, floor)
    return Wiring(edges, EffectTable([e.name for e in edges], metric[0] - metric[1:], threshold))
