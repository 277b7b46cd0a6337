"""How far a circuit holds: under each ablation, on unseen prompts, and against its first test."""

from collections.abc import Sequence
from math import hypot
from typing import NamedTuple

from probes.records import Skipped, ran
from probes.report import cautions
from probes.report.formats import interval, listed, number, percent, plural
from probes.report.measures import ACCURACY, AGREEMENT, Figures, Measure, measures
from probes.results.circuit import CircuitResult, Evaluation, Performance, UnderAblation
from probes.stats.estimates import Estimate, Headline

SLACK = 0.05
"""A circuit holds if its KL removed falls by no more than this."""


class Test(NamedTuple):
    label: str
    figures: Figures


def ablations(results: CircuitResult) -> str:
    """Such as `corrupt and mean ablation`: those that the headline figures are the worst of."""
    return f"{listed(results.ablations)} ablation"


def at_worst(results: CircuitResult) -> str:
    """A clause to follow some figures, if there were several ablations."""
    return f", at worst under {ablations(results)}" * (len(results.ablations) > 1)


def under_hardest(results: CircuitResult) -> str:
    """A clause to follow a control that ran under only one of several ablations."""
    return f", under {results.hardest} ablation only" * (len(results.ablations) > 1)


def on_controls(results: CircuitResult) -> str:
    """A clause to follow a control that ran on only some of the examples."""
    return f", on {results.control_examples} of the examples" if results.control_examples else ""


def empty_label(results: CircuitResult) -> str:
    return "no edge" if results.level == "edges" else "no part"


def by_ablation(results: CircuitResult) -> dict[str, UnderAblation]:
    """Those that could be built. The ones that count towards the headline come first."""
    names = dict.fromkeys([*results.ablations, *results.by_ablation])
    return {name: found for name in names if (found := ran(results.by_ablation.get(name)))}


def ablation_label(results: CircuitResult, method: str) -> str:
    return method + " (not in the headline)" * (method not in results.ablations)


def ablation_lines(results: CircuitResult, measure: Measure) -> list[str]:
    """For the terminal, which has the figures of a single ablation already."""
    each = [
        f"{ablation_label(results, method)} {number(figure.mean)}"
        for method, found in by_ablation(results).items()
        if (figure := measure.of(found.alone))
    ]
    return [f"{', '.join(each)}, in {measure.label}"] * (len(each) > 1) + skipped_ablations(results)


def skipped_ablations(results: CircuitResult) -> list[str]:
    return [
        f"It was not tested under {method} ablation, as {found.skipped}; the headline figures are "
        f"under {ablations(results)}"
        for method, found in results.by_ablation.items()
        if isinstance(found, Skipped)
    ]


def unseen_label(results: CircuitResult) -> str:
    """Such as `unseen templates and words`."""
    held = results.audit and results.audit.templates and results.audit.templates.held_back
    kinds = {"templates": held.templates, "words": any(held.words.values())} if held else {}
    return f"unseen {listed(kind for kind, some in kinds.items() if some) or 'prompts'}"


def generalisation(results: CircuitResult) -> list[Test]:
    """The figures on what the search never saw, after those to compare them with."""
    if not (unseen := ran(results.unseen)):
        return []
    seen = plural(results.search.held_out_examples, "new prompt")
    figures = _worst_under(results, _used_on_unseen(results)) or results.alone
    return [
        Test(f"{seen} of the seen templates and words", figures),
        Test(f"{plural(unseen.examples, 'prompt')} of {unseen_label(results)}", unseen),
    ]


def unseen_sentence(results: CircuitResult) -> str | None:
    if isinstance(results.unseen, Skipped):
        return f"It was not tested on {unseen_label(results)}, as {results.unseen.skipped}"
    used = _used_on_unseen(results)
    if not (results.unseen and (seen := _worst_under(results, used))):
        return None
    verdict = _verdict(seen.kl_removed, results.unseen.kl_removed)
    if missing := [name for name in results.ablations if name not in used]:
        verdict += f"; {listed(missing)} ablation could not be used there, so neither figure has it"
    return f"On {unseen_label(results)}, {verdict}"


def _used_on_unseen(results: CircuitResult) -> list[str]:
    unseen = ran(results.unseen)
    return [name for name in results.ablations if unseen and ran(unseen.by_ablation.get(name))]


def before_and_after(results: CircuitResult) -> list[Test]:
    if not (before := results.search.before):
        return []
    earlier = _earlier_ablations(results)
    after = _worst_under(results, earlier)
    then, now = (
        f", under {listed(names)} ablation" * (set(earlier) != set(results.ablations))
        for names in (earlier, earlier if after else results.ablations)
    )
    return [
        Test(f"before, when it was found{then}", before),
        Test(f"after, in this test{now}", after or results.alone),
    ]


def held_sentence(results: CircuitResult) -> str | None:
    """For `--evaluate`, if the circuit's file has its figures."""
    if not (before := results.search.before):
        return None
    earlier = _earlier_ablations(results)
    if not (after := _worst_under(results, earlier)):
        missing = listed(name for name in earlier if name not in by_ablation(results))
        return f"This test cannot say whether the circuit held: its first had {missing} ablation"
    under = f" under {listed(earlier)} ablation" * (set(earlier) != set(results.ablations))
    verdict = _verdict(before.kl_removed, after.kl_removed)
    return f"Against its test{under} when it was found, {verdict}"


def _earlier_ablations(results: CircuitResult) -> list[str]:
    return results.search.before_ablations or results.ablations


def _worst_under(results: CircuitResult, methods: Sequence[str]) -> Headline | None:
    """What the headline would be under just these ablations, if each of them was run."""
    tested = by_ablation(results)
    if not (methods and set(methods) <= {*tested, *results.ablations}):
        return None
    same = set(methods) == set(results.ablations)
    each: list[Evaluation | Performance] = [results] if same else [tested[x].alone for x in methods]
    removed = [found.kl_removed for found in each if found.kl_removed]
    agreement = [found.agreement for found in each if found.agreement]
    if not (removed and agreement):
        return None
    return Headline(
        kl_removed=min(removed, key=lambda x: x.mean),
        agreement=min(agreement, key=lambda x: x.mean),
        faithfulness=max((found.faithfulness for found in each), key=lambda x: abs(x.mean - 1)),
    )


def telling(results: CircuitResult) -> list[Measure]:
    """The main measures, without one that the empty circuit does about as well by."""
    return [x for x in measures(results.alone) if x != AGREEMENT or not _empty_agreement(results)]


def empty_figures(results: CircuitResult) -> list[str]:
    """Why a figure in the tables is no evidence for the circuit."""
    method, nothing = _where_least(results, ACCURACY)
    accuracy = cautions.floor_warning(nothing.accuracy, results.alone.accuracy, method)
    return _empty_agreement(results) + accuracy


def _empty_agreement(results: CircuitResult) -> list[str]:
    method, nothing = _where_least(results, AGREEMENT)
    own, floor = results.alone.agreement, nothing.agreement
    if not (own and floor and floor.mean > own.mean / 2):
        return []
    return [
        f"Top-1 agreement says little here: it is {percent(floor.mean)} with everything ablated, "
        f"under {method} ablation."
    ]


def _where_least(results: CircuitResult, measure: Measure) -> tuple[str, Performance]:
    """The ablation that this headline rate comes from, and the empty circuit under that one."""
    for method, found in by_ablation(results).items():
        if found.nothing and measure.of(found.alone) == measure.of(results.alone):
            return method, found.nothing
    return results.hardest, results.nothing


def _verdict(before: Estimate, after: Estimate) -> str:
    """The two intervals combine as those of independent samples do."""
    fall = before.mean - after.mean
    least = fall - hypot(before.mean - before.low, after.high - after.mean)
    most = fall + hypot(before.high - before.mean, after.mean - after.low)
    change = f"KL removed goes from {interval(before)} to {interval(after)}"
    if before.mean <= 0:
        return f"there was nothing to hold, as it was no better than no circuit: {change}"
    if most <= SLACK:
        return f"the circuit held: {change}"
    if least > SLACK:
        return f"the circuit did not hold: {change}"
    return (
        f"the examples cannot tell whether the circuit held: {change}, which may or may not be a "
        f"fall of over {number(SLACK)}"
    )
