"""Writes `python -m circuits.pairs.agreement > artifacts/agreement.csv`.

A verb must agree with its subject across another noun. The corrupt prompt changes the subject's
number. In the `attractor` condition, the noun between has the other number.
"""

import csv
import random
import sys
from itertools import permutations, product
from typing import TextIO

from circuits.pairs.columns import ROLES

_NOUNS = (
    *("author", "book", "car", "doctor", "dog", "farmer", "key", "letter", "manager"),
    *("officer", "picture", "pilot", "road", "song", "student", "table", "teacher", "window"),
)
_PREPOSITIONS = ("behind", "beside", "by", "near")
_ENDINGS, _VERBS = ("", "s"), (" is", " are")
_ROWS = 256


def write_examples(file: TextIO, rows: int = _ROWS) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow([*ROLES, "number", "condition"])
    drawn = random.Random(0).sample(list(product(permutations(_NOUNS, 2), _PREPOSITIONS)), rows)
    for row, ((subject, other), preposition) in enumerate(drawn):
        plural, other_plural = row % 2, row // 2 % 2
        rest = f"{preposition} the {other}{_ENDINGS[other_plural]}"
        prompts = (f"The {subject}{_ENDINGS[number]} {rest}" for number in (plural, 1 - plural))
        labels = ("singular", "plural")[plural], "match" if plural == other_plural else "attractor"
        writer.writerow([*prompts, _VERBS[plural], _VERBS[1 - plural], *labels])


if __name__ == "__main__":
    write_examples(sys.stdout)
