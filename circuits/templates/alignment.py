"""Where slots lie among a prompt's tokens, and which words would put prompts out of line."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from itertools import islice, starmap
from random import Random
from typing import Any, NamedTuple

from circuits.pairs.spans import Range, token_offsets
from circuits.tasks.encoding import Tokenized
from circuits.templates.drawing import Stock, fillings, whole_stock
from circuits.templates.file import TemplateFile
from circuits.templates.patterns import Hole, Written

LENGTH = "another number of tokens than most of the slot's words"
MERGES = "shares a token with its neighbour"
APART = "does not share a token with its neighbour, as most of the slot's words do"

_SURVEYED, _NEIGHBOURS = 64, 8
"""How many fillings of each template are looked at, and how many words of a slot that is joined."""


class Context(NamedTuple):
    """What a word is written between, as far as the next spaces."""

    before: str
    after: str
    joined: bool
    """Whether some of that is another place, as the century is for `{century}{year}`."""


class Aligned(NamedTuple):
    stock: Stock
    left_out: dict[str, dict[str, list[str]]]
    """Words, by slot and by reason."""
    several_lengths: list[str]
    """The places that have no one number of tokens."""


def place_ranges(file: TemplateFile, prompt: Written) -> dict[str, Range]:
    """The characters of each occurrence of each place, in order: `S`, then `S#2`."""
    ranges, seen = {}, Counter[str]()
    for hole, start, end in prompt.occurrences:
        if hole in file.places:
            name = hole.variable
            seen[name] += 1
            if prompt.text[start:end].strip():
                ranges[name if seen[name] == 1 else f"{name}#{seen[name]}"] = start, end
    return ranges


def token_layout(file: TemplateFile, encoding: Tokenized, prompt: Written) -> Hashable | None:
    """Equal for two prompts of one length whose places start and end at the same tokens.

    None if two places share a token.
    """
    framed = encoding.framed(prompt.text)
    offsets = token_offsets(encoding.tokenizer, framed.text.rstrip(" "))
    places = [
        tuple(at for at, (low, high) in enumerate(offsets) if low < end and high > start)
        for start, end in starmap(framed.moved, place_ranges(file, prompt).values())
    ]
    covered = [at for place in places for at in place]
    return (len(offsets), tuple(places)) if len(set(covered)) == len(covered) else None


def aligned(file: TemplateFile, tokenizer: Any) -> Aligned:
    """Slots with the same list lose the same words, so that they can still trade them."""
    templates, pools = whole_stock(file)
    words = {slot: [file.slots.word(slot, index) for index in pools[slot]] for slot in pools}
    reasons: dict[frozenset[str], dict[str, str]] = defaultdict(dict)
    lengths: list[tuple[Hole, dict[int, int]]] = []
    for hole, contexts in _contexts(file):
        texts = [file.slots.write(v[hole.field], {}).text for v in file.slots.values[hole.slot]]
        faults: dict[int, list[str]] = defaultdict(list)
        for context in contexts:
            shapes = {i: _shape(tokenizer, text, context) for i, text in enumerate(texts)}
            if not context.joined:
                lengths.append((hole, {i: count for i, (count, _) in shapes.items()}))
            for index, reason in _misfits(shapes, context.joined, _are_phrases(texts)).items():
                faults[index].append(reason)
        for index, found in sorted(faults.items()):
            if 2 * len(found) > len(contexts):
                reasons[frozenset(words[hole.slot])].setdefault(words[hole.slot][index], found[0])

    kept, left_out = {}, dict[str, dict[str, list[str]]]()
    for slot, own in words.items():
        out = reasons[frozenset(own)]
        kept[slot] = [index for index, word in enumerate(own) if word not in out]
        for word, reason in out.items():
            left_out.setdefault(slot, {}).setdefault(reason, []).append(word)
    uneven = (h.variable for h, counts in lengths if len({counts[i] for i in kept[h.slot]}) > 1)
    return Aligned(Stock(templates, kept), left_out, list(dict.fromkeys(uneven)))


def _contexts(file: TemplateFile) -> list[tuple[Hole, list[Context]]]:
    """A word must fit most of each list. A context is a list by itself, unless it is joined: one
    odd neighbour should not cost a slot its words.
    """
    groups: dict[tuple[Hole, Context | None], dict[Context, None]] = defaultdict(dict)
    templates, pools = whole_stock(file)
    for template in templates:
        for filling in islice(fillings(file, template, pools, Random(0)), _SURVEYED):
            text, occurrences = file.slots.write(template, filling)
            places = [each for each in occurrences if each.hole in file.places]
            for own in (each for each in places if text[each.start : each.end].strip()):
                word = text[own.start : own.end]
                before = "" if word[0].isspace() else re.split(r"\s", text[: own.start])[-1]
                after = "" if word[-1].isspace() else re.split(r"\s", text[own.end :])[0]
                low, high = own.start - len(before), own.end + len(after)
                joined = sum(each.start < high and each.end > low for each in places) > 1
                # A word at the very start may be spelt otherwise, so any other gets a word first.
                lead = "a" * (low > 0) + text[len(text[:low].rstrip()) : low]
                context = Context(lead + before, after, joined)
                groups[own.hole, None if joined else context][context] = None
    return [(hole, list(found)[:_NEIGHBOURS]) for (hole, _), found in groups.items()]


def _shape(tokenizer: Any, word: str, context: Context) -> tuple[int, bool]:
    """How many tokens the word and its context take, and whether one of them holds some of both."""
    text = context.before + word + context.after
    start, end = len(context.before), len(context.before) + len(word)
    offsets = token_offsets(tokenizer, text.rstrip(" "))
    own = [(low, high) for low, high in offsets if low < end and high > start]
    return len(offsets), any((text[low:start] + text[end:high]).strip() for low, high in own)


def _misfits(shapes: Mapping[int, tuple[int, bool]], joined: bool, phrases: bool) -> dict[int, str]:
    """Most words set the rule: `{noun}s` may well be one token. Two places never share one."""
    merging = not joined and _of_most({i: merges for i, (_, merges) in shapes.items()}) is True
    odd = {i: MERGES if merges else APART for i, (_, merges) in shapes.items() if merges != merging}
    counts = {index: count for index, (count, _) in shapes.items() if index not in odd}
    usual = None if phrases else _of_most(counts)
    return odd | {index: LENGTH for index, count in counts.items() if usual not in (None, count)}


def _of_most(values: Mapping[int, Hashable]) -> Hashable:
    """What more than half of them have, or None."""
    counted = Counter(values.values()).items()
    return next((value for value, count in counted if 2 * count > len(values)), None)


def _are_phrases(texts: list[str]) -> bool:
    """Whether differences in length are meant: most have several words, or one has none."""
    counts = [len(text.split()) for text in texts]
    return 0 in counts or 2 * sum(count > 1 for count in counts) >= len(counts)
