"""The places of a study's pairs, and the ablations that go by them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from numpy.random import Generator

from circuits.pairs.task import PairTask
from circuits.support.errors import InputError
from circuits.tasks.examples import Example
from probes.graph.edge_graph import Layout
from probes.graph.places import CHANGED, LAST, OTHER, Place, divided, span_behind
from probes.study.ablator import Ablator
from probes.study.scrambling import Scrambled, Scrambler, line_up_for, mean_of_scrambled


class PlacesOfPairs:
    def __init__(
        self, clean: Sequence[Example], corrupt: Sequence[Example], task: PairTask
    ) -> None:
        self.text = task.encoding.text
        self.marked, self.corrupt = marked(clean, corrupt), corrupt
        self.examples = list(map(divided, self.marked))
        """The clean prompts, whose spans are then their places."""
        self.layout = layout_of(self.examples)
        self.line_up = line_up_for(self.marked, task.one_format)

    def ablator(
        self,
        method: str,
        whole: Ablator,
        rows: list[int],
        rng: Callable[[str], Generator],
        choosing: bool,
    ) -> Ablator:
        """`scrambled` or `mean`, drawn from just these rows of an ablator of all the pairs."""
        clean, corrupt = ([x[row] for row in rows] for x in (self.marked, self.corrupt))
        scrambler = Scrambler(clean, corrupt, self.text)
        own = replace(whole.of_rows(rows), method=method, examples=self._divided(rows))
        if method == "scrambled":
            return replace(own, replacement=Scrambled.drawn(scrambler, rng("ablation/scrambled")))
        mean, count = mean_of_scrambled(
            own.engine, scrambler, self.line_up, rng("ablation/mean"), not choosing
        )
        return replace(own, replacement=mean, references=count)

    def with_places(self, ablator: Ablator, rows: list[int], needed: Sequence[str]) -> Ablator:
        """For edges that hold at places. The `needed` ones may be in none of these prompts."""
        layout = self.layout._replace(places=tuple(dict.fromkeys([*self.layout.places, *needed])))
        return replace(ablator, examples=self._divided(rows), layout=layout)

    def require(self, places: Sequence[str]) -> None:
        """Refuse a place of a span that the prompts never have, whose edges would all be lost."""
        known = {LAST, OTHER, *map(span_behind, self.layout.places)}
        own = ", ".join(self.layout.places)
        for place in (place for place in places if span_behind(place) not in known):
            raise InputError(
                f"these prompts have no place {place!r}; they have {own}. "
                "Name their spans as the circuit does, or keep its edges whole with --no-places"
            )

    def _divided(self, rows: list[int]) -> list[Example]:
        return [self.examples[row] for row in rows]


def marked(clean: Sequence[Example], corrupt: Sequence[Example]) -> list[Example]:
    """Each clean prompt with the spans that become its places.

    They are the user's own, or else a task's sources, or else the tokens that the corrupt prompt
    changes and the answers' copies.
    """
    if any(example.spans for example in clean):
        found = [[(own_span(name), at) for name, at in own] for own in _completed(clean, corrupt)]
    elif any(example.targets[0].sources for example in clean):
        found = [_numbered("source", [(at,) for at in x.targets[0].sources]) for x in clean]
    else:
        found = list(map(_changes_and_copies, clean, corrupt))
    return [replace(x, spans=tuple(spans)) for x, spans in zip(clean, found, strict=True)]


def with_every_name(clean: Sequence[Example], corrupt: Sequence[Example]) -> list[Example]:
    """Each clean prompt with a span for `changed` and for every name that a place can have.

    They may overlap. `divided` settles which of them a token belongs to in a circuit.
    """
    found = []
    for example, twin in zip(marked(clean, corrupt), corrupt, strict=True):
        own = dict(example.spans)
        spans = {CHANGED: _changed(example, twin)} | own
        example_with_changes = replace(example, spans=tuple(spans.items()))
        spans |= {f"after {name}": Place(name, 1).of(example_with_changes) for name in spans}
        spans |= {LAST: Place(LAST).of(example), OTHER: Place(OTHER).of(divided(example))}
        found.append(replace(example, spans=tuple(spans.items())))
    return found


def layout_of(examples: Sequence[Example]) -> Layout:
    """Of `divided` prompts. The places are in the order in which they usually stand."""
    distances, scored = defaultdict(list), set()
    for example in examples:
        last = example.targets[0].query
        for name, positions in example.spans:
            distances[name].append(last - positions[0])
            scored |= {name} if last in positions else set()
    usual = {name: sum(each) / len(each) for name, each in distances.items()}
    for name, distance in usual.copy().items():
        # A span that ends the prompt has no token after it, which would make that one seem earlier.
        if (after := f"after {name}") in usual:
            usual[after] = min(usual[after], distance - 0.5)
    order = sorted(usual, key=lambda name: (name == OTHER, name == LAST, -usual[name]))
    return Layout(tuple(order), frozenset(scored))


def _changed(clean: Example, corrupt: Example) -> tuple[int, ...]:
    pairs = enumerate(zip(clean.prompt, corrupt.prompt, strict=True))
    return tuple(at for at, (own, other) in pairs if own != other)


def _completed(
    clean: Sequence[Example], corrupt: Sequence[Example]
) -> list[list[tuple[str, tuple[int, ...]]]]:
    """Each prompt's own spans. One that marks the changed tokens wherever it is given does so in
    the prompts that lack it too, which would otherwise leave them among the `other` tokens."""
    rows = [(dict(x.spans), _changed(x, twin)) for x, twin in zip(clean, corrupt, strict=True)]
    names = dict.fromkeys(name for spans, _ in rows for name in spans)
    same = [x for x in names if all(spans.get(x, changed) == changed for spans, changed in rows)]
    return [
        [
            *(
                spans if changed in spans.values() else spans | dict.fromkeys(same[:1], changed)
            ).items()
        ]
        for spans, changed in rows
    ]


def _changes_and_copies(clean: Example, corrupt: Example) -> list[tuple[str, tuple[int, ...]]]:
    changed = _changed(clean, corrupt)
    spans = _numbered(CHANGED, _runs(changed))
    target = clean.targets[0]
    sides = clean.choices[0] if clean.choices else (((target.answer,),), ((target.rival,),))
    names = "answer", "wrong answer"
    for name, answers, quoted in zip(names, sides, clean.quoted or sides, strict=True):
        if len(answers) == 1:  # a set of answers has no one copy
            copies = _copies(clean.prompt, [quoted[0], answers[0]])
            spans += _numbered(name, [x for x in copies if set(x).isdisjoint(changed)])
    return spans


def _copies(prompt: tuple[int, ...], spellings: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The positions of each, in order. One spelling may end in the other, which is no new copy."""
    by_end = {
        at + len(tokens): tuple(range(at, at + len(tokens)))
        for tokens in spellings
        for at in range(len(prompt))
        if prompt[at : at + len(tokens)] == tokens
    }
    return sorted(by_end.values())


def _runs(positions: Sequence[int]) -> list[tuple[int, ...]]:
    """Neighbours together."""
    runs: list[tuple[int, ...]] = []
    for at in positions:
        runs.append((*runs.pop(), at) if runs and runs[-1][-1] == at - 1 else (at,))
    return runs


def _numbered(name: str, spans: Sequence[tuple[int, ...]]) -> list[tuple[str, tuple[int, ...]]]:
    """Past the fourth, occurrences share the fourth's place, so that places stay few."""
    kept = [*spans[:3], sum(spans[3:], ())] if len(spans) > 3 else spans
    return [(name + f"#{number}" * (number > 1), at) for number, at in enumerate(kept, 1)]


def own_span(name: str) -> str:
    """A user's span may have a name that places have a meaning for, or that no edge could print."""
    name = " ".join(name.split()) or "unnamed"
    return f"your {name}" if name in (CHANGED, LAST, OTHER) or name.startswith("after ") else name
