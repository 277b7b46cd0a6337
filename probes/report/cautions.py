"""Warnings: what a reader should know before trusting the results."""

from probes.records import ran
from probes.report.formats import causal_tables, listed, pairs_name, percent, rate
from probes.results.scan import ScanResult
from probes.results.study import Provenance
from probes.stats.estimates import Estimate

FEW_EXAMPLES = 12
FULL_COVERAGE = 32
"""Below this many examples, some intervals cover under 92%; see docs/statistics.md."""

_PROBES = {"diagonal": "attention", "truth_table": "logic functions", "counterfactuals": "edits"}


def other_model(model: str, source: str | None, same_weights: bool | None) -> list[str]:
    """For a circuit that was found in `source`."""
    if same_weights is False:
        return [f"The circuit was found in a model with other weights ({source})."]
    if same_weights is None and source not in (None, model):
        return [
            f"The circuit was found in {source}, not {model}, and its file does not say whether "
            "their weights differ."
        ]
    return []


def run_warnings(run: Provenance) -> list[str]:
    found = []
    if run.dtype not in ("float32", "float64"):
        effect = "may hide small effects"
        if run.rounding_noise is not None:
            noise = f"{run.rounding_noise:.2g} {run.metric.unit}"
            effect = f"moves a prompt's score by up to about {noise}, so no smaller effect counts"
        found.append(f"In {run.dtype}, rounding {effect}.")
    if run.has_chat_template and not run.chat:
        found.append("The model has a chat template, which was not applied; --chat applies it.")
    if run.task_source and run.task_source.changed:
        found.append("The task's source code has changed since the model was trained.")
    return found


def power_warning(examples: int) -> list[str]:
    warning = "With so few examples, even a large effect may not be significant."
    return [warning] * (examples < FEW_EXAMPLES)


def coverage_warning(examples: int) -> list[str]:
    if not 1 < examples < FULL_COVERAGE:
        return []
    return [
        f"With only {examples} examples, some intervals are a little too narrow; "
        f"{FULL_COVERAGE} or more are safer."
    ]


def floor_warning(nothing: Estimate | None, accuracy: Estimate, method: str) -> list[str]:
    """An accuracy that survives ablating every head and MLP is no sign that any is needed."""
    if not nothing or not nothing.mean:
        return []
    if not accuracy.mean or nothing.mean < 0.9 * accuracy.mean:
        return []
    return [
        f"Accuracy is about as high with everything ablated ({percent(nothing.mean)} under "
        f"{method} ablation, against {percent(accuracy.mean)}), so it says nothing about which "
        "parts matter."
    ]


def scan_warnings(results: ScanResult) -> list[str]:
    behaviour, found = results.behaviour, []
    if behaviour.verdict == "fails":
        found.append(f"Accuracy is {rate(behaviour.accuracy)}, so nothing here explains the task.")
    for family, pairs in behaviour.pairs.items():
        which = "pairs" if len(behaviour.pairs) == 1 else pairs_name(family)
        if pairs.pairs == 1:
            found.append("One pair gives no interval, so no effect is given as a share of the gap.")
        elif not pairs.gap_excludes_zero:
            found.append(
                f"On the {which}, the gap may be zero, so no effect is given as a share of it."
            )
        elif pairs.gap.mean < 0:
            found.append(f"On the {which}, the model moves towards the wrong answer.")
    found += power_warning(behaviour.examples)
    found += coverage_warning(behaviour.examples)
    ablation = ran(results.probes.ablation)
    for method, each in ablation.methods.items() if ablation else ():
        intact: Estimate = behaviour.accuracy
        if method == "corrupt":
            intact = behaviour.first_family.top1_accuracy
        found += floor_warning(each.accuracy_with_everything_ablated, intact, method)
    alone = behaviour.digits_with_own_token
    if alone is not None and alone < 1:
        found.append(
            f"Only {percent(alone)} of the input digits have a token of their own, "
            "so a token holds several columns, and any edit may change the scored one."
        )
    if (tables := ran(results.probes.truth_table)) and not tables.enough_prompts:
        found.append("With so few distinct prompts, a logic function may be missed.")
    found += run_warnings(results.run)
    if ablation and (given := ablation.circuit):
        found += other_model(results.run.model, given.model, given.same_weights)
    for label, table in causal_tables(results).items():
        if table.screen and (large := table.screen.large_in_sample):
            found.append(
                f"Under {label}, the gradient missed {listed(large)}, so it may have missed "
                "others: raise --screen."
            )
    if (control := ran(results.control)) and not control.passed:
        found.append("The positive control failed, so an empty result here says little.")
    return list(dict.fromkeys(found))


def skipped_probes(results: ScanResult, expected: bool = True) -> list[str]:
    """Without `expected`, those that never apply to a pair file go unmentioned."""
    skipped: dict[str, list[str]] = {}
    for name, reason in results.probes.skipped().items():
        if expected or name not in ("truth_table", "counterfactuals"):
            skipped.setdefault(reason, []).append(_PROBES.get(name, name))
    return [f"Skipped {listed(names)}: {reason}." for reason, names in skipped.items()]
