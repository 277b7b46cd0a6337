"""What the other probes found for each of a circuit's components."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from circuits.errors import Unavailable
from probes.core.graph import Component
from probes.measures import diagonal, truth_table
from probes.measures.study import Study


def node_findings(
    study: Study, circuit: Sequence[Component], interchange: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    study.announce("attention", 0.3)
    attention, mlps = diagonal.run(study), {}
    with suppress(Unavailable):
        mlps = truth_table.run(study)["mlps"]
    held = {
        k: v["site"].split("+") for k, v in interchange.get("variables", {}).items() if v["holds"]
    }
    nodes = {}
    for name in (component.name for component in circuit):
        node: dict[str, Any] = {"variables": [k for k, site in held.items() if name in site]}
        if profile := attention["offset_profile"]["scored_queries"]["components"].get(name):
            node["offset"] = {"tokens_back": profile.index(max(profile)), "mass": max(profile)}
            node["sink"] = name in attention["sinks"]
        if mass := attention.get("components", {}).get(name):
            node["sources"] = {key: mass[key] for key in ("mean", "low", "high", "named")}
        if name in mlps:
            node |= {key: mlps[name][key] for key in ("computes", "receives")}
        nodes[name] = node
    return nodes
