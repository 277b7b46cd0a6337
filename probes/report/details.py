"""Sentences on positions, on other metrics and on the logit lens."""

from probes.graph.sites import LAST, Component
from probes.records import Skipped, ran
from probes.report.formats import interval, largest, listed, number
from probes.report.task_text import usual_words
from probes.report.wiring import place_label
from probes.results.scan import ScanResult
from probes.stats.estimates import Effect

_COMPONENTS, _PLACES = 6, 2
_SPANS = {LAST: "the last token", "changed": "the changed token"}


def by_place(scan: ScanResult, part: Component) -> tuple[dict[str, Effect], dict[str, Effect]]:
    """What `--by-position` found for a part, by the place in words: at spans, and at distances."""
    patching = ran(scan.probes.patching)
    assert patching and patching.by_position and patching.positions
    words, distinct = patching.spans or {}, dict[object, tuple[str, Effect]]()
    for span, effect in (patching.by_span or {}).get(part, {}).items():
        name = (_SPANS.get(span) or place_label(span)) + usual_words(scan, words[span])
        same_tokens = tuple(words[span].words), tuple(effect.per_example)
        if same_tokens not in distinct or "changed" not in span:  # a slot's name says more
            distinct[same_tokens] = name, effect
    spans = dict(distinct.values())
    distances = {
        (f"{back} before the last" if back else _SPANS[LAST])
        + usual_words(scan, patching.positions[back]): effect
        for back, effect in patching.by_position[part].items()
    }
    return spans, distances


def position_sentences(scan: ScanResult) -> list[str]:
    """For `--by-position`: the spans with the largest effects, and the last token for comparison.

    A distance follows only if its effect is surely larger than any span's.
    """
    if not ((patching := ran(scan.probes.patching)) and (cells := patching.by_position)):
        return []
    whole = {part: patching.components[part] for part in cells if part in patching.components}
    digits = 3 if scan.threshold < 0.05 else 2

    def sentence(part: Component) -> str:
        spans, distances = by_place(scan, part)
        last = [place for place in distances if place.startswith(_SPANS[LAST])]
        most = max((abs(effect.mean) for effect in spans.values()), default=0)
        beyond = {k: x for k, x in distances.items() if max(x.low, -x.high) > most + 1e-6}
        shown = dict.fromkeys([*largest(spans, _PLACES), *last, *largest(beyond, 1)])
        places = (f"{number((distances | spans)[x].mean, digits)} at {x}" for x in shown)
        total = f"; {number(whole[part].mean, digits)} in all" if part in whole else ""
        return f"{part}: {', '.join(places)}{total}"

    parts = [*largest(whole, len(whole)), *(part for part in cells if part not in whole)]
    return [*map(sentence, parts[:_COMPONENTS])]


def metric_sentences(scan: ScanResult) -> list[str]:
    if isinstance(scan.other_metrics, Skipped):
        return [f"Other metrics were not compared: {scan.other_metrics.skipped}"]
    sentences = []
    for probe, by_metric in (scan.other_metrics or {}).items():
        parts = [
            f"{len(found.hold)} under {metric}"
            + (f" (not {listed(found.fail, 3)})" if found.fail else "")
            for metric, found in by_metric.items()
        ]
        count = len(next(iter(by_metric.values())).components)
        opening = f"Of the {count} parts that matter in {probe}, other metrics confirm"
        sentences.append(f"{opening} {listed(parts)}")
    return sentences


def lens_sentence(scan: ScanResult) -> str | None:
    """Only for a model that does the task, since otherwise there is no answer to appear."""
    lens = ran(scan.logit_lens)
    if not lens or not (place := lens.appears_after) or scan.behaviour.verdict == "fails":
        return None
    where = "in the embedding" if place == "embed" else f"after layer {place[1:]}"
    reading = interval(lens.after[place].logit_difference)
    return (
        f"By the logit lens, the answer appears {where}. The logit difference is {reading} there, "
        f"and {interval(scan.behaviour.logit_difference)} at the output"
    )
