"""The diagonal score: where does each head look when it predicts a scored token?"""

from collections import Counter, defaultdict

import numpy as np
from jaxtyping import Float

from circuits.tasks.examples import Example
from probes.graph.sites import Component
from probes.measures.attention_maps import summaries
from probes.records import Skipped
from probes.results.scan import (
    AtOffset,
    DiagonalResult,
    DigitMeasure,
    DigitMeasures,
    OffsetProfile,
    OffsetProfiles,
)
from probes.stats import statistics
from probes.stats.effects import EffectTable, Key
from probes.stats.estimates import Estimate, Tested, by_size
from probes.stats.samples import Sample
from probes.study.options import DiagonalOptions
from probes.study.study import Study

EXCESS = 0.2
"""How far above uniform attention a named head's mass on the sources is."""
SINK = 0.5
"""The mass on the first token above which a head is a sink."""

AtTargets = Float[np.ndarray, "head target key"]


def run(study: Study, options: DiagonalOptions | None = None) -> DiagonalResult:
    examples, heads = study.examples, study.engine.heads
    offsets = Counter(t.query - s for e in examples for t in e.targets for s in t.sources)
    usual = max(sorted(offsets), key=offsets.__getitem__, default=1)  # the nearest, in a tie
    offset = usual if options is None or options.offset is None else options.offset
    measures, profiles = _measure(study, offset)

    def per_head(measure: str) -> dict[Component, Estimate]:
        return _estimates(heads, measures[measure][:-1], measure)

    def profile(queries: str) -> OffsetProfile:
        *rows, uniform = profiles[queries].tolist()
        return OffsetProfile(components=dict(zip(heads, rows, strict=True)), uniform=uniform)

    on_sources, named, uniform = None, None, None
    if offsets:
        on_sources = _on_sources(per_head("sources"), measures)
        named = [head for head in by_size(on_sources) if on_sources[head].named]
        uniform = statistics.mean_estimate(measures["sources"][-1], unit=True)
    sinks = measures["sink"][:-1].mean
    return DiagonalResult(
        components=on_sources,
        named=named,
        uniform=uniform,
        sources=None if offsets else Skipped(skipped="the task names no source positions"),
        first_token=per_head("first_token"),
        sinks=[head for head, mass in zip(heads, sinks, strict=True) if mass > SINK],
        s_diag=AtOffset(
            offset=offset, components=per_head("s_diag"), uniform=measures["s_diag"][-1].mean
        ),
        offset_profile=OffsetProfiles(**{queries: profile(queries) for queries in profiles}),
        source_offsets={k: offsets[k] / offsets.total() for k in sorted(offsets)},
        digits=_digit_results(measures, heads, study.engine.sizes.layers),
    )


def _on_sources(
    masses: dict[Component, Estimate], measures: dict[str, Sample]
) -> dict[Component, Tested]:
    """The test is on the excess over uniform attention; the figure reported is the mass itself."""
    away = measures["sources_past_first"]
    excess = EffectTable(list(masses), away[:-1] - away[-1], EXCESS)
    return {
        head: Tested(
            **vars(masses[head]), named=test.named and test.mean > 0, q=test.q, per_example=values
        )
        for (head, test), values in zip(
            excess.items(), measures["sources"].per_example.tolist(), strict=False
        )
    }


def _measure(study: Study, offset: int) -> tuple[dict[str, Sample], dict[str, np.ndarray]]:
    """Measures as [head, example] and profiles as [head, offset].

    The last "head" is uniform attention, so every measure gets its baseline from the same code.
    """
    examples, heads = study.examples, len(study.engine.heads) + 1
    longest = max(len(example.tokens) for example in examples)
    measures: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((heads, len(examples))))
    profiles = {kind: np.zeros((heads, longest)) for kind in ("all_queries", "scored_queries")}
    for row, attention in summaries(study.engine, examples):
        example, length = examples[row], attention.by_offset.shape[-1]
        queries = np.array([target.query for target in example.targets])[:, None]
        pattern = np.concatenate(
            [attention.at_targets, [(np.arange(length) <= queries) / (queries + 1)]]
        )
        uniform = np.cumsum(1 / np.arange(length, 0, -1))[::-1]
        literal = np.vstack([attention.by_offset, uniform]) / length
        profiles["all_queries"][:, :length] += literal / len(examples)
        for i, target in enumerate(example.targets):
            looking_back = pattern[:, i, target.query :: -1]
            share = 1 / (len(examples) * len(example.targets))
            profiles["scored_queries"][:, : target.query + 1] += looking_back * share
        found = _source_measures(pattern, example) | _digit_measures(pattern, example)
        found["s_diag"] = literal[:, offset] if offset < length else np.zeros(heads)
        for name, values in found.items():
            measures[name][:, row] = values
    return {name: study.units.sample(values) for name, values in measures.items()}, profiles


def _source_measures(pattern: AtTargets, example: Example) -> dict[str, np.ndarray]:
    targets = example.targets
    sources = np.stack([pattern[:, i, list(t.sources)].sum(1) for i, t in enumerate(targets)], 1)
    first = pattern[..., 0]
    # Where the first token is itself a source, a sink and a lookup head look alike.
    apart = [0 not in target.sources for target in targets]
    apart = apart if any(apart) else [True] * len(targets)
    return {
        "sources": sources.mean(1),
        "first_token": first.mean(1),
        "sources_past_first": sources[:, apart].mean(1),
        "sink": first[:, apart].mean(1),
    }


def _digit_measures(rows: AtTargets, example: Example) -> dict[str, np.ndarray]:
    """The parity paper's measures."""
    if not example.digits:
        return {}
    digits = rows[..., sorted(set(example.digits))]
    last = rows[..., example.digits[-1]]
    three = rows[..., sorted(set(example.digits[-3:]))].sum(-1)
    total = np.maximum(digits.sum(-1), np.finfo(float).tiny)
    # A tie shares the top place, so uniform attention scores one over the number of digits.
    top = digits.max(-1)
    top1 = (last == top) / (digits == top[..., None]).sum(-1)
    found = {
        "last_over_digits": last / total,
        "last_three_over_digits": three / total,
        "last_over_all": last,
        "last_three_over_all": three,
        "top1_rate": top1,
    }
    return {f"digits/{name}": values.mean(1) for name, values in found.items()}


def _digit_results(
    measures: dict[str, Sample], heads: list[Component], layers: int
) -> DigitMeasures | Skipped:
    found = {}
    for key, values in measures.items():
        group, _, measure = key.partition("/")
        if group == "digits":
            by_head = values.by_example[:-1]
            by_layer = values.units.sample(by_head.reshape(layers, -1, by_head.shape[1]).mean(1))
            found[measure] = DigitMeasure(
                heads=_estimates(heads, values[:-1], measure),
                layers=_estimates([f"L{i}" for i in range(layers)], by_layer, measure),
                uniform=float(values[-1].mean),
            )
    return DigitMeasures(**found) if found else Skipped(skipped="the task has no digits")


def _estimates(names: list[Key], values: Sample, measure: str) -> dict[Key, Estimate]:
    rate = measure == "top1_rate"
    rows = {name: values[i] for i, name in enumerate(names)}
    return {
        name: statistics.proportion(row) if rate else statistics.mean_estimate(row, unit=True)
        for name, row in rows.items()
    }
