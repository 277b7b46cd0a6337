"""The two replacements that keep nothing of what stands at a prompt's spans."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle

from numpy.random import Generator

from circuits.support.errors import Unavailable
from circuits.tasks.examples import Example
from circuits.templates.file import TEMPLATE
from probes.engine import Donors, Engine, Mean, Replacement
from probes.engine.means import LineUp, from_the_end
from probes.graph.places import LAST, OTHER, divided
from probes.study.ablator import REPLICATES

_MOST_TEMPLATES, _LEAST_PER_TEMPLATE = 64, 3
"""Means are taken within each template if there are this few, with this many prompts on average."""
_DRAWS_PER_TEMPLATE, _DRAWS = 12, 128

Pool = list[tuple[Example, list[tuple[int, ...]]]]
"""Examples, each with a span's tokens in its clean and in its corrupt prompt."""


class Scrambler:
    """Fills each span of a prompt anew, from a like span of another pair's prompts.

    A like span has the same name, as many tokens, and starts with a space if this one does. Where
    no other pair has one, any span of that name serves, cut or repeated to fit.
    """

    def __init__(
        self,
        clean: Sequence[Example],
        corrupt: Sequence[Example],
        text: Callable[[Sequence[int]], str] = lambda tokens: "",
    ) -> None:
        """The clean prompts have the spans. `text` spells tokens, if they can hold spaces."""
        self.examples, self._text = clean, cache(text)
        self._fillings: dict[Hashable, Pool] = defaultdict(list)
        self._by_name: dict[str, Pool] = defaultdict(list)
        for example, twin in zip(clean, corrupt, strict=True):
            for name, positions in example.spans:
                both = [tuple(side.tokens[at] for at in positions) for side in (example, twin)]
                self._fillings[self._likeness(example, name, positions)].append((example, both))
                self._by_name[name] += [(example, both)] * bool(positions)

    def _likeness(self, example: Example, name: str, positions: Sequence[int]) -> Hashable:
        start = self._text(tuple(example.tokens[at] for at in positions[:1]))
        return name, len(positions), start[:1].isspace()

    def require_variety(self) -> None:
        pools = self._fillings.values()
        if all(len({tokens for _, both in pool for tokens in both}) < 2 for pool in pools):
            raise Unavailable("the prompts have no span that another prompt fills differently")

    def anew(self, example: Example, rng: Generator) -> Example:
        tokens = list(example.tokens)
        for name, positions in example.spans:
            pool = self._fillings[self._likeness(example, name, positions)]
            if positions and len(pool) < 2:
                pool = self._by_name[name]
            row, side = divmod(int(rng.integers(2 * len(pool))), 2)
            _, both = pool[row - 1] if pool[row][0] is example else pool[row]
            for at, token in zip(positions, cycle(both[side])):
                tokens[at] = token
        return replace(example, tokens=tuple(tokens))

    def references(
        self, examples: Sequence[Example], line_up: LineUp, rng: Generator
    ) -> list[Example]:
        """Scrambled and `divided` prompts, enough for a mean at every token of these."""
        placed = list(map(divided, examples))
        if line_up is _by_template:
            ones = {_template(example): row for row, example in enumerate(placed)}.values()
            rows = [x for x in ones for _ in range(max(_DRAWS_PER_TEMPLATE, _DRAWS // len(ones)))]
        else:
            covering = {key: row for row, example in enumerate(placed) for key in line_up(example)}
            rows = [*rng.integers(len(placed), size=_DRAWS).tolist(), *sorted({*covering.values()})]
        return [divided(self.anew(examples[row], rng)) for row in rows]


@dataclass(frozen=True)
class Scrambled(Donors):
    """Each example's donor is its own prompt, scrambled."""

    originals: Sequence[Example]
    anew: Callable[[Example, Generator], Example]

    @classmethod
    def drawn(cls, scrambler: Scrambler, rng: Generator) -> Replacement:
        scrambler.require_variety()
        return cls((), scrambler.examples, scrambler.anew).redrawn(rng)

    def for_rows(self, owners: list[int]) -> Replacement:
        donors, originals = ([x[row] for row in owners] for x in (self.donors, self.originals))
        return replace(self, donors=donors, originals=originals)

    def redrawn(self, rng: Generator) -> Replacement:
        return replace(self, donors=[self.anew(example, rng) for example in self.originals])


def line_up_for(examples: Sequence[Example], one_format: bool) -> LineUp:
    """Which tokens a mean pools: those at one position of one template, if it can.

    Where there are no templates to speak of, tokens line up by place or, in a task's prompts of
    `one_format`, by their distance from the end.
    """
    templates = len({_template(divided(example)) for example in examples})
    from_template_file = TEMPLATE in examples[0].values
    repeated = from_template_file or templates <= len(examples) / _LEAST_PER_TEMPLATE
    if repeated and templates <= _MOST_TEMPLATES:
        return _by_template
    return from_the_end if one_format else _by_place


def mean_of_scrambled(
    engine: Engine, scrambler: Scrambler, line_up: LineUp, rng: Generator, replicated: bool = True
) -> tuple[Mean, int]:
    """For `divided` copies of its examples, with the number of prompts that it averages.

    A search has no use for replicates, which take eight times the mean's own memory.
    """
    references = scrambler.references(scrambler.examples, line_up, rng)
    folds = [number % REPLICATES for number in range(len(references))] if replicated else None
    placed = list(map(divided, scrambler.examples))
    return Mean(engine, placed, references, engine.outputs, folds, line_up), len(references)


def _template(example: Example) -> Hashable:
    """Of a `divided` prompt: its places, and its words outside the spans."""
    fixed = (
        example.tokens[at]
        for name, positions in example.spans
        if name in (LAST, OTHER) or name.startswith("after ")
        for at in positions
    )
    return example.spans, tuple(fixed)


def _by_template(example: Example) -> list[Hashable]:
    template = _template(example)
    return [(template, at) for at in range(len(example.tokens) - example.continuation)]


def _by_place(example: Example) -> list[Hashable]:
    """The first token stands apart, since a model treats it unlike any other."""
    places = {at: name for name, positions in example.spans for at in positions}
    return [(places[at], at == 0) for at in range(len(places))]
