"""Where in the prompt does a component act? Patching at one token, or at one named span."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from circuits.tasks.encoding import Encoding
from circuits.tasks.examples import Example, shared_prefix
from probes.engine import Intervention
from probes.graph.places import Place, with_usual_spans
from probes.graph.sites import Component
from probes.stats.effects import EffectTable
from probes.study.scored_pairs import Direction
from probes.study.study import Study

LARGE_MODEL = 64
"""With more heads and MLPs than this, only the named ones are patched by position by default."""
_FALLBACK, _SHOWN_WORDS = 5, 3


@dataclass(frozen=True)
class ResidualMap:
    distances: list[int]
    cells: EffectTable
    """The stream entering each layer at each distance from the query, as `L1@4`."""
    named: list[str]


@dataclass(frozen=True)
class Words:
    """What stands at a distance or in a span, over all the prompts."""

    words: list[str]
    """The commonest texts there."""
    distinct: int
    prompts: int
    """How many prompts have this place at all. In the others, patching it does nothing."""


@dataclass(frozen=True)
class ByPosition:
    by_position: EffectTable
    """`L2H3@1` is that head's output patched only at the token 1 before the query."""
    by_span: EffectTable
    """`L2H3@subject` is its output patched only at the tokens of that span."""
    positions: dict[int, Words]
    spans: dict[str, Words]


def residual_map(direction: Direction) -> ResidualMap:
    distances = _distances(direction)
    cells = {
        f"L{layer}@{distance}": Intervention(
            (Component("resid", layer),), Place.before_last(distance)
        )
        for layer in range(direction.engine.sizes.layers)
        for distance in distances
    }
    table = direction.patch(cells)
    return ResidualMap(distances, table, table.named)


def components_to_place(
    asked: Sequence[str], whole: EffectTable, everything: Sequence[Component]
) -> list[Component]:
    """From `--position-of`. If nothing is named, `named` stands for the largest effects."""
    keywords = {
        "all": [c.name for c in everything],
        "named": whole.named or whole.by_size[:_FALLBACK],
    }
    asked = asked or ["all" if len(everything) <= LARGE_MODEL else "named"]
    return sorted({Component.parse(x) for name in asked for x in keywords.get(name, [name])})


def by_position(
    study: Study, direction: Direction, components: Sequence[Component], label: str, share: float
) -> ByPosition:
    pairs = zip(direction.examples, direction.donors, strict=True)
    direction = replace(direction, examples=[with_usual_spans(*pair) for pair in pairs])
    examples, encoding = direction.examples, study.task.encoding
    distances = {distance: Place.before_last(distance) for distance in _distances(direction)}
    spans = {name: Place(name) for example in examples for name, _ in example.spans}
    measured: dict[tuple[tuple[int, ...], ...], np.ndarray] = {}

    def effects_at(name: object, rule: Place) -> np.ndarray:
        """A sweep of its own for each place, so that nothing before that place is run again."""
        study.announce(f"{label}, at {name}", share / (len(distances) + len(spans)))
        tokens = tuple(tuple(rule.of(example)) for example in examples)
        if tokens not in measured:  # a span is often the same tokens as a distance
            patches = [Intervention((component,), rule) for component in components]
            measured[tokens] = direction.effects(patches).by_example
        return measured[tokens]

    def table(rules: dict) -> EffectTable:
        effects = np.stack([effects_at(*item) for item in rules.items()], 1)
        names = [f"{component}@{place}" for component in components for place in rules]
        return direction.table(names, direction.sample(effects.reshape(len(names), -1)))

    def place(rule: Place) -> Words:
        return words_at(map(rule.of, examples), examples, encoding)

    return ByPosition(
        table(distances),
        table(spans),
        {distance: place(rule) for distance, rule in distances.items()},
        {name: place(rule) for name, rule in spans.items()},
    )


def _distances(direction: Direction) -> list[int]:
    """Back to the first token that differs in any pair. Before it, a patch changes nothing."""
    reach = max(
        example.targets[0].query - shared_prefix([example.tokens, donor.tokens])
        for example, donor in zip(direction.examples, direction.donors, strict=True)
    )
    return list(range(max(reach, 0), -1, -1))


def words_at(
    positions: Iterable[Sequence[int]], examples: Iterable[Example], encoding: Encoding
) -> Words:
    """What stands at these positions, which are given for each example."""
    paired = zip(positions, examples, strict=True)
    found = (tuple(example.tokens[at] for at in each) for each, example in paired)
    counts = Counter(tokens for tokens in found if tokens)
    words = [encoding.text(tokens) for tokens, _ in counts.most_common(_SHOWN_WORDS)]
    return Words(words, len(counts), counts.total())
