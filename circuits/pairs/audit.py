"""Turn text pairs into tokens, and account for every row that is dropped or adjusted."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any

from circuits.pairs import spacing, spans
from circuits.pairs.merging import Row, alike, merged
from circuits.pairs.source import PairSource, TextPair
from circuits.support.errors import InputError
from circuits.tasks.encoding import Tokenized
from circuits.tasks.examples import Choice, Pair

Tokens = tuple[int, ...]

EMPTY = "an empty cell"
DUPLICATE = "an exact duplicate"
IDENTICAL = "identical clean and corrupt prompts"
UNEQUAL = "prompts of unequal token length"
OVERLAP = "an answer that is also a wrong answer"
RETOKENIZED = "prompt and answer tokenize differently once joined, so were tokenized apart"
STARTED = "tokens that all its answers start with moved to the prompts"
BOS_ONCE = "the prompt's own BOS not doubled"
GROUPED = "the same prompts as an earlier row, so the two count as one pair"
MIRRORED = "an earlier row with clean and corrupt swapped, so the two count as one pair"
NO_BREAK = "a no-break space"
UNSPACED = "an answer with no leading space"
BRACKETED = "an answer in brackets, read as text; a set needs a plural column name"
NESTED = "an answer that is the start of one on the other side, and so is never the less likely"
OTHER_CONDITION = "an earlier row's prompts under another condition, so counted in both"

MAX_PASSES = 256
_SHOWN = 3


class _Dropped(Exception):
    pass


@dataclass(frozen=True)
class Audited:
    pairs: list[Pair]
    units: list[int]
    """A pair and its mirror image have the same number."""
    report: dict[str, Any]
    conditions: list[str] | None = None
    """Each pair's value in the column that `--group-by` names."""


class Auditor:
    def __init__(
        self, encoding: Tokenized, id_tokenizer: Any = None, literal: bool = False
    ) -> None:
        """`id_tokenizer` decodes answers given as ids. `literal` leaves spaces as they are."""
        self._encoding, self._literal = encoding, literal
        self._id_encoding = None if id_tokenizer is None else Tokenized(id_tokenizer, 1, bos=False)
        self._ids = lru_cache(maxsize=1024)(encoding.ids)

    def audit(self, source: PairSource, most: int, seed: int) -> Audited:
        """Check every row, and keep a seeded sample of at most `most` distinct prompt pairs."""
        dropped, adjusted, noted = (defaultdict[str, list[int]](list) for _ in range(3))
        rows_seen: set[bytes] = set()
        # For each two prompts: the orders that they have come in, each with its conditions.
        prompts_seen: dict[bytes, tuple[tuple[bool, str | None], ...]] = {}
        kept: dict[bytes, list[Row]] = {}
        cutoff, several_tokens, numerals = b"\xff" * 17, 0, True
        for text in source:
            try:
                row, changes, doubts = self._tokenize(text)
                whole = _digest(row.clean, row.corrupt, *map(sorted, row.choice), row.condition)
                if whole in rows_seen:
                    raise _Dropped(DUPLICATE)
            except _Dropped as reason:
                dropped[str(reason)].append(text.row)
                continue
            except InputError as error:
                raise InputError(f"{source.name}, row {text.row}: {error}") from None
            key, order = _digest(seed, *sorted([row.clean, row.corrupt])), row.clean < row.corrupt
            if earlier := prompts_seen.get(key, ()):
                same_order = any(order == seen for seen, _ in earlier)
                changes.append(GROUPED if same_order else MIRRORED)
                if all(row.condition != seen for _, seen in earlier):
                    doubts.append(OTHER_CONDITION)
            for listed, findings in ((adjusted, changes), (noted, doubts)):
                for finding in findings:
                    listed[finding].append(text.row)
            rows_seen.add(whole)
            prompts_seen[key] = tuple({*earlier, (order, row.condition)})
            several_tokens += any(len(answer) > 1 for side in row.scored for answer in side)
            numerals &= all(answer.isdecimal() for answer in text.answers)
            # The sample is the pairs with the lowest hashes, so it needs no list of all of them.
            if key <= cutoff:
                kept.setdefault(key, []).append(row)
            if len(kept) > 2 * most:
                kept = dict(sorted(kept.items())[:most])
                cutoff = max(kept)
        if not kept:
            reasons = "; ".join(f"{why} (row {rows[0]})" for why, rows in dropped.items())
            reasons += source.encoding_doubt()
            raise InputError(f"no row of {source.name} can be used: {reasons}")

        groups = sorted(kept[key] for key in sorted(kept)[:most])
        shown: dict[Choice, Row] = {}  # rows that are scored alike would show nothing new
        for first, *_ in groups:
            shown.setdefault(first.scored, first)
        report = {
            "rows": source.rows,
            "distinct_pairs": len(prompts_seen),
            "scanned_rows": [[row.number for row in group] for group in groups],
            "dropped": dict(dropped),
            "adjusted": dict(adjusted),
            "rows_with_answers_of_several_tokens": several_tokens,
            "kept": dict(noted),
            "numerals_read_as_text": numerals and self._id_encoding is None,
            "decoded": [self._decoded(row) for row in islice(shown.values(), _SHOWN)],
        }
        if source.decoding and (encoding := source.decoding.record()):
            report["encoding"] = encoding
        if source.group_by is not None:
            report["group_by"] = source.group_by
        divided = [(unit, rows) for unit, group in enumerate(groups) for rows in alike(group)]
        pairs = [merged(rows, self._encoding.tokenizer) for _, rows in divided]
        conditions = [rows[0].condition for _, rows in divided if rows[0].condition is not None]
        return Audited(pairs, [unit for unit, _ in divided], report, conditions or None)

    def _tokenize(self, text: TextPair) -> tuple[Row, list[str], list[str]]:
        """The row, what had to be changed in it, and what is doubtful but was kept."""
        text.require_few_answers()
        prompts, changes = [text.clean, text.corrupt], list[str]()
        sides = [self._texts(side, text.id_column) for side in (text.answers, text.wrong_answers)]
        if not all(map(str.strip, prompts)):
            raise _Dropped(EMPTY)
        if not self._literal:
            prompts, changes = spacing.started_alike(prompts)
        asked, frames = prompts[0], [self._encoding.framed(prompt) for prompt in prompts]
        prompts = [frame.text for frame in frames]
        if not self._literal:
            prompts, tidied, found = spacing.tidy(prompts, sides)
            sides = [[*map(self._encoding.answer, side)] for side in tidied]
            changes += found + [spacing.SPACE_IN_CHAT] * (sides != tidied)
        elif (chat := self._encoding.chat) and chat.reply_start.endswith(" "):
            prompts = [prompt + " " for prompt in prompts]
        if not all(sides):
            raise _Dropped(EMPTY)

        clean, corrupt = own = [self._ids(prompt) for prompt in prompts]
        if not (clean and corrupt):
            raise _Dropped(EMPTY)
        if self._encoding.bos in (clean[0], corrupt[0]):
            clean, corrupt = (ids[ids[0] == self._encoding.bos :] for ids in own)
            changes += [BOS_ONCE] * (self._encoding.chat is None)
        if clean == corrupt:
            raise _Dropped(IDENTICAL)
        if len(clean) != len(corrupt):
            raise _Dropped(UNEQUAL)
        fit = self._encoding.sequence  # which refuses what is beyond the model's context
        inputs = fit(clean), fit(corrupt)

        def continuation(answer: str) -> Tokens:
            joined = self._ids(prompts[0] + answer)
            if joined[: len(own[0])] == own[0] and len(joined) > len(own[0]):
                return joined[len(own[0]) :]
            changes.append(RETOKENIZED)
            return self._encoding.continuation(answer)

        right, wrong = (tuple(dict.fromkeys(map(continuation, side))) for side in sides)
        if not all(right + wrong):
            raise _Dropped(EMPTY)
        if set(right) & set(wrong):
            raise _Dropped(OVERLAP)
        fit(clean + max(right + wrong, key=len)[:-1])
        in_prompt, unplaced = _place_spans(text, asked)
        placed = {name: frames[0].moved(*where) for name, where in in_prompt.items()}
        choice, quoted = Choice(right, wrong), self._encoding.quoted(*sides)
        row = Row(
            text.row, *inputs, choice, text.condition, prompts[0], placed, text.values, quoted
        )
        if (passes := len(row.scored.longest_stems)) > MAX_PASSES:
            raise InputError(
                f"its answers begin in {passes:,} ways, each of which takes a forward pass; "
                f"the limit is {MAX_PASSES}"
            )
        changes += [STARTED] * bool(row.choice.common_start)
        before = "\n" if self._encoding.answers_start_a_reply else prompts[0]
        doubts = _doubts(text, before, sides) + [NESTED] * _nested(row.choice) + unplaced
        return row, list(dict.fromkeys(changes)), doubts

    def _texts(self, answers: Sequence[str], id_column: str | None) -> list[str]:
        if self._id_encoding is None:
            if id_column:
                raise InputError(
                    f"{id_column} holds token ids, which mean nothing without their tokenizer; "
                    "name it with --answer-tokenizer"
                )
            return list(answers)
        ids = [answer.strip().removesuffix(".0") for answer in answers]
        for each in ids:
            if not (each.isdecimal() and len(each) < 10 and int(each) < self._id_encoding.size):
                raise InputError(f"{each[:20]!r} is not a token id of --answer-tokenizer")
        return [self._id_encoding.text([int(each)]) for each in ids]

    def _decoded(self, row: Row) -> dict[str, Any]:
        right, wrong = ([self._encoding.decode(a) for a in side[:_SHOWN]] for side in row.scored)
        decoded = {"row": row.number, "answers": right, "wrong_answers": wrong}
        # Where a token holds only part of a character, the tokens do not spell the answer.
        texts = [[self._encoding.text(a) for a in side[:_SHOWN]] for side in row.scored]
        spelled = [["".join(tokens) for tokens in side] for side in (right, wrong)]
        return decoded if texts == spelled else decoded | {"texts": texts}


def _doubts(text: TextPair, prompt: str, sides: spacing.Sides) -> list[str]:
    answers = [answer for side in sides for answer in side]
    found = {
        NO_BREAK: "\xa0" in "".join([text.clean, text.corrupt, *answers]),
        UNSPACED: any(spacing.may_lack_a_space(prompt, answer) for answer in answers),
        BRACKETED: any(re.fullmatch(r"\s*\[.+\]\s*", answer) for answer in answers),
    }
    return [doubt for doubt, applies in found.items() if applies]


def _nested(choice: Choice) -> bool:
    right, wrong = ({a[:end] for a in side for end in range(1, len(a))} for side in choice)
    return not (right.isdisjoint(choice.rivals) and wrong.isdisjoint(choice.answers))


def _place_spans(text: TextPair, prompt: str) -> tuple[dict[str, spans.Range], list[str]]:
    """The spans that lie at one place in the prompt, and a note for each of the others."""
    placed, notes = dict(text.ranges), []
    for name, part in text.spans.items():
        found = spans.occurrences(part, prompt)
        if len(found) == 1:
            placed[name] = found[0]
        elif found:
            notes.append(
                f"the span {name!r} is in the clean prompt more than once, so left unnamed; "
                "pick one by its neighbours, as in 'left, [Ben]'"
            )
        else:
            notes.append(f"the span {name!r} is not in the clean prompt, so left unnamed")
    return placed, notes


def _digest(*values: Any) -> bytes:
    return blake2b(repr(values).encode(), digest_size=16).digest()
