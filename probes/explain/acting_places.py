"""At which token of the prompt does a component have its effect?

A gradient proposes one token for each component. The effect there is then measured exactly, and so
is that at the last token, in case the gradient is flat or wrong.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from jaxtyping import Float

from circuits.tasks.examples import Example, shared_prefix
from probes.engine import Donors, Intervention
from probes.engine.base import to_numpy
from probes.engine.branches import Branches
from probes.engine.gradients import gradients
from probes.engine.metrics import LOGIT_DIFFERENCE
from probes.graph.places import AT_QUERY, CHANGED, Place, with_usual_spans
from probes.graph.sites import Component
from probes.stats import statistics
from probes.stats.samples import Sample, Units
from probes.stats.statistics import Estimate
from probes.study.scored_pairs import Direction, ScoredPairs
from probes.study.study import Study

PAIRS = 16
LEAST_SHARE = 0.2
"""Of the smallest effect worth naming. Below this, a component gets no place."""
_NEAR_TIE = 0.95


@dataclass(frozen=True)
class Placed:
    token: Place
    family: str
    donors: Literal["corrupt", "other"]
    """Whether the patch came from the pair's corrupt prompt, or from an unrelated one."""
    effect: Estimate
    pairs: int


def sampled_pairs(study: Study, pairs: ScoredPairs, count: int) -> tuple[list[int], list[Example]]:
    """Some independent rows at random, and their clean prompts with the changed tokens marked."""
    rows = sorted(study.rng("roles").permutation(pairs.units.firsts)[:count].tolist())
    return rows, [with_usual_spans(pairs.clean[row], pairs.corrupt[row]) for row in rows]


def run(study: Study, components: Sequence[Component]) -> dict[Component, Placed]:
    """A component with little effect at any one token is left out.

    Effects count by their size on each pair, since those of a head with backups change sign.
    """
    if not components:
        return {}
    found: dict[Component, Placed] = {}
    sizes: dict[Component, float] = {}
    for family, donors, direction in _contrasts(study):
        # Some components do the same on both prompts of a pair. Only for those are others tried.
        chosen = [c for c in components if donors == "corrupt" or c not in found]
        for component, token, effect in _measured(direction, chosen) if chosen else ():
            size = float(np.abs(effect.values).mean())
            if size > sizes.get(component, LEAST_SHARE * direction.threshold):
                estimate, sizes[component] = statistics.mean_estimate(effect), size
                found[component] = Placed(token, family, donors, estimate, len(effect.values))
    return found


def _contrasts(study: Study) -> Iterator[tuple[str, Literal["corrupt", "other"], Direction]]:
    directions = {}
    for family, pairs in study.families.items():
        rows, examples = sampled_pairs(study, pairs, PAIRS)
        directions[family] = replace(
            pairs.noising,
            examples=examples,
            donors=[pairs.corrupt[row] for row in rows],
            unpatched=Units(rows).sample(pairs.on_clean.by_example[rows]),
        )
        yield family, "corrupt", directions[family]
    family, first = next(iter(directions.items()))
    others = study.task.references(first.examples, study.rng("roles/others"))
    if any(a.tokens != b.tokens for a, b in zip(first.examples, others, strict=True)):
        yield family, "other", replace(first, donors=others)


def _measured(
    direction: Direction, components: Sequence[Component]
) -> Iterator[tuple[Component, Place, Sample]]:
    tokens = _candidates(direction)
    estimates = np.abs(_estimates(direction, components, tokens))
    # The candidates that are easiest to understand come first, and win a near tie.
    proposed = (estimates >= _NEAR_TIE * estimates.max(1, keepdims=True)).argmax(1)
    for index, token in enumerate(tokens):
        here = [c for c, best in zip(components, proposed, strict=True) if index in (0, best)]
        if here:
            effects = direction.effects([Intervention((c,), token) for c in here])
            yield from ((component, token, effects[i]) for i, component in enumerate(here))


def _candidates(direction: Direction) -> list[Place]:
    own_spans = dict.fromkeys(name for each in direction.examples for name, _ in each.spans[1:-1])
    reach = max(
        example.targets[0].query - shared_prefix([example.tokens, donor.tokens])
        for example, donor in zip(direction.examples, direction.donors, strict=True)
    )
    return [
        AT_QUERY,
        *(Place(name, 0) for name in own_spans),
        Place(CHANGED, 0),
        Place(CHANGED, 1),
        *(Place.before_last(distance) for distance in range(1, reach + 1)),
    ]


def _estimates(
    direction: Direction, components: Sequence[Component], tokens: Sequence[Place]
) -> Float[np.ndarray, "component token"]:
    """Attribution patching of the logit difference, summed over the examples."""
    engine, examples = direction.engine, direction.examples
    taps = {component.tap for component in components}
    corrupt = Donors(direction.donors)
    donors = corrupt.for_rows(Branches(examples, LOGIT_DIFFERENCE).owners)
    totals = np.zeros((len(components), len(tokens)))
    for found in gradients(engine, examples, taps, first_position=corrupt.first_change):
        own, other = (
            engine.activations(found.batch, taps),
            donors.values(engine, found.batch, taps),
        )
        products = {s: to_numpy((found.by_tap[s] * (own[s] - other[s])).sum(-1)) for s in taps}
        by_position = np.stack(
            [
                products[c.tap] if c.head is None else products[c.tap][..., c.head]
                for c in components
            ]
        )
        # Before the batch's start the two prompts are the same, so nothing has an effect there.
        by_position = np.pad(by_position, ((0, 0), (0, 0), (found.batch.start, 0)))
        for row, owner in enumerate(found.owners):
            for index, token in enumerate(tokens):
                totals[:, index] += by_position[:, row, list(token.of(examples[owner]))].sum(1)
    return totals
