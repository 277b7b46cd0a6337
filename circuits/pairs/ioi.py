"""Writes the indirect-object files: `python -m circuits.pairs.ioi [PART] > artifacts/ioi.csv`.

The task is indirect-object identification (Wang et al., 2023); the sentences are our own. The
corrupt prompt repeats the other name, so the right answer becomes the wrong one. The parts are:

    example   artifacts/ioi.csv
    tuning    the same templates with other pairs of names, on which the edge search was tuned
    unseen    artifacts/ioi-unseen.csv, which shares no template and no name with those two
    large     ten times as many rows as the example, for measuring memory
"""

import csv
import random
import sys
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import TextIO

from circuits.pairs.columns import ROLES

_NAMES = (
    *("Anna", "Ben", "Clara", "David", "Emma", "Frank", "Grace", "Henry", "Laura", "Peter"),
    *("Alice", "Brian", "Carol", "Daniel", "Helen", "Jack", "Julia", "Kevin", "Lucy", "Mark"),
    *("Nancy", "Paul", "Sarah", "Tom"),
)
_FIRST_TEMPLATES = (
    "After {0} and {1} finished lunch, {2} handed the keys to",
    "While {0} and {1} were waiting for the train, {2} passed a note to",
    "Once {0} and {1} got to the library, {2} gave the book to",
    "Yesterday {0} and {1} met at the market, and {2} sold a lamp to",
)
# GPT-2 goes on from many such sentences with "the". From these it gives a name nine times in ten.
_TEMPLATES = (
    "As {0} and {1} were leaving the office, {2} gave an umbrella to",
    "Later, {0} and {1} walked to the park. {2} gave an apple to",
    "Then {0} and {1} stopped at the bakery, and {2} gave a cake to",
    "When {0} and {1} were cooking dinner, {2} handed a spoon to",
)
_UNSEEN_NAMES = (
    *("Adam", "Amy", "Chris", "Diana", "Eric", "George", "Hannah", "Ian", "Jane", "Karen"),
    *("Luke", "Maria", "Nick", "Rachel", "Simon", "Susan", "Victor", "Wendy"),
)
_UNSEEN_TEMPLATES = (
    "That morning {0} and {1} drove to the lake. {2} handed a towel to",
    "Last week {0} and {1} worked in the garden, and {2} lent a shovel to",
    "On Monday, {0} and {1} went to the bank. {2} gave a pen to",
    "The day {0} and {1} moved to the city, {2} sent a letter to",
)
_ROWS = 256
_FIRST_ROWS, _FIRST_NAMES = 64, 10
"""The example file opens with a smaller set, of the first few names."""


def _rows(names: Sequence[tuple[str, str]], templates: Sequence[str]) -> Iterator[list[str]]:
    for row, both in enumerate(names):
        template = templates[row // 2 % len(templates)]
        giver, receiver = both[row % 2], both[1 - row % 2]
        prompts = (template.format(*both, name) for name in (giver, receiver))
        yield [*prompts, f" {receiver}", f" {giver}"]


def write_examples(file: TextIO, part: str = "example") -> None:
    rng = random.Random(0)
    first = rng.sample(list(permutations(_NAMES[:_FIRST_NAMES], 2)), _FIRST_ROWS)
    others = [both for both in permutations(_NAMES, 2) if both not in first]
    rng.shuffle(others)
    unseen = rng.sample(list(permutations(_UNSEEN_NAMES, 2)), _ROWS)

    def mixed(names: Sequence[tuple[str, str]]) -> Iterator[list[str]]:
        yield from _rows(names[:_FIRST_ROWS], _FIRST_TEMPLATES)
        yield from _rows(names[_FIRST_ROWS:_ROWS], _TEMPLATES)

    parts = {
        "example": mixed(first + others),
        "tuning": mixed(others[-_ROWS:]),
        "large": _rows(((first + others) * 5)[: 10 * _ROWS], _FIRST_TEMPLATES + _TEMPLATES[:3]),
        "unseen": _rows(unseen, _UNSEEN_TEMPLATES),
    }
    csv.writer(file, lineterminator="\n").writerows([ROLES, *parts[part]])


if __name__ == "__main__":
    write_examples(sys.stdout, *sys.argv[1:2])
