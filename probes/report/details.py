"""Sentences on where components act, on conditions, on other metrics and on the logit lens."""

from probes.report.formats import Results, interval, largest, listed, measured, ran

_COMPONENTS, _CONDITIONS = 3, 3


def place_label(place: Results) -> str:
    """The commonest words at a position or in a span, quoted so that their spaces show."""
    more = ["..."] * (place["distinct"] > len(place["words"]))
    return "/".join([*map(repr, place["words"]), *more])


def position_sentences(results: Results) -> list[str]:
    """For the components with the largest effects: the token at which each does the most."""
    patching = ran(results, "patching") or {}
    cells, sentences = patching.get("by_position", {}), []
    placed = {cell.split("@")[0] for cell in cells}
    whole = {
        name: effect for name, effect in patching.get("components", {}).items() if name in placed
    }
    for name in largest(whole, _COMPONENTS):
        (best,) = largest({d: cells[f"{name}@{d}"] for d in patching["positions"]}, 1)
        where = "the last token" if best == "0" else f"{best} before the last token"
        sentences.append(
            f"{name} acts most at {where} ({place_label(patching['positions'][best])}): "
            f"{interval(cells[f'{name}@{best}'])} of its {interval(whole[name])}"
        )
    return sentences


def condition_sentences(results: Results) -> list[str]:
    found = results.get("conditions")
    if not found:
        return []
    baseline, gap, sentences = found["baseline"], found["behaviour"]["gap"], []
    preferred = found["behaviour"]["logit_difference"]
    for label in [each for each in gap["values"] if each != baseline][:_CONDITIONS]:
        if label not in gap["differences"]:
            sentences.append(f"{label!r} against {baseline!r}: too few examples to compare")
            continue
        parts = [
            f"logit difference {interval(preferred['differences'][label])}",
            f"gap {interval(gap['differences'][label])}",
        ]
        for table in list(found["effects"].values())[:1]:
            differences = {name: each["differences"][label] for name, each in table.items()}
            parts += [f"{name} {interval(differences[name])}" for name in largest(differences, 2)]
        sentences.append(f"{label!r} minus {baseline!r}: {', '.join(parts)}")
    return sentences or [f"every row has the {found['column']} {baseline!r}"]


def metric_sentences(results: Results) -> list[str]:
    if "skipped" in results.get("other_metrics", {}):
        return [f"Other metrics were not compared: {results['other_metrics']['skipped']}"]
    sentences = []
    for probe, by_metric in results.get("other_metrics", {}).items():
        parts = [
            f"under {metric}, {len(found['hold'])} of {len(found['components'])} hold"
            + (f" (not {listed(found['fail'], 3)})" if found["fail"] else "")
            for metric, found in by_metric.items()
        ]
        sentences.append(f"Of what {probe} names: {'; '.join(parts)}")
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
