"""What does a head attend to from one token? With a typical prompt, the worst and the mean."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from circuits.tasks.encoding import Encoding
from circuits.tasks.examples import Example
from probes.graph.places import CHANGED
from probes.measures.positions import Words, words_at
from probes.records import IfAny, Inline
from probes.stats import statistics
from probes.stats.samples import Units
from probes.stats.statistics import Estimate

WINDOW = 64
"""A view holds at most this many tokens, which end no sooner than the one that attends."""
_NEAR_TIE, _FEW_COPIES = 0.85, 2

Target = tuple[str, str | int | None]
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


@dataclass(frozen=True)
class Reads:
    kind: str
    detail: IfAny[str | int]
    place: Inline[Words]
    mass: Estimate
    most_attended: Estimate
    """How often it is the most attended token. The first, where idle heads rest, does not count."""
    first_token: float


@dataclass(frozen=True)
class View:
    tokens: list[str]
    first_position: int
    at: int
    """Which of `tokens` attends."""
    mass: float
    """Its attention on what the head usually reads."""
    prompts: int
    pattern: list[list[float]]
    """Each row ends at the diagonal."""


@dataclass(frozen=True)
class Reading:
    reads: Reads
    profile: Float[np.ndarray, "offset"]
    """Mean attention by distance back, without that on the first token."""
    views: dict[str, View]


def run(looks: Sequence[Look], encoding: Encoding) -> Reading:
    (kind, detail), positions = _best_target(looks)
    paired = list(zip(looks, positions, strict=True))
    masses = np.array([look.row[where].sum() for look, where in paired])
    on_top = [
        bool(where) and look.row[where].max() >= look.row[0 if 0 in where else 1 :].max()
        for look, where in paired
    ]
    sample = Units.of_draws(look.example.prompt for look in looks).sample
    reads = Reads(
        kind,
        detail,
        words_at(positions, [look.example for look in looks], encoding),
        statistics.mean_estimate(sample(masses), unit=True),
        statistics.proportion(sample(on_top)),
        float(np.mean([look.row[0] for look in looks])),
    )
    order = np.argsort(masses.round(4), kind="stable")
    typical = looks[order[len(order) // 2]]
    alike = [i for i, look in enumerate(looks) if _layout(look) == _layout(typical)]
    chosen = {"typical": [order[len(order) // 2]], "mean": alike, "worst": [order[0]]}
    views = {
        name: _view([looks[i] for i in rows], float(masses[rows].mean()), encoding)
        for name, rows in chosen.items()
    }
    return Reading(reads, _profile(looks).round(4), views)


def _best_target(looks: Sequence[Look]) -> tuple[Target, list[list[int]]]:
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


def _meaningful_tokens(look: Look) -> dict[Target, list[int]]:
    example, at = look.example, look.at
    target, spans = example.targets[0], dict(example.spans)

    def copies(token: int) -> list[int]:
        """In a small vocabulary every token recurs, which means nothing."""
        found = [i for i, other in enumerate(example.tokens[:at]) if other == token]
        return found if len(found) <= _FEW_COPIES else []

    found: dict[Target, Sequence[int]] = {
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
    return View(tokens, first.start, first.at - first.start, mass, len(looks), pattern)
