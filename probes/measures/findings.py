"""What comes from setting the probes' results side by side, or beside a known circuit."""

from collections.abc import Mapping

from circuits.support.errors import Unavailable
from probes.records import ran
from probes.results.scan import AttentionAgainstEffect, Findings, HeadComparison
from probes.results.study import CalibratedSetting, Calibration

ATTENDS_ONLY = "attends to the sources, no causal effect found"
CAUSAL_ONLY = "causal effect, little attention to the sources"


def attention_against_effect(findings: Findings) -> AttentionAgainstEffect:
    """Each head's attention beside its largest causal effect, flagged where the two disagree."""
    diagonal = ran(findings.diagonal)
    tables = {
        setting: sweep.components
        for setting, sweep in findings.sweeps().items()
        if setting.kind != "denoising"
    }
    if not diagonal or not diagonal.components or not tables:
        raise Unavailable("needs attention to sources, and patching or ablation")
    heads = {}
    for name, attention in diagonal.components.items():
        effects = {setting: table[name] for setting, table in tables.items() if name in table}
        if not effects:  # a screen passed it over
            continue
        top = max(effects, key=lambda s: (effects[s].named, abs(effects[s].mean)))
        attends, causal = attention.named, effects[top].named
        heads[name] = HeadComparison(
            attention=attention,
            effect=effects[top],
            effect_from=top,
            sink=name in diagonal.sinks,
            flag=None if attends == causal else ATTENDS_ONLY if attends else CAUSAL_ONLY,
        )
    return AttentionAgainstEffect(
        heads=heads, disagree=[name for name, head in heads.items() if head.flag]
    )


def calibration(
    named: Mapping[str, list[str]], expected: Mapping[str, frozenset[str]]
) -> Calibration:
    """For a model whose circuit is known: what was named against what should have been."""
    settings = {
        key: CalibratedSetting(
            expected=sorted(expected[key]), named=sorted(names), matches=set(names) == expected[key]
        )
        for key, names in named.items()
        if key in expected
    }
    return Calibration(passed=all(each.matches for each in settings.values()), settings=settings)
