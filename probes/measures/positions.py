"""Where in the prompt does a component act? Patching at one token, or at one place."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from circuits.tasks.encoding import Encoding
from circuits.tasks.examples import Example, shared_prefix
from probes.engine import Intervention
from probes.graph.places import Place
from probes.graph.sites import Component
from probes.results.explanations import Words
from probes.results.sweeps import ResidualMap
from probes.stats.effects import EffectTable, Key
from probes.stats.estimates import Effect, by_size
from probes.study.by_hand import span_names
from probes.study.placing import with_every_name
from probes.study.scored_pairs import Direction
from probes.study.study import Study

LARGE_MODEL = 64
"""With more heads and MLPs than this, only the named ones are patched by position by default."""
_FALLBACK, _SHOWN_WORDS = 5, 3


def residual_map(direction: Direction) -> ResidualMap:
    distances, layers = _distances(direction), range(direction.engine.sizes.layers)
    table = direction.patch(
        {
            (layer, back): Intervention((Component("resid", layer),), Place.before_last(back))
            for layer in layers
            for back in distances
        }
    )
    cells = {layer: {back: table[layer, back] for back in distances} for layer in layers}
    named = [f"L{layer}@{back}" for layer, back in table.named]
    return ResidualMap(distances=distances, cells=cells, named=named)


def components_to_place(
    asked: Sequence[str], whole: EffectTable[Component], everything: Sequence[Component]
) -> list[Component]:
    """From `--position-of`. If nothing is named, `named` stands for the largest effects."""
    keywords: dict[str, Sequence[Component | str]] = {
        "all": everything,
        "named": whole.named or by_size(whole)[:_FALLBACK],
    }
    asked = asked or ["all" if len(everything) <= LARGE_MODEL else "named"]
    return sorted({Component.parse(x) for name in asked for x in keywords.get(name, [name])})


def by_position(
    study: Study, direction: Direction, components: Sequence[Component], label: str, share: float
) -> dict[str, Any]:
    """The fields of a `PatchingSweep` that say where these components act."""
    direction = replace(direction, examples=with_every_name(direction.examples, direction.donors))
    examples, encoding = direction.examples, study.task.encoding
    distances = {distance: Place.before_last(distance) for distance in _distances(direction)}
    spans = {name: Place(name) for name in span_names(examples)}
    measured: dict[tuple[tuple[int, ...], ...], np.ndarray] = {}

    def effects_at(name: object, rule: Place) -> np.ndarray:
        """A sweep of its own for each place, so that nothing before that place is run again."""
        study.announce(f"{label}, at {name}", share / (len(distances) + len(spans)))
        tokens = tuple(tuple(rule.of(example)) for example in examples)
        if tokens not in measured:  # a span is often the same tokens as a distance
            patches = [Intervention((component,), rule) for component in components]
            measured[tokens] = direction.effects(patches).by_example
        return measured[tokens]

    def table(rules: Mapping[Key, Place]) -> dict[Component, dict[Key, Effect]]:
        effects = np.stack([effects_at(*item) for item in rules.items()], 1)
        cells = [(component, place) for component in components for place in rules]
        found = direction.table(cells, direction.sample(effects.reshape(len(cells), -1)))
        return {c: {place: found[c, place] for place in rules} for c in components}

    def place(rule: Place) -> Words:
        return words_at(map(rule.of, examples), examples, encoding)

    return {
        "by_position": table(distances),
        "by_span": table(spans),
        "positions": {distance: place(rule) for distance, rule in distances.items()},
        "spans": {name: place(rule) for name, rule in spans.items()},
    }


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
    return Words(words=words, distinct=len(counts), prompts=counts.total())
