"""Where the parts of a prompt that a pair file names lie: in its text, and among its tokens."""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Any

from circuits.support.errors import InputError

Range = tuple[int, int]
"""The first character, and the one after the last."""


def occurrences(text: str, prompt: str) -> list[Range]:
    """Up to two places where a span's text lies in the prompt. Whole words win over parts.

    Brackets pick one of several by what surrounds it: `left, [Ben]` is the Ben after "left, ".
    """
    text = text.strip()
    before, inner, after = "", text, ""
    if text not in prompt and (marked := re.fullmatch(r"([^[]*)\[([^]]+)\](.*)", text, re.DOTALL)):
        before, inner, after = marked.groups()
    whole = before + inner + after

    def starts(whole_words: bool) -> list[int]:
        literal = re.escape(whole)
        pattern = rf"(?<!\w)(?={literal}(?!\w))" if whole_words else f"(?={literal})"
        return [match.start() for match in islice(re.finditer(pattern, prompt), 2)]

    # Most spans occur once or never, and those need no pattern to be compiled.
    at = prompt.find(whole)
    found = [] if at < 0 else [at] if at == prompt.rfind(whole) else starts(True) or starts(False)
    return [(start + len(before), start + len(before) + len(inner)) for start in found]


def token_offsets(tokenizer: Any, text: str) -> list[Range]:
    """The characters that each token covers."""
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    if "offset_mapping" not in encoded:
        raise InputError("spans need a tokenizer that says which text each token covers")
    return encoded["offset_mapping"]


def token_positions(
    tokenizer: Any, prompt: str, ranges: Mapping[str, Range], length: int
) -> dict[str, tuple[int, ...]]:
    """For each span, the tokens that hold any of it, in an input of `length` with any BOS."""
    if not ranges:
        return {}
    offsets = token_offsets(tokenizer, prompt)
    covered = list(enumerate(offsets, length - len(offsets)))
    return {
        name: tuple(position for position, (low, high) in covered if low < end and high > start)
        for name, (start, end) in ranges.items()
    }
