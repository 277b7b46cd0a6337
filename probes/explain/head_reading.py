"""What does a head attend to from one token? With a typical prompt, the worst and the mean."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from circuits.tasks.encoding import Encoding
from circuits.tasks.examples import Example
from probes.graph.places import CHANGED
from probes.measures.positions import words_at
from probes.results.explanations import Reads, Role, View, ViewKind
from probes.stats import statistics
from probes.stats.samples import Units

WINDOW = 64
"""A view holds at most this many tokens, which end no sooner than the one that attends."""
_NEAR_TIE, _FEW_COPIES = 0.85, 2

Attended = tuple[str, str | int | None]
"""A kind of token that a head may read, with its span's name or its distance if it has one."""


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
    (kind, detail), positions = _best_target(looks)
    paired = list(zip(looks, positions, strict=True))
    masses = np.array([look.row[where].sum() for look, where in paired])
    on_top = [
        bool(where) and look.row[where].max() >= look.row[0 if 0 in where else 1 :].max()
        for look, where in paired
    ]
    sample = Units.of_draws(look.example.prompt for look in looks).sample
    reads = Reads(
        **vars(words_at(positions, [look.example for look in looks], encoding)),
        kind=kind,
        detail=detail,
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
    return Role(reads=reads, profile=_profile(looks).round(4).tolist(), views=views)


def _best_target(looks: Sequence[Look]) -> tuple[Attended, list[list[int]]]:
    """What gets the most attention beyond an even spread. Earlier kinds win a near tie."""
    found = [_meaningful_tokens(look) for look in looks]
    names = dict.fromkeys(name for each in found for name in each)
    targets = {name: [each.get(name, []) for each in found] for name in names}
    distance = int(_profile(looks).argmax())
    targets["distance", distance] = [[x.at - distance] * (x.at > distance) for x in looks]
    excess = {
        name: sum(x.row[at].sum() - len(at) / len(x.row) for x, at in zip(looks, each, strict=True))
        for name, each in targets.items()
    }
    most = max(excess.values())
    best = next(name for name in targets if excess[name] >= min(most, _NEAR_TIE * most))
    return best, targets[best]


def _meaningful_tokens(look: Look) -> dict[Attended, list[int]]:
    example, at = look.example, look.at
    target, spans = example.targets[0], dict(example.spans)

    def copies(token: int) -> list[int]:
        """In a small vocabulary every token recurs, which means nothing."""
        found = [i for i, other in enumerate(example.tokens[:at]) if other == token]
        return found if len(found) <= _FEW_COPIES else []

    found: dict[Attended, Sequence[int]] = {
        ("itself", None): [at],
        ("sources", None): target.sources,
        **{("span", name): positions for name, positions in example.spans[1:-1]},
        ("changed", None): spans[CHANGED],
        ("earlier copy", None): copies(example.tokens[at]),
        ("right answer", None): copies(target.answer),
        ("wrong answer", None): copies(target.rival),
        ("after earlier copy", None): [i + 1 for i in copies(example.tokens[at])],
        ("after changed", None): [i + 1 for i in spans[CHANGED][-1:]],
    }
    return {name: [i for i in positions if i <= at] for name, positions in found.items()}


def _profile(looks: Sequence[Look]) -> Float[np.ndarray, "offset"]:
    total = np.zeros(max(len(look.row) for look in looks))
    for look in looks:
        total[: look.at] += look.row[:0:-1]
    return total / len(looks)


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
