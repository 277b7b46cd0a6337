"""Make pairs of audited rows. Rows that ask the model the same question become one pair."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from circuits.pairs.spans import Range, token_positions
from circuits.tasks.examples import Choice, Example, Pair


class Row(NamedTuple):
    number: int
    clean: tuple[int, ...]
    corrupt: tuple[int, ...]
    choice: Choice
    condition: str | None
    prompt: str
    """The clean prompt's text, as it was tokenized."""
    spans: Mapping[str, Range]
    values: tuple[Mapping[str, str], Mapping[str, str]]
    quoted: Choice | None = None

    @property
    def scored(self) -> Choice:
        """The answers from where they part."""
        return self.choice.after(self.choice.common_start)


def alike(rows: Sequence[Row]) -> list[list[Row]]:
    """Divide rows that have the same two prompts by which is the clean one, by condition, and
    by where their answers part.
    """
    divided = defaultdict(list)
    for row in rows:
        divided[row.clean, row.condition, row.choice.common_start].append(row)
    return list(divided.values())


def merged(rows: Sequence[Row], tokenizer: Any) -> Pair:
    """One pair, scored by the mean over these rows. The first row to name a span places it."""
    spans: dict[str, tuple[int, ...]] = {}
    for row in rows:
        unplaced = {name: where for name, where in row.spans.items() if name not in spans}
        spans |= token_positions(tokenizer, row.prompt, unplaced, len(row.clean))
    choices = [row.choice for row in rows]
    opposite = [Choice(choice.rivals, choice.answers) for choice in choices]
    start = choices[0].common_start
    first, named = rows[0], tuple(spans.items())
    clean, corrupt = (
        replace(Example.choosing(tokens, sides, start), spans=named, values=values)
        for tokens, sides, values in zip(
            (first.clean, first.corrupt), (choices, opposite), first.values, strict=True
        )
    )
    return Pair(replace(clean, quoted=first.quoted), corrupt)
