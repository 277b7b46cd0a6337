"""The five probes' results together, and what comes from setting them side by side."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from circuits.errors import Unavailable
from probes.measures.ablation import AblationResult
from probes.measures.counterfactuals import CounterfactualResult
from probes.measures.diagonal import DiagonalResult
from probes.measures.patching import PatchingResult
from probes.measures.truth_table import TruthTableResult
from probes.records import IfAny, Inline, Skipped
from probes.stats.effects import EffectTable
from probes.stats.statistics import Estimate

ATTENDS_ONLY = "attends to the sources, no causal effect found"
CAUSAL_ONLY = "causal effect, little attention to the sources"

Result = TypeVar("Result")


def ran(result: Result | Skipped | None) -> Result | None:
    """A probe's result, unless it was skipped or not asked for."""
    return None if isinstance(result, Skipped) else result


@dataclass(frozen=True)
class Findings:
    """A probe that was not asked for is None."""

    diagonal: IfAny[DiagonalResult | Skipped] = None
    patching: IfAny[PatchingResult | Skipped] = None
    ablation: IfAny[AblationResult | Skipped] = None
    truth_table: IfAny[TruthTableResult | Skipped] = None
    counterfactuals: IfAny[CounterfactualResult | Skipped] = None

    def effect_tables(self) -> dict[str, EffectTable]:
        """Every table of effects on heads and MLPs, by its probe and setting."""
        tables, patching, ablation = {}, ran(self.patching), ran(self.ablation)
        for name, family in patching.families.items() if patching else ():
            tables[f"patching/{name}/noising"] = family.noising.components
            if family.denoising:
                tables[f"patching/{name}/denoising"] = family.denoising.components
        for method, result in ablation.methods.items() if ablation else ():
            tables[f"ablation/{method}"] = result.components
        return tables

    def named(self) -> dict[str, list[str]]:
        """What each probe and setting that ran has named."""
        found: dict[str, list[str]] = {}
        if diagonal := ran(self.diagonal):
            found |= {} if diagonal.named is None else {"diagonal/sources": diagonal.named}
            found["diagonal/sinks"] = diagonal.sinks
        found |= {setting: table.named for setting, table in self.effect_tables().items()}
        if tables := ran(self.truth_table):
            computes = ((name, gate) for name, mlp in tables.mlps.items() for gate in mlp.computes)
            found["truth_table/computes"] = [f"{name}: {gate}" for name, gate in computes]
            found["truth_table/neurons"] = [f"{k}: {x}" for k, x in tables.neurons.named.items()]
        return found


@dataclass(frozen=True)
class Judged:
    estimate: Inline[Estimate]
    named: bool


@dataclass(frozen=True)
class HeadComparison:
    attention: Judged
    effect: Judged
    effect_from: str
    sink: bool
    flag: str | None


@dataclass(frozen=True)
class AttentionAgainstEffect:
    heads: dict[str, HeadComparison]
    disagree: list[str]


def attention_against_effect(findings: Findings) -> AttentionAgainstEffect:
    """Each head's attention beside its largest causal effect, flagged where the two disagree."""
    diagonal = ran(findings.diagonal)
    tables = {
        setting.removesuffix("/noising"): table
        for setting, table in findings.effect_tables().items()
        if not setting.endswith("/denoising")
    }
    if not diagonal or not diagonal.components or not tables:
        raise Unavailable("needs attention to sources, and patching or ablation")
    heads = {}
    for name, attention in diagonal.components.items():
        effects = {setting: table[name] for setting, table in tables.items() if name in table}
        if not effects:  # a screen passed it over
            continue
        top = max(effects, key=lambda s: (effects[s].named, abs(effects[s].estimate.mean)))
        attends, causal = attention.named, effects[top].named
        heads[name] = HeadComparison(
            attention=Judged(attention.mass, attends),
            effect=Judged(effects[top].estimate, causal),
            effect_from=top,
            sink=name in diagonal.sinks,
            flag=None if attends == causal else ATTENDS_ONLY if attends else CAUSAL_ONLY,
        )
    return AttentionAgainstEffect(heads, [name for name, head in heads.items() if head.flag])


@dataclass(frozen=True)
class CalibratedSetting:
    expected: list[str]
    named: list[str]
    matches: bool


@dataclass(frozen=True)
class Calibration:
    passed: bool
    settings: dict[str, CalibratedSetting]


def calibration(
    named: Mapping[str, list[str]], expected: Mapping[str, frozenset[str]]
) -> Calibration:
    """For a model whose circuit is known: what was named against what should have been."""
    settings = {
        key: CalibratedSetting(sorted(expected[key]), sorted(names), set(names) == expected[key])
        for key, names in named.items()
        if key in expected
    }
    return Calibration(all(each.matches for each in settings.values()), settings)
