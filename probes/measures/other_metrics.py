"""Do the components that a scan names under one metric still pass under the others?"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from circuits.errors import Unavailable
from probes.engine import Intervention
from probes.engine.metrics import KL, METRICS, Metric
from probes.graph.sites import Component
from probes.measures.ablation import AblationResult, ablate
from probes.measures.patching import PatchingResult
from probes.stats.effects import EffectTable
from probes.study.study import Study

Measure = Callable[[Study, dict[str, Intervention]], EffectTable]


@dataclass(frozen=True)
class UnderMetric:
    metric: Metric
    threshold: float
    components: EffectTable
    hold: list[str]
    """Named under this metric too, with an effect in the same direction."""
    fail: list[str]


def run(
    study: Study, patching: PatchingResult | None, ablation: AblationResult | None
) -> dict[str, dict[str, UnderMetric]]:
    """By probe and then by metric, for each probe's headline setting."""
    probes: dict[str, tuple[EffectTable, Measure]] = {}
    if patching and patching.headline.named:
        probes["patching"] = patching.headline.components, _patch
    if ablation and ablation.named:
        probes["ablation"] = ablation.components, partial(_ablate, ablation.method)
    if not probes:
        raise Unavailable("neither patching nor ablation named a component")
    others = [study.with_metric(each) for each in METRICS.values() if each is not study.metric]
    found: dict[str, dict[str, UnderMetric]] = {probe: {} for probe in probes}
    for probe, (first, measure) in probes.items():
        singles = {name: Intervention((Component.parse(name),)) for name in first.named}
        for other in others:
            study.announce(f"{probe}, {other.metric.name}", 1 / (len(probes) * len(others)))
            table, signed = measure(other, singles), KL not in (study.metric, other.metric)
            hold = [
                name
                for name in singles
                if table[name].named
                and not (signed and table[name].estimate.mean * first[name].estimate.mean < 0)
            ]
            fail = [name for name in singles if name not in hold]
            result = UnderMetric(other.metric, table.threshold, table, hold, fail)
            found[probe][other.metric.name] = result
    return found


def _patch(study: Study, singles: dict[str, Intervention]) -> EffectTable:
    return study.first_family.noising.patch(singles)


def _ablate(method: str, study: Study, singles: dict[str, Intervention]) -> EffectTable:
    return ablate(study, method, singles)
