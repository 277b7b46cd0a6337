"""Rules for which tokens a head attends to, and which of them fits its attention best."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Float

from circuits.tasks.examples import Example
from probes.graph.sites import OTHER
from probes.results.account import Rule

BY_CONTENT = tuple(
    Rule(kind=kind) for kind in ("earlier copy", "after earlier copy", "largest", "smallest")
)
_NEAR_TIE, _MOST_TOKENS, _LEAST_SIGHTINGS = 0.95, 8, 3


class Glance(NamedTuple):
    """One head's attention from one token of one prompt."""

    example: Example
    texts: Sequence[str]
    """Of its tokens."""
    at: int
    attention: Float[np.ndarray, "key"]
    """On every position up to `at`."""


def targets(rule: Rule, glance: Glance) -> list[int]:
    """The positions that the rule picks, among those that the head can see."""
    tokens, at, texts = glance.example.tokens, glance.at, glance.texts[: glance.at + 1]
    match rule.kind:
        case "earlier copy" | "after earlier copy":
            shift = rule.kind == "after earlier copy"
            return [i + shift for i in range(at) if tokens[i] == tokens[at]]
        case "largest" | "smallest":
            numbers = {i: int(text) for i, text in enumerate(texts) if text.strip().isdecimal()}
            extreme = (max if rule.kind == "largest" else min)(numbers.values(), default=None)
            return [i for i, number in numbers.items() if number == extreme]
        case "distance":
            return [i for i in [at - cast(int, rule.detail)] if i >= 0]
        case "place":
            span = dict(glance.example.spans).get(cast(str, rule.detail), ())
            return [i for i in span if i <= at]
        case "tokens":
            return [i for i, text in enumerate(texts) if text in cast(tuple, rule.detail)]


def attention_on(rule: Rule, glances: Sequence[Glance]) -> Float[np.ndarray, "glance"]:
    return np.array([glance.attention[targets(rule, glance)].sum() for glance in glances])


def candidates(glances: Sequence[Glance], places: Sequence[str]) -> list[Rule]:
    """Those that say more of how a head finds its token come first."""
    rules = [*BY_CONTENT, Rule(kind="distance", detail=int(by_distance(glances).argmax()))]
    rules += [Rule(kind="place", detail=place) for place in places if place != OTHER]
    favourites = _favourite_tokens(glances)
    return rules + [Rule(kind="tokens", detail=favourites)] * bool(favourites)


def ranked(rules: Sequence[Rule], glances: Sequence[Glance]) -> list[Rule]:
    """By the attention that they get beyond an even spread. Earlier rules win a near tie."""
    excess = {
        rule: attention_on(rule, glances).sum()
        - sum(len(targets(rule, glance)) / len(glance.attention) for glance in glances)
        for rule in rules
    }
    order = []
    while excess:
        most = max(excess.values())
        order.append(next(x for x in excess if excess[x] >= min(most, _NEAR_TIE * most)))
        del excess[order[-1]]
    return order


def pick_alike(rule: Rule, other: Rule, glances: Sequence[Glance]) -> bool:
    return all(targets(rule, glance) == targets(other, glance) for glance in glances)


def by_distance(glances: Sequence[Glance]) -> Float[np.ndarray, "distance"]:
    """Mean attention by distance back, without that on the first token, where idle heads rest."""
    total = np.zeros(max(len(glance.attention) for glance in glances))
    for glance in glances:
        total[: glance.at] += glance.attention[:0:-1]
    return total / len(glances)


def _favourite_tokens(glances: Sequence[Glance]) -> tuple[str, ...]:
    """The few that, wherever they stand, get at least half as much attention as any token does."""
    weights = defaultdict(list)
    for glance in glances:
        for text, weight in zip(glance.texts[1:], glance.attention[1:], strict=False):
            weights[text].append(weight)
    usual = {text: np.mean(x) for text, x in weights.items() if len(x) >= _LEAST_SIGHTINGS}
    chosen = sorted(text for text in usual if usual[text] >= max(usual.values()) / 2)
    return tuple(chosen) if len(chosen) <= _MOST_TOKENS else ()
