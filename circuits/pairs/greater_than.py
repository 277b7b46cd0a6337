"""Writes `python -m circuits.pairs.greater_than > artifacts/greater-than.jsonl`.

The task and its sentence are those of Hanna et al. (2023). Any later year is right. The corrupt
prompt starts in the year 01, after which nearly every year is.
"""

import json
import random
import sys
from itertools import product
from typing import TextIO

from circuits.pairs.columns import ROLES

_NOUNS = ("war", "siege", "expedition", "dynasty", "reign", "trial", "voyage", "famine")
_CENTURIES = (16, 17)
"""GPT-2 reads each year of these as two tokens, the century and the rest."""
_TEMPLATE = "The {0} lasted from the year {1}{2:02} to the year {1}"
_ROWS = 256


def write_examples(file: TextIO) -> None:
    years = [f"{year:02}" for year in range(100)]
    drawn = random.Random(0).sample(list(product(_NOUNS, _CENTURIES, range(2, 99))), _ROWS)
    for noun, century, year in drawn:
        prompts = (_TEMPLATE.format(noun, century, start) for start in (year, 1))
        row = dict(zip(ROLES, (*prompts, years[year + 1 :], years[: year + 1]), strict=True))
        print(json.dumps(row, separators=(",", ":")), file=file)


if __name__ == "__main__":
    write_examples(sys.stdout)
