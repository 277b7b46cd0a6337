"""Writes the example file: `python -m circuits.pairs.ioi > artifacts/ioi.csv`.

The task is indirect-object identification (Wang et al., 2023); the sentences are our own. The
corrupt prompt repeats the other name, so the right answer becomes the wrong one.
"""

import csv
import random
import sys
from itertools import permutations
from typing import TextIO

from circuits.pairs.columns import ROLES

_NAMES = ("Anna", "Ben", "Clara", "David", "Emma", "Frank", "Grace", "Henry", "Laura", "Peter")
_TEMPLATES = (
    "After {0} and {1} finished lunch, {2} handed the keys to",
    "While {0} and {1} were waiting for the train, {2} passed a note to",
    "Once {0} and {1} got to the library, {2} gave the book to",
    "Yesterday {0} and {1} met at the market, and {2} sold a lamp to",
)
_ROWS = 64


def write_examples(file: TextIO) -> None:
    rng, writer = random.Random(0), csv.writer(file, lineterminator="\n")
    writer.writerow(ROLES)
    for row, names in enumerate(rng.sample(list(permutations(_NAMES, 2)), _ROWS)):
        template = _TEMPLATES[row // 2 % len(_TEMPLATES)]
        giver, receiver = names[row % 2], names[1 - row % 2]
        prompts = (template.format(*names, name) for name in (giver, receiver))
        writer.writerow([*prompts, f" {receiver}", f" {giver}"])


if __name__ == "__main__":
    write_examples(sys.stdout)
