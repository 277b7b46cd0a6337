"""Turn text pairs into tokens, and account for every row that is dropped or adjusted."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from circuits.errors import InputError
from circuits.pairs import spacing
from circuits.pairs.source import PairSource, TextPair
from circuits.tasks.encoding import Tokenized
from circuits.tasks.examples import Choice, Example, Pair

Tokens = tuple[int, ...]

EMPTY = "an empty cell"
DUPLICATE = "an exact duplicate"
IDENTICAL = "identical clean and corrupt prompts"
UNEQUAL = "prompts of unequal token length"
OVERLAP = "an answer that is also a wrong answer"
RETOKENIZED = "prompt and answer tokenize differently once joined, so were tokenized apart"
BOS_ONCE = "the prompt's own BOS not doubled"
GROUPED = "the same prompts as an earlier row, so averaged with it"
MIRRORED = "an earlier row's prompts swapped, so averaged with it"
NO_BREAK = "a no-break space"
UNSPACED = "an answer with no leading space"
BRACKETED = "an answer in brackets, read as text; a set needs a plural column name"
_KEPT = (NO_BREAK, UNSPACED, BRACKETED)

_SHOWN = 3


class _Dropped(Exception):
    pass


class _Row(NamedTuple):
    number: int
    clean: Tokens
    corrupt: Tokens
    choice: Choice


@dataclass(frozen=True)
class Audited:
    pairs: list[Pair]
    units: list[int]
    """A pair and its mirror image have the same number."""
    report: dict[str, Any]


class Auditor:
    def __init__(
        self, encoding: Tokenized, id_tokenizer: Any = None, literal: bool = False
    ) -> None:
        """`id_tokenizer` decodes answers given as ids. `literal` leaves spaces as they are."""
        self._encoding, self._id_tokenizer, self._literal = encoding, id_tokenizer, literal
        self._ids = lru_cache(maxsize=1024)(encoding.ids)

    def audit(self, source: PairSource, most: int, seed: int) -> Audited:
        """Check every row, and keep a seeded sample of at most `most` distinct prompt pairs."""
        dropped, adjusted, noted = (defaultdict[str, list[int]](list) for _ in range(3))
        rows_seen: set[bytes] = set()
        prompts_seen: dict[bytes, tuple[bool, ...]] = {}
        kept: dict[bytes, list[_Row]] = {}
        cutoff, several_tokens, numerals = b"\xff" * 17, 0, True
        for text in source:
            try:
                row, changes = self._tokenize(text)
                whole = _digest(row.clean, row.corrupt, *map(sorted, row.choice))
                if whole in rows_seen:
                    raise _Dropped(DUPLICATE)
            except _Dropped as reason:
                dropped[str(reason)].append(text.row)
                continue
            except InputError as error:
                raise InputError(f"{source.name}, row {text.row}: {error}") from None
            key, order = _digest(seed, *sorted([row.clean, row.corrupt])), row.clean < row.corrupt
            if key in prompts_seen:
                changes.append(GROUPED if order in prompts_seen[key] else MIRRORED)
            for change in changes:
                (noted if change in _KEPT else adjusted)[change].append(text.row)
            rows_seen.add(whole)
            prompts_seen[key] = tuple({*prompts_seen.get(key, ()), order})
            several_tokens += any(len(answer) > 1 for side in row.choice for answer in side)
            numerals &= all(answer.isdecimal() for answer in text.answers)
            # The sample is the pairs with the lowest hashes, so it needs no list of all of them.
            if key <= cutoff:
                kept.setdefault(key, []).append(row)
            if len(kept) > 2 * most:
                kept = dict(sorted(kept.items())[:most])
                cutoff = max(kept)
        if not kept:
            reasons = "; ".join(f"{why} (row {rows[0]})" for why, rows in dropped.items())
            raise InputError(f"no row of {source.name} can be used: {reasons}")

        groups = sorted(kept[key] for key in sorted(kept)[:most])
        report = {
            "rows": source.rows,
            "distinct_pairs": len(prompts_seen),
            "scanned_rows": [[row.number for row in group] for group in groups],
            "dropped": dict(dropped),
            "adjusted": dict(adjusted),
            "rows_with_answers_of_several_tokens": several_tokens,
            "kept": dict(noted),
            "numerals_read_as_text": numerals and self._id_tokenizer is None,
            "decoded": [self._decoded(group[0]) for group in groups[:_SHOWN]],
        }
        directed = [
            (unit, [row for row in group if row.clean == clean])
            for unit, group in enumerate(groups)
            for clean in dict.fromkeys(row.clean for row in group)
        ]
        return Audited([_pair(rows) for _, rows in directed], [u for u, _ in directed], report)

    def _tokenize(self, text: TextPair) -> tuple[_Row, list[str]]:
        prompts, changes = [text.clean, text.corrupt], list[str]()
        sides = [self._texts(side, text.id_column) for side in (text.answers, text.wrong_answers)]
        if not all(map(str.strip, prompts)):
            raise _Dropped(EMPTY)
        if not self._literal:
            prompts, sides, changes = spacing.tidy(prompts, sides)
        if not all(sides):
            raise _Dropped(EMPTY)
        changes += _doubts(text, prompts[0], sides)

        clean, corrupt = own = [self._ids(prompt) for prompt in prompts]
        if self._encoding.bos in (clean[0], corrupt[0]):
            clean, corrupt = (ids[ids[0] == self._encoding.bos :] for ids in own)
            changes.append(BOS_ONCE)
        if clean == corrupt:
            raise _Dropped(IDENTICAL)
        if len(clean) != len(corrupt):
            raise _Dropped(UNEQUAL)

        def continuation(answer: str) -> Tokens:
            joined = self._ids(prompts[0] + answer)
            if joined[: len(own[0])] == own[0] and len(joined) > len(own[0]):
                return joined[len(own[0]) :]
            changes.append(RETOKENIZED)
            return self._ids(answer)

        right, wrong = (tuple(dict.fromkeys(map(continuation, side))) for side in sides)
        if not all(right + wrong):
            raise _Dropped(EMPTY)
        if set(right) & set(wrong):
            raise _Dropped(OVERLAP)
        fit = self._encoding.sequence
        fit(clean + max(right + wrong, key=len)[:-1])  # refuses what is beyond the context
        row = _Row(text.row, fit(clean), fit(corrupt), Choice(right, wrong))
        return row, list(dict.fromkeys(changes))

    def _texts(self, answers: Sequence[str], id_column: str | None) -> list[str]:
        if self._id_tokenizer is None:
            if id_column:
                raise InputError(
                    f"{id_column} holds token ids, which mean nothing without their tokenizer; "
                    "name it with --answer-tokenizer"
                )
            return list(answers)
        ids = [answer.strip().removesuffix(".0") for answer in answers]
        for each in ids:
            if not (each.isdecimal() and len(each) < 10 and int(each) < len(self._id_tokenizer)):
                raise InputError(f"{each[:20]!r} is not a token id of --answer-tokenizer")
        # Decoded after another token, since some tokenizers drop the space from a first one.
        lead = self._id_tokenizer.encode("a", add_special_tokens=False)
        skip = len(self._id_tokenizer.decode(lead))
        return [self._id_tokenizer.decode([*lead, int(each)])[skip:] for each in ids]

    def _decoded(self, row: _Row) -> dict[str, Any]:
        right, wrong = ([self._encoding.decode(a) for a in side[:_SHOWN]] for side in row.choice)
        return {"row": row.number, "answers": right, "wrong_answers": wrong}


def _doubts(text: TextPair, prompt: str, sides: spacing.Sides) -> list[str]:
    answers = [answer for side in sides for answer in side]
    found = {
        NO_BREAK: "\xa0" in "".join([text.clean, text.corrupt, *answers]),
        UNSPACED: any(spacing.may_lack_a_space(prompt, answer) for answer in answers),
        BRACKETED: any(re.fullmatch(r"\s*\[.+\]\s*", answer) for answer in answers),
    }
    return [doubt for doubt, applies in found.items() if applies]


def _digest(*values: Any) -> bytes:
    return blake2b(repr(values).encode(), digest_size=16).digest()


def _pair(group: list[_Row]) -> Pair:
    choices = [row.choice for row in group]
    opposite = [Choice(choice.rivals, choice.answers) for choice in choices]
    return Pair(
        Example.choosing(group[0].clean, choices), Example.choosing(group[0].corrupt, opposite)
    )
