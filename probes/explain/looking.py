"""What does a head look for? A rule is tested by forcing the head's attention to it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Float

from probes.engine.base import to_numpy
from probes.explain import rules
from probes.explain.bench import Part, Side
from probes.explain.carrying import NEGLIGIBLE
from probes.explain.rules import Glance
from probes.explain.stage import Change, Recording, overwritten
from probes.results.account import ENOUGH, Looking, Rule, restored

_FORCED = 3
"""How many of the rules that fit a head's attention are tried."""
_NEARLY_AS_GOOD = 0.05
_LEAST_SHARE = 0.25
"""Of the attention that does not rest on the first token, a rule's tokens must get this much."""


class Seen(NamedTuple):
    """One head's attention from one place, on one side's prompts."""

    part: Part
    recording: Recording
    glances: dict[tuple[int, int], Glance]
    """By their example and token in the recording."""

    @property
    def each(self) -> list[Glance]:
        return list(self.glances.values())


class Forcing(NamedTuple):
    """A pattern that knows nothing of a prompt but which tokens a rule picks."""

    rule: Rule | None
    on_target: float
    resting: float
    """The share of the remainder that the first token gets. The other tokens divide the rest."""
    usually_first: float = 0
    """What the first token gets as a resting place, on average."""

    @classmethod
    def fitted(cls, rule: Rule, glances: Sequence[Glance]) -> Self:
        """With the head's own average weights, since it rarely gives a token all its attention."""
        picked = _picked(rule, glances)
        on_target = np.mean([row[where].sum() for row, where in picked if where] or [1])
        first = sum(row[0] for row, where in picked if 0 not in where)
        remainder = sum(1 - row[where].sum() for row, where in picked if 0 not in where)
        resting = min(float(first / max(remainder, 1e-6)), 1)
        return cls(rule, float(on_target), resting, float(first / len(picked)))

    def blind(self) -> Self:
        """The control: what the rule's tokens would get is spread over all but the first."""
        return type(self)(None, 0, self.usually_first)

    def change(self, seen: Seen) -> Change:
        forced = np.zeros(seen.recording.shape)
        for (example, token), glance in seen.glances.items():
            where = rules.targets(self.rule, glance) if self.rule else []
            row = np.full(glance.at + 1, (1 - self.resting) / max(glance.at, 1) + 1e-9)
            row[0] = self.resting + 1e-9
            row[where] = 0
            row *= (1 - self.on_target * bool(where)) / max(row.sum(), 1e-30)
            row[where] = self.on_target / max(len(where), 1)
            forced[example, token, : len(row)] = row / row.sum()
        point = seen.part.point("pattern")
        return overwritten({point: torch.from_numpy(forced).to(seen.recording)}, [point])


def attention(side: Side, heads: Sequence[Part]) -> dict[Part, Seen]:
    """Of the heads whose place some of these prompts have."""
    examples, decode = side.stage.examples, side.bench.study.task.encoding.decode
    texts = [decode(example.tokens) for example in examples]
    recordings, found = side.stage.record(head.point("pattern") for head in heads), {}
    for head in (head for head in heads if head.point("pattern") in recordings):
        weights = to_numpy(recording := recordings[head.point("pattern")])
        glances = {
            (row, token): Glance(example, texts[row], at, weights[row, token, : at + 1])
            for row, example in enumerate(examples)
            for token, at in enumerate(dict(example.spans).get(head.at, ())[::-1])
            if token < weights.shape[1] and weights[row, token].any()
        }
        found[head] = Seen(head, recording, glances)
    return found


def run(
    choosing: Side, testing: Side, held_out: Mapping[Part, Seen], given: Mapping[Part, Rule]
) -> dict[Part, Looking]:
    """Unless its rule is `given`, a head is left out if none fits or where it looks is moot."""
    places, forcings = choosing.bench.places, {}
    for head, seen in attention(choosing, list(held_out)).items():
        if head in given:
            forcings[head] = Forcing.fitted(given[head], seen.each)
        elif best := _best(choosing, seen):
            forcings[head] = best
    changes = [y.change(held_out[head]) for head, x in forcings.items() for y in (x.blind(), x)]
    losses, found = iter(testing.losses(changes)), {}
    for head, forcing in forcings.items():
        at_stake, lost = (testing.estimate(next(losses), at_least=0) for _ in range(2))
        rule, glances = forcing.rule, held_out[head].each
        assert rule is not None
        rows = [row for row, _ in held_out[head].glances]
        others = (other for other in rules.candidates(glances, places) if other != rule)
        gets = testing.share(rules.attention_on(rule, glances), rows)
        works = at_stake.mean > NEGLIGIBLE and restored(at_stake.mean, lost.mean) >= ENOUGH
        found[head] = Looking(
            rule=rule,
            at_stake=at_stake,
            lost=lost,
            holds=works and _draws_attention(rule, glances),
            given=head in given,
            attention=gets,
            same_as=[other for other in others if rules.pick_alike(rule, other, glances)],
        )
    return found


def _picked(
    rule: Rule, glances: Sequence[Glance]
) -> list[tuple[Float[np.ndarray, "key"], list[int]]]:
    """Each glance's attention, with the positions that the rule picks."""
    return [(glance.attention, rules.targets(rule, glance)) for glance in glances]


def _draws_attention(rule: Rule, glances: Sequence[Glance]) -> bool:
    picked = _picked(rule, glances)
    active = sum(1 if 0 in where else 1 - row[0] for row, where in picked)
    return bool(sum(row[where].sum() for row, where in picked) > _LEAST_SHARE * max(active, 1e-3))


def _best(side: Side, seen: Seen) -> Forcing | None:
    glances, distinct = seen.each, list[Rule]()
    candidates = rules.candidates(glances, side.bench.places)
    if side.bench.study.task.encoding.natural_language:
        # In text, a longer distance is constant only because the prompts have few wordings.
        candidates.sort(key=lambda rule: rule.kind == "distance" and rule.detail not in (0, 1))
    for rule in rules.ranked([x for x in candidates if _draws_attention(x, glances)], glances):
        if len(distinct) < _FORCED and not any(
            rules.pick_alike(rule, x, glances) for x in distinct
        ):
            distinct.append(rule)
    if not distinct:
        return None
    gets = {rule: rules.attention_on(rule, glances).mean() for rule in distinct}
    forcings = [Forcing.fitted(x, glances) for x in distinct if gets[x] >= gets[distinct[0]] / 2]
    changes = [each.change(seen) for each in (forcings[0].blind(), *forcings)]
    at_stake, *losses = side.losses(changes).mean(1)
    if at_stake <= NEGLIGIBLE:
        return None
    bar = min(losses) + _NEARLY_AS_GOOD * min(at_stake, 1)
    return next(forcing for forcing, loss in zip(forcings, losses, strict=True) if loss <= bar)
