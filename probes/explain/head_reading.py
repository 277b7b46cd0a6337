"""What does a head attend to from one token? With a typical prompt, the worst and the mean."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from circuits.tasks.encoding import Encoding
from circuits.tasks.examples import Example
from probes.explain import rules
from probes.explain.rules import Glance
from probes.graph.places import CHANGED, Place
from probes.measures.positions import words_at
from probes.results.account import Rule
from probes.results.explanations import NEEDED, Reads, Role, View, ViewKind
from probes.stats import statistics
from probes.stats.samples import Units

WINDOW = 64
"""A view holds at most this many tokens, which end no sooner than the one that attends."""
_FEW = 2


class Look(NamedTuple):
    """One head on one prompt."""

    example: Example
    at: int
    """The position that attends."""
    row: Float[np.ndarray, "key"]
    """Its attention on every position up to itself."""
    start: int
    window: Float[np.ndarray, "query key"]
    """The pattern among the positions from `start` on."""

    @classmethod
    def cut_from(cls, pattern: Float[np.ndarray, "query key"], example: Example, at: int) -> "Look":
        end = min(len(pattern), max(at + 1, WINDOW))
        start = max(0, end - WINDOW)
        row, window = pattern[at, : at + 1].astype(float), pattern[start:end, start:end].copy()
        return cls(example, at, row, start, window)


def run(looks: Sequence[Look], encoding: Encoding) -> Role:
    glances = [_glance(look, encoding) for look in looks]
    rule = _best_rule(glances)
    positions = [rules.targets(rule, glance) for glance in glances]
    paired = list(zip(looks, positions, strict=True))
    masses = np.array([look.row[where].sum() for look, where in paired])
    on_top = [
        bool(where) and look.row[where].max() >= look.row[0 if 0 in where else 1 :].max()
        for look, where in paired
    ]
    sample = Units.of_draws(look.example.prompt for look in looks).sample
    reads = Reads(
        **vars(words_at(positions, [look.example for look in looks], encoding)),
        **vars(rule),
        mass=statistics.mean_estimate(sample(masses), unit=True),
        most_attended=statistics.proportion(sample(on_top)),
        first_token=float(np.mean([look.row[0] for look in looks])),
    )
    order = np.argsort(masses.round(4), kind="stable")
    typical = looks[order[len(order) // 2]]
    alike = [i for i, look in enumerate(looks) if _layout(look) == _layout(typical)]
    chosen: dict[ViewKind, list[int]] = {
        "typical": [order[len(order) // 2]],
        "mean": alike,
        "worst": [order[0]],
    }
    views = {
        name: _view([looks[i] for i in rows], float(masses[rows].mean()), encoding)
        for name, rows in chosen.items()
    }
    return Role(reads=reads, profile=rules.by_distance(glances).round(4).tolist(), views=views)


def _glance(look: Look, encoding: Encoding) -> Glance:
    """Its spans are the places that a head may be said to read, the most telling first."""
    example, target = look.example, look.example.targets[0]

    def copies(token: int) -> tuple[int, ...]:
        found = tuple(i for i, other in enumerate(example.tokens[: look.at]) if other == token)
        return found if len(found) <= _FEW else ()

    spans = {
        NEEDED: tuple(target.sources),
        **dict(example.spans[1:-1]),
        CHANGED: Place(CHANGED).of(example),
        "right answer": copies(target.answer),
        "wrong answer": copies(target.rival),
        f"after {CHANGED}": Place(CHANGED, 1).of(example),
    }
    placed = replace(example, spans=tuple(spans.items()))
    return Glance(placed, encoding.decode(example.tokens), look.at, look.row)


def _best_rule(glances: Sequence[Glance]) -> Rule:
    """No rule is put to a test here, so a place, which claims the least, wins a near tie."""
    places = dict.fromkeys(name for glance in glances for name, _ in glance.example.spans)

    def is_selective(rule: Rule) -> bool:
        """In a small vocabulary every token recurs, which means nothing."""
        return bool(np.mean([len(rules.targets(rule, glance)) for glance in glances]) <= _FEW)

    every = [
        x for x in rules.candidates(glances, [*places]) if x.kind == "place" or is_selective(x)
    ]
    every.sort(key=lambda rule: (rule.detail != 0, rule.kind != "place"))
    return rules.ranked(every, glances)[0]


def _layout(look: Look) -> tuple[int, int]:
    return len(look.example.tokens), look.at


def _view(looks: Sequence[Look], mass: float, encoding: Encoding) -> View:
    """The mean of prompts with one layout. Where their tokens differ, it shows the commonest."""
    first, size = looks[0], len(looks[0].window)
    texts = [encoding.decode(x.example.tokens)[first.start : first.start + size] for x in looks]
    tokens = []
    for column in map(Counter, zip(*texts, strict=True)):
        usual, *others = (text for text, _ in column.most_common(2))
        tokens.append("/".join([usual, *map(str.lstrip, others), *"…" * (len(column) > 2)]))
    mean = np.mean([look.window for look in looks], 0, dtype=float).round(2)
    pattern = [row[: i + 1].tolist() for i, row in enumerate(mean)]
    return View(
        tokens=tokens,
        first_position=first.start,
        at=first.at - first.start,
        mass=mass,
        prompts=len(looks),
        pattern=pattern,
    )
