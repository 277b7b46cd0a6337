"""Do the components that a scan names under one metric still pass under the others?"""

from collections.abc import Mapping

from circuits.support.errors import Unavailable
from probes.engine import Intervention
from probes.engine.metrics import KL, METRICS
from probes.measures.ablation import ablate
from probes.results.scan import Findings
from probes.results.study import MetricUsed, Setting
from probes.results.sweeps import OtherMetrics, Sweep, UnderMetric
from probes.stats.effects import EffectTable
from probes.stats.estimates import Key
from probes.study.study import Study


def run(study: Study, findings: Findings) -> OtherMetrics:
    firsts: dict[str, tuple[Setting, Sweep]] = {}
    for setting, sweep in findings.sweeps().items():
        firsts.setdefault(setting.probe, (setting, sweep))
    probes = [(setting, sweep) for setting, sweep in firsts.values() if sweep.named]
    if not probes:
        raise Unavailable("neither patching nor ablation named a component")
    others = [study.with_metric(each) for each in METRICS.values() if each is not study.metric]
    found: OtherMetrics = {setting.probe: {} for setting, _ in probes}
    for setting, first in probes:
        singles = {component: Intervention((component,)) for component in first.named}
        for other in others:
            study.announce(f"{setting.probe}, {other.metric.name}", 1 / (len(probes) * len(others)))
            table, signed = (
                effects_under(setting, other, singles),
                KL not in (study.metric, other.metric),
            )
            hold = [
                name
                for name, effect in table.items()
                if effect.named and not (signed and effect.mean * first.components[name].mean < 0)
            ]
            found[setting.probe][other.metric.name] = UnderMetric(
                metric=MetricUsed(**vars(other.metric)),
                threshold=table.threshold,
                components=dict(table),
                hold=hold,
                fail=[name for name in singles if name not in hold],
            )
    return found


def effects_under(
    setting: Setting, study: Study, interventions: Mapping[Key, Intervention]
) -> EffectTable[Key]:
    if setting.kind == "ablation":
        return ablate(study, setting.name, interventions)
    pairs = study.families[setting.name]
    return (pairs.noising if setting.kind == "noising" else pairs.denoising).patch(interventions)
