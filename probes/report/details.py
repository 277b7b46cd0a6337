"""Sentences on conditions, on other metrics and on the logit lens."""

from probes.report.formats import Results, interval, largest, listed, measured

_CONDITIONS = 3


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
        sentences.append(f"Going from “{baseline}” to “{label}” changes {listed(parts)}")
    return sentences or [f"Every row has the {found['column']} “{baseline}”"]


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
    return f"By the logit lens, the answer appears {where}: {reading} of its final {final} logits"
