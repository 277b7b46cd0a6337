"""Drawing distinct, seeded prompt pairs from a template file, evenly over its templates."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice, zip_longest
from math import prod
from random import Random
from typing import NamedTuple

from circuits.templates.file import TemplateFile
from circuits.templates.patterns import Filling, Pattern, Pools, Written
from circuits.templates.twins import Twins

_PATIENCE = 1000
"""After this many fillings in a row that give no new pair, a template counts as used up."""
_MOST_TWINS = 64


class Stock(NamedTuple):
    """What prompts may be made of."""

    templates: Sequence[Pattern]
    pools: Pools


class Drawn(NamedTuple):
    template: Pattern
    filling: Filling
    corrupt_filling: Filling
    clean: Written
    corrupt: Written
    answers: tuple[str, ...]
    wrong_answers: tuple[str, ...]


def whole_stock(file: TemplateFile) -> Stock:
    slots = file.slots_of(*file.templates)
    return Stock(file.templates, {slot: range(len(file.slots.values[slot])) for slot in slots})


def fillings(file: TemplateFile, template: Pattern, pools: Pools, rng: Random) -> Iterator[Filling]:
    """Every filling, in a random order, however many there are. Some may come twice."""
    slots, word = file.slots_of(template), file.slots.word
    # Short lists choose first, so that a long one never takes the only word that they have.
    slots.sort(key=lambda slot: len(pools[slot]))
    for number in _shuffled(prod(len(pools[slot]) for slot in slots), rng):
        filling, taken = {}, set[str]()
        for slot in slots:
            number, digit = divmod(number, len(pools[slot]))
            index = pools[slot][digit]
            if word(slot, index) in taken:
                free = [each for each in pools[slot] if word(slot, each) not in taken]
                index = rng.choice(free or [index])
            filling[slot] = index
            taken.add(word(slot, index))
        yield filling


def has_repeats(file: TemplateFile, filling: Filling) -> bool:
    """Whether two slots have the same text, as happens when a list has too few for its slots."""
    return len({file.slots.word(*item) for item in filling.items()}) < len(filling)


def _shuffled(count: int, rng: Random) -> Iterator[int]:
    """A Fisher-Yates shuffle that stores only the numbers that it has moved."""
    moved: dict[int, int] = {}
    for done in range(count):
        pick = rng.randrange(done, count)
        yield moved.get(pick, pick)
        moved[pick] = moved.get(done, done)


class Drawer:
    """`layout` is equal for two prompts that line up, and None for one that cannot be used."""

    def __init__(
        self, file: TemplateFile, stock: Stock, layout: Callable[[Written], Hashable], seed: int
    ) -> None:
        self._file, self._stock, self._layout, self._seed = file, stock, layout, seed
        self._twins = Twins(file, stock.pools)
        self._twin_of: dict[str, str] = {}
        """By each clean prompt so far."""

    def draw(self, count: int) -> list[Drawn]:
        """One pair of each template in turn. There are fewer only if the file has no more."""
        templates = Random(self._seed).sample(self._stock.templates, len(self._stock.templates))
        turns = zip_longest(*map(self.pairs_of, templates))
        return list(islice((pair for turn in turns for pair in turn if pair), count))

    def pairs_of(self, template: Pattern) -> Iterator[Drawn]:
        """Mirror images of earlier pairs come last, since they count once."""
        rng, mirrored, failures = Random(f"{self._seed} {template.written}"), [], 0
        for filling in fillings(self._file, template, self._stock.pools, rng):
            if (pair := self._new_pair(template, filling)) is None:
                if (failures := failures + 1) == _PATIENCE:
                    break
                continue
            failures, self._twin_of[pair.clean.text] = 0, pair.corrupt.text
            if self._twin_of.get(pair.corrupt.text) == pair.clean.text:
                mirrored.append(pair)
            else:
                yield pair
        yield from mirrored

    def _new_pair(self, template: Pattern, filling: Filling) -> Drawn | None:
        file, clean = self._file, self._file.slots.write(template, filling)
        if clean.text in self._twin_of or has_repeats(file, filling):
            return None
        right, wrong = (file.slots.answers(x, filling) for x in (file.answer, file.wrong_answer))
        if not (right and wrong and set(right).isdisjoint(wrong)):
            return None
        if (layout := self._layout(clean)) is None:
            return None
        for twin in islice(self._twins.of(template, filling, wrong), _MOST_TWINS):
            corrupt = file.slots.write(template, twin)
            starts_alike = corrupt.text.startswith(" ") == clean.text.startswith(" ")
            if starts_alike and self._layout(corrupt) == layout:
                return Drawn(template, filling, twin, clean, corrupt, right, wrong)
        return None
