"""`--group-by`: whether the conditions differ, and in which parts."""

from typing import NamedTuple

from probes.graph.sites import Component
from probes.records import Skipped, ran
from probes.report import holding
from probes.report.formats import interval, listed, number, setting_label
from probes.report.measures import Measure, as_rate
from probes.results.circuit import CircuitResult
from probes.results.scan import ScanResult
from probes.results.study import ByCondition, Compared, Setting, Studied
from probes.stats.estimates import Estimate

_BEHAVIOUR = (
    Measure("logit_difference", "logit difference"),
    Measure("gap", "gap"),
    as_rate("accuracy", "top-1 accuracy"),
    as_rate("pairwise_accuracy", "share that prefers the right answer"),
)


class PartTable(NamedTuple):
    setting: Setting
    shown: dict[Component, Compared]
    """The parts that differ, and then the others that matter."""
    differing: set[tuple[Component, str]]
    """Each a part, and a condition in which its effect differs from that in the baseline."""
    left_out: int


def is_clear(difference: Estimate, least: float = 0) -> bool:
    return (difference.low > 0 or difference.high < 0) and abs(difference.mean) >= least


def others(found: ByCondition) -> list[str]:
    """The conditions that are compared with the baseline."""
    return [label for label in found.examples if label != found.baseline]


def columns(results: Studied) -> dict[Measure, Compared]:
    """What was measured of the whole model, or the whole circuit, in each condition."""
    assert results.conditions
    found = {each: getattr(results.conditions.behaviour, each.field) for each in _BEHAVIOUR}
    if isinstance(results, CircuitResult) and (own := ran(results.faithfulness_by_condition)):
        label = (
            f"circuit's faithfulness on the examples that judged it{holding.under_hardest(results)}"
        )
        found[Measure("faithfulness", label)] = own
    return found


def part_tables(results: Studied) -> list[PartTable]:
    if not (isinstance(results, ScanResult) and results.conditions):
        return []
    tables = []
    for setting, effects in results.conditions.effects.items():
        least = results.probes.threshold(setting)
        sizes = {
            (part, label): abs(difference.mean)
            for part, compared in effects.items()
            for label, difference in compared.differences.items()
            if is_clear(difference, least)
        }
        differing = [part for part, _ in sorted(sizes, key=lambda key: -sizes[key])]
        shown = {x: effects[x] for x in [*differing, *results.probes.sweeps()[setting].named]}
        tables.append(PartTable(setting, shown, {*sizes}, len(effects) - len(shown)))
    return tables


def sentences(results: Studied) -> list[str]:
    """One for each condition but the baseline. Those that differ from it come first."""
    if not (found := results.conditions):
        return []
    tables = part_tables(results)
    verdicts = sorted((_verdict(results, x, tables) for x in others(found)), key=lambda x: not x[0])
    told = [text for _, text in verdicts] or [
        f"Every row has the {found.column} “{found.baseline}”"
    ]
    if isinstance(results, CircuitResult) and isinstance(
        results.faithfulness_by_condition, Skipped
    ):
        reason = results.faithfulness_by_condition.skipped
        told.append(f"Faithfulness is not given by condition, as {reason}")
    return told


def adjustment(results: Studied) -> str:
    """What the intervals of differences mean."""
    found = results.conditions
    assert found
    if found.tested is None:
        return "Each difference has its own 95% interval, with no correction for their number."
    apart = " Those of faithfulness are widened only for the number of conditions."
    return f"The intervals of differences are widened, since {found.tested:,} were tested." + (
        apart * isinstance(results, CircuitResult)
    )


def _verdict(results: Studied, label: str, tables: list[PartTable]) -> tuple[bool, str]:
    """Whether a condition differs from the baseline, and the sentence that says so."""
    found = results.conditions
    assert found
    if label not in found.behaviour.gap.differences:
        return False, f"There are too few examples to compare “{label}” with “{found.baseline}”"
    clear = [
        f"the {measure.label} (by {measure.interval(compared.differences[label])})"
        for measure, compared in columns(results).items()
        if label in compared.differences and is_clear(compared.differences[label])
    ]
    parts = {
        table.setting: names
        for table in tables
        if (names := [part for part in table.shown if (part, label) in table.differing])
    }
    clear += [f"the effect of {listed(x)} under {setting_label(k)}" for k, x in parts.items()]
    sentence = f"“{label}” differs from “{found.baseline}” in {listed(clear, len(clear))}"
    if not clear:
        apart = interval(found.behaviour.logit_difference.differences[label])
        sentence = (
            f"“{label}” does not clearly differ from “{found.baseline}”: their logit differences "
            f"are {apart} apart"
        )
    if tables and not parts:
        allowed = (
            max(difference.high, -difference.low)
            for effects in found.effects.values()
            for compared in effects.values()
            if (difference := compared.differences.get(label))
        )
        sentence += (
            ". No head or MLP clearly differs in its effect, though the intervals allow up to "
            f"{number(max(allowed, default=0))} {results.run.metric.unit}"
        )
    return bool(clear), sentence
