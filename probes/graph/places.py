"""The one way to name a position in prompts whose lengths and words differ."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

from circuits.support.errors import InputError, unknown_name
from circuits.tasks.examples import Example
from probes.graph.sites import LAST, OTHER

CHANGED = "changed"


@dataclass(frozen=True)
class Place:
    """The tokens of a named span, or one token that is counted from the span's end.

    Every prompt has the span `last`: the token at which its answer is first predicted.
    """

    span: str = LAST
    shift: int | None = None
    """0 is the span's last token, 1 the token after it, and -1 the one before that last."""

    @classmethod
    def before_last(cls, distance: int) -> Self:
        return cls(LAST, -distance or None)

    @classmethod
    def parse(cls, at: str | int, spans: Collection[str]) -> Self:
        """From the name of one of the `spans`, or a distance."""
        if isinstance(at, Integral) and not isinstance(at, bool) and at >= 0:
            return cls.before_last(int(at))
        if not isinstance(at, str):
            raise InputError(
                f"at is a place's name or a distance before the last token, not {at!r}"
            )
        if at not in spans:
            raise unknown_name("place", at, spans)
        return cls(at)

    @property
    def distance(self) -> int | None:
        """How many tokens before the last it is, if that is the same in every prompt."""
        return -(self.shift or 0) if self.span == LAST else None

    def of(self, example: Example) -> tuple[int, ...]:
        """Its positions in this example. There may be none."""
        last = example.targets[0].query
        tokens = (last,) if self.span == LAST else dict(example.spans).get(self.span, ())
        if self.shift is None:
            return tokens
        return tuple(end + self.shift for end in tokens[-1:] if 0 <= end + self.shift <= last)


AT_QUERY = Place()


def with_usual_spans(example: Example, donor: Example | None) -> Example:
    """Its spans are then the tokens in which the donor differs, the user's own, and the last."""
    pairs = zip(example.tokens, donor.tokens, strict=True) if donor else ()
    changed = tuple(position for position, (own, other) in enumerate(pairs) if own != other)
    own = [(f"your {k}" if k in (CHANGED, LAST) else k, at) for k, at in example.spans]
    return replace(example, spans=((CHANGED, changed), *own, (LAST, AT_QUERY.of(example))))


def divided(example: Example) -> Example:
    """With spans that give each token of the prompt exactly one place.

    An earlier span wins over a later one, a span over `last`, and `last` over `after NAME`. The
    tokens that are left are `other`.
    """
    last = example.targets[0].query
    rules = [Place(name) for name, _ in example.spans] + [AT_QUERY]
    rules += [Place(name, 1) for name, _ in example.spans]
    owners = dict.fromkeys(range(last + 1), OTHER)
    for rule in reversed(rules):
        name = rule.span if rule.shift is None else f"after {rule.span}"
        owners |= {position: name for position in rule.of(example) if position <= last}
    spans: dict[str, tuple[int, ...]] = {}
    for position, name in owners.items():
        spans[name] = (*spans.get(name, ()), position)
    return replace(example, spans=tuple(spans.items()))


def other_orders(shown: Example, examples: Sequence[Example]) -> list[tuple[str, str]]:
    """Pairs of the shown prompt's places, of which the second can attend to the first only in
    another of these `divided` prompts."""

    def in_order(example: Example) -> set[tuple[str, str]]:
        spans = [span for span in example.spans if span[0] in dict(shown.spans)]
        return {(a, b) for a, first in spans for b, second in spans if first[0] <= second[-1]}

    return sorted({pair for example in examples for pair in in_order(example)} - in_order(shown))


def span_behind(place: str) -> str:
    """`S` for each of `S`, `S#2`, `after S` and `after S#2`."""
    return re.sub(r"^after |#\d+$", "", place)


def place_of_each_token(example: Example, places: Sequence[str]) -> list[int]:
    """For a `divided` example, as indices. A span that is none of the `places` counts as `other`,
    and an answer under test as the token before it."""
    found = {
        at: places.index(name if name in places else OTHER)
        for name, positions in example.spans
        for at in positions
    }
    return [found[min(at, len(found) - 1)] for at in range(len(example.tokens))]
