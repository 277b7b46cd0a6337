"""Sentences on positions, on conditions, on other metrics and on the logit lens."""

from probes.report.formats import (
    Results,
    interval,
    largest,
    listed,
    measured,
    number,
    ran,
    threshold_of,
)
from probes.report.story import usual_words

_CONDITIONS, _COMPONENTS, _PLACES = 3, 6, 2


def position_sentences(results: Results) -> list[str]:
    """For `--by-position`: where the largest effects arise, with the last token for comparison."""
    found = ran(results, "patching") or {}
    cells: dict[str, dict[str, Results]] = {}
    for cell, effect in found.get("by_position", {}).items():
        name, distance = cell.split("@")
        cells.setdefault(name, {})[distance] = effect
    whole = {name: found["components"][name] for name in cells if name in found["components"]}
    digits = 3 if threshold_of(results) < 0.05 else 2

    def at(name: str, distance: str) -> str:
        place = "the last token" if distance == "0" else f"{distance} before the last"
        words = usual_words(results, found["positions"][distance])
        return f"{number(cells[name][distance]['mean'], digits)} at {place}{words}"

    sentences = []
    for name in [*largest(whole, len(whole)), *(x for x in cells if x not in whole)][:_COMPONENTS]:
        places = dict.fromkeys([*largest(cells[name], _PLACES), "0"])
        total = f"; {number(whole[name]['mean'], digits)} in all" if name in whole else ""
        sentences.append(f"{name}: {', '.join(at(name, x) for x in places)}{total}")
    return sentences


def faithfulness_sentences(results: Results) -> list[str]:
    """A circuit's held-out faithfulness in each condition of `--group-by`."""
    found = results.get("faithfulness_by_condition", {})
    if "skipped" in found:
        return [f"Faithfulness is not given by condition, as {found['skipped']}"]
    values = found.get("values", {})
    return [f"faithfulness for “{label}” is {interval(x)}" for label, x in values.items()]


def condition_sentences(results: Results) -> list[str]:
    found = results.get("conditions")
    if not found:
        return []
    baseline, gap, sentences = found["baseline"], found["behaviour"]["gap"], []
    preferred = found["behaviour"]["logit_difference"]
    for label in [each for each in gap["values"] if each != baseline][:_CONDITIONS]:
        if label not in gap["differences"]:
            sentences.append(f"There are too few examples to compare “{label}” with “{baseline}”")
            continue
        parts = [
            f"the logit difference by {interval(preferred['differences'][label])}",
            f"the gap by {interval(gap['differences'][label])}",
        ]
        for table in list(found["effects"].values())[:1]:
            differences = {name: each["differences"][label] for name, each in table.items()}
            parts += [
                f"the effect of {k} by {interval(differences[k])}" for k in largest(differences, 1)
            ]
        adjusted = f" (adjusted for {found['tested']:,} comparisons)" if "tested" in found else ""
        sentences.append(f"Going from “{baseline}” to “{label}” changes {listed(parts)}{adjusted}")
    return sentences or [f"Every row has the {found['column']} “{baseline}”"]


def adjustment(conditions: Results) -> str:
    """What the intervals of differences mean. Results without `tested` were not adjusted."""
    if "tested" not in conditions:
        return (
            "Each difference has its own 95% interval, with no correction for how many are shown."
        )
    return "The intervals of differences are widened for how many were tested, shown here or not."


def metric_sentences(results: Results) -> list[str]:
    if "skipped" in results.get("other_metrics", {}):
        return [f"Other metrics were not compared: {results['other_metrics']['skipped']}"]
    sentences = []
    for probe, by_metric in results.get("other_metrics", {}).items():
        parts = [
            f"{len(found['hold'])} under {metric}"
            + (f" (not {listed(found['fail'], 3)})" if found["fail"] else "")
            for metric, found in by_metric.items()
        ]
        count = len(next(iter(by_metric.values()))["components"])
        opening = f"Of the {count} parts that matter in {probe}, other metrics confirm"
        sentences.append(f"{opening} {listed(parts)}")
    return sentences


def lens_sentence(results: Results) -> str | None:
    """Only for a model that does the task, since otherwise there is no answer to appear."""
    lens = measured(results, "logit_lens")
    if not lens or not lens["appears_after"] or results["behaviour"]["verdict"] == "fails":
        return None
    place = lens["appears_after"]
    where = "in the embedding" if place == "embed" else f"after layer {place[1:]}"
    reading = interval(lens["after"][place]["logit_difference"])
    final = interval(results["behaviour"]["logit_difference"])
    return (
        f"By the logit lens, the answer appears {where}. The logit difference is {reading} there, "
        f"and {final} at the output"
    )


def other_ablations(results: Results) -> list[str]:
    sentences = []
    for method, found in results.get("by_ablation", {}).items():
        if "skipped" in found:
            sentences.append(f"It was not tested under {method} ablation, as {found['skipped']}")
        elif method != results["run"]["flags"]["ablation"]:
            alone, removed = (interval(found[x]["faithfulness"]) for x in ("alone", "removed"))
            sentences.append(
                f"Under {method} ablation instead, faithfulness is {alone} for the circuit alone, "
                f"and {removed} without it"
            )
    return sentences
