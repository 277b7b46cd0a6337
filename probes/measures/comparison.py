"""Results that come from setting the probes side by side."""

from collections.abc import Mapping
from typing import Any

ATTENDS_ONLY = "attends to the sources, no causal effect found"
CAUSAL_ONLY = "causal effect, little attention to the sources"


def named_sets(probes: Mapping[str, Any]) -> dict[str, list[str]]:
    """What each probe and setting that ran has named."""
    found = {}
    diagonal, table = probes.get("diagonal", {}), probes.get("truth_table", {})
    if "named" in diagonal:
        found["diagonal/sources"] = diagonal["named"]
    if "sinks" in diagonal:
        found["diagonal/sinks"] = diagonal["sinks"]
    for family, directions in probes.get("patching", {}).get("families", {}).items():
        for direction in ("noising", "denoising"):
            if direction in directions:
                found[f"patching/{family}/{direction}"] = directions[direction]["named"]
    for method, result in probes.get("ablation", {}).get("methods", {}).items():
        found[f"ablation/{method}"] = result["named"]
    if "mlps" in table:
        found["truth_table/computes"] = [
            f"{name}: {gate}" for name, mlp in table["mlps"].items() for gate in mlp["computes"]
        ]
        neurons = table["neurons"]["named"]
        found["truth_table/neurons"] = [f"{name}: {gate}" for name, gate in neurons.items()]
    return found


def attention_against_effect(probes: Mapping[str, Any]) -> dict[str, Any]:
    """Each head's attention beside its largest causal effect, flagged where the two disagree."""
    attention = probes.get("diagonal", {}).get("components")
    tables = {
        f"patching/{family}": result["noising"]["components"]
        for family, result in probes.get("patching", {}).get("families", {}).items()
    } | {
        f"ablation/{method}": result["components"]
        for method, result in probes.get("ablation", {}).get("methods", {}).items()
    }
    if not attention or not tables:
        return {"skipped": "needs attention to sources, and patching or ablation"}
    heads = {}
    for name, mass in attention.items():
        effects = {setting: table[name] for setting, table in tables.items()}
        top = max(effects, key=lambda s: (effects[s]["named"], abs(effects[s]["mean"])))
        attends, causal = mass["named"], effects[top]["named"]
        heads[name] = {
            "attention": {key: mass[key] for key in ("mean", "low", "high", "named")},
            "effect": {key: effects[top][key] for key in ("mean", "low", "high", "named")},
            "effect_from": top,
            "sink": name in probes["diagonal"]["sinks"],
            "flag": None if attends == causal else ATTENDS_ONLY if attends else CAUSAL_ONLY,
        }
    return {"heads": heads, "disagree": [name for name, head in heads.items() if head["flag"]]}


def calibration(
    named: Mapping[str, list[str]], expected: Mapping[str, frozenset[str]]
) -> dict[str, Any]:
    """For a model whose circuit is known: what was named against what should have been."""
    settings = {
        setting: {
            "expected": sorted(expected[setting]),
            "named": sorted(names),
            "matches": set(names) == expected[setting],
        }
        for setting, names in named.items()
        if setting in expected
    }
    return {"passed": all(each["matches"] for each in settings.values()), "settings": settings}
