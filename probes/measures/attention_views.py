"""One example's attention in the heads that matter, kept so the report can draw it."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from circuits.errors import Unavailable
from probes.measures import diagonal
from probes.measures.behaviour import shown_example
from probes.measures.comparison import named_sets
from probes.measures.study import Study

HEADS, TOKENS = 6, 128


def attention_views(study: Study, probes: Mapping[str, Any]) -> dict[str, Any]:
    """Named heads first, the probes taking turns; then the highest scores, to fill a row."""
    try:
        names = [head.name for head in study.engine.heads]
    except Unavailable as reason:
        return {"skipped": str(reason)}
    reasons: dict[str, list[str]] = {}
    lists = [
        [(name, setting) for name in found if name in names]
        for setting, found in named_sets(probes).items()
        if setting != "diagonal/sinks"
    ]
    for turn in zip_longest(*lists):
        for name, setting in filter(None, turn):
            reasons.setdefault(name, []).append(setting)
    for result in probes.values():
        if len(reasons) < HEADS // 2 and (table := result.get("components")):
            for name in sorted(names, key=lambda name: -abs(table[name]["mean"]))[:2]:
                reasons.setdefault(name, [])
    if not reasons:
        return {"skipped": "no probe that scores heads was run"}

    example = study.examples[shown_example(study.examples)]
    pattern = diagonal.patterns(study, example)[:, -TOKENS:, -TOKENS:].astype(float).round(3)
    return {
        "tokens": study.task.encoding.decode(example.tokens[-TOKENS:]),
        "first_position": max(0, len(example.tokens) - TOKENS),
        "heads": {
            name: {"named_by": reasons[name], "pattern": pattern[names.index(name)].tolist()}
            for name in list(reasons)[:HEADS]
        },
    }
