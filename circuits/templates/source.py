"""A template file as a source of prompt pairs: checked on opening, and posed to a tokenizer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from math import prod
from random import Random
from typing import Any, cast

from circuits.pairs.audit import Auditor
from circuits.pairs.decoding import Decoding
from circuits.pairs.source import BLANK, PairSource, TextPair
from circuits.pairs.spans import token_positions
from circuits.pairs.task import PairTask
from circuits.support.errors import InputError, unknown_name
from circuits.tasks.encoding import Tokenized
from circuits.tasks.registry import TASKS
from circuits.templates.alignment import Aligned, aligned, place_ranges, token_layout
from circuits.templates.drawing import Drawer, Drawn, Stock, fillings, has_repeats, whole_stock
from circuits.templates.file import TEMPLATE, TemplateFile
from circuits.templates.holding import divisions
from circuits.templates.patterns import MEMBER, Filling, Hole, Pattern

UNSAID = "an answer none of whose slots is in the prompt"
LEAST_PROMPTS, MOST_UNSEEN = 8, 128
_LEAST_SEEN = 64
"""Nothing is held back if that would leave a search fewer prompts than this."""


@dataclass(frozen=True)
class TemplateTask(PairTask):
    file: TemplateFile = field(kw_only=True, repr=False)
    stock: Stock = field(kw_only=True, repr=False)
    """What its prompts were drawn from."""
    literal: bool = field(kw_only=True, repr=False)

    def prompt_of(
        self, template: Pattern, filling: Filling
    ) -> tuple[tuple[int, ...], dict[str, tuple[int, ...]]]:
        """The tokens and spans of any filling, whether or not it has an answer and a twin."""
        written, encoding = self.file.slots.write(template, filling), cast(Tokenized, self.encoding)
        framed = encoding.framed(written.text)
        text = framed.text if self.literal else framed.text.rstrip(" ")
        ids = encoding.ids(text)
        tokens = encoding.sequence(ids[ids[:1] == (encoding.bos,) :])
        ranges = {name: framed.moved(*at) for name, at in place_ranges(self.file, written).items()}
        return tokens, token_positions(encoding.tokenizer, text, ranges, len(tokens))

    @property
    def name(self) -> str:  # type: ignore[override]
        """Never that of a built-in task, whose wording a report would then use."""
        stem = self.source.rpartition(".")[0]
        return self.source if stem in TASKS else stem


class TemplateSource:
    """Refuses on creation every mistake that shows without a tokenizer.

    `examples` is how many prompts the user asked for, `encoding` is the file's, and `group_by`
    names the variable that holds each pair's condition.
    """

    def __init__(
        self,
        task: str,
        examples: int | None = None,
        *,
        encoding: str | None = None,
        group_by: str | None = None,
    ) -> None:
        self.name, self.file = task, TemplateFile.read(task, encoding)
        self._examples, self._group_by = examples, group_by
        if group_by is not None and group_by not in self.file.variables:
            raise unknown_name("--group-by variable", group_by, self.file.variables)
        stock = whole_stock(self.file)
        drawer = partial(Drawer, self.file, stock, lambda prompt: 0, 0)
        for template in stock.templates:
            if next(drawer().pairs_of(template), None) is None:
                raise InputError(f"{task}: {self._why_no_pair(template, stock)}")
        sizes = (prod(len(stock.pools[s]) for s in self.file.slots_of(t)) for t in stock.templates)
        if sum(sizes) < 4 * self._needed:  # a larger file is counted as it is drawn from
            self._require_enough(len(drawer().draw(self._needed)), "")

    def pose(
        self,
        encoding: Tokenized,
        count: int,
        seed: int = 0,
        *,
        hold_back: bool = False,
        literal: bool = False,
    ) -> PairTask:
        """Up to `count` pairs. With `hold_back`, it has `unseen` pairs if there can be any."""
        file, found = self.file, aligned(self.file, encoding.tokenizer)

        def draw(stock: Stock, count: int) -> list[Drawn]:
            layout = partial(token_layout, file, encoding)
            return Drawer(file, stock, layout, seed).draw(count)

        def posed(pairs: list[Drawn], stock: Stock, held: dict[str, Any] | None) -> PairTask:
            texts = [self._text_pair(pair, row) for row, pair in enumerate(pairs, 1)]
            rows = _Rows(self.name, texts, file.decoding, self._group_by)
            audited = Auditor(encoding, literal=literal).audit(rows, len(pairs), seed)
            about = _report(found, stock, pairs) | {"held_back": held}
            audited.report.update(templates=about, numerals_read_as_text=False)
            if rows_unsaid := [row for row, x in enumerate(pairs, 1) if self._is_unsaid(x)]:
                audited.report["kept"][UNSAID] = rows_unsaid
            return TemplateTask(
                encoding, file.path.name, audited, file=file, stock=stock, literal=literal
            )

        for seen, unseen in divisions(file, found.stock) if hold_back else ():
            others = draw(unseen, min(max(count // 2, LEAST_PROMPTS), MOST_UNSEEN))
            pairs = draw(seen, count) if len(others) >= LEAST_PROMPTS else []
            # Two templates can spell one prompt, as "{a} b" and "a {b}" do.
            known = {side.text for pair in pairs for side in (pair.clean, pair.corrupt)}
            others = [x for x in others if known.isdisjoint([x.clean.text, x.corrupt.text])]
            if others and len(pairs) >= (self._examples or min(count, _LEAST_SEEN)):
                held = self._held_back(found.stock, seen)
                return replace(posed(pairs, seen, held), unseen=posed(others, unseen, held))
        pairs = draw(found.stock, count)
        self._require_enough(len(pairs), f" whose tokens line up{_left_out(found)}")
        return posed(pairs, found.stock, None)

    @property
    def _needed(self) -> int:
        return self._examples or LEAST_PROMPTS

    def _require_enough(self, count: int, which: str) -> None:
        if count < self._needed:
            remedy = f", or give --examples {count}" * (count > 0)
            raise InputError(
                f"{self.name}: too few distinct prompts: {self._needed:,} are needed, and it has "
                f"{count:,}{which}; add templates or words{remedy}"
            )

    def _why_no_pair(self, template: Pattern, stock: Stock) -> str:
        file, which = self.file, f"no filling of {template.written!r}"
        tried = list(islice(fillings(file, template, stock.pools, Random(0)), 100))
        if all(has_repeats(file, filling) for filling in tried):
            words = {slot: file.slots.word(slot, index) for slot, index in tried[0].items()}
            slots = [slot for slot, word in words.items() if [*words.values()].count(word) > 1]
            return f"the slots {' and '.join(slots)} have too few words: no two may take the same"
        sides = [
            [file.slots.answers(x, f) for x in (file.answer, file.wrong_answer)] for f in tried
        ]
        if not any(right and wrong and set(right).isdisjoint(wrong) for right, wrong in sides):
            return f"{which} has an answer and a wrong answer that differ"
        right, wrong = next((right, wrong) for right, wrong in sides if right and wrong)
        return (
            f"{which} has the opposite answer: a prompt with the answer {right[0]!r} needs "
            f"another whose answer is {wrong[0]!r}"
        )

    def _is_unsaid(self, pair: Drawn) -> bool:
        answer = self.file.slots.write(self.file.answer, {**pair.filling, MEMBER: 0})
        in_prompt = {each.hole.slot for each in pair.clean.occurrences}
        return in_prompt.isdisjoint(each.hole.slot for each in answer.occurrences)

    def _text_pair(self, pair: Drawn, row: int) -> TextPair:
        own, twins = (self._values(pair.template, x) for x in (pair.filling, pair.corrupt_filling))
        condition = self._group_by and (own.get(self._group_by, "").strip() or BLANK)
        texts = pair.clean.text, pair.corrupt.text, pair.answers, pair.wrong_answers
        ranges = place_ranges(self.file, pair.clean)
        return TextPair(row, *texts, None, condition, {}, ranges, (own, twins))

    def _values(self, template: Pattern, filling: Filling) -> dict[str, str]:
        """The template, and every field of the slots that its prompt or its answers use."""
        file, slots = self.file, self.file.slots
        patterns = template, file.answer, file.wrong_answer
        written = (slots.write(each, {**filling, MEMBER: 0}) for each in patterns)
        used = {each.hole.slot for text in written for each in text.occurrences}
        return {TEMPLATE: template.written} | {
            Hole(slot, name).variable: pattern.written
            for slot in slots.values
            if slot in used
            for name, pattern in slots.values[slot][filling[slot]].items()
        }

    def _held_back(self, whole: Stock, seen: Stock) -> dict[str, Any]:
        words = {
            slot: [self.file.slots.word(slot, i) for i in sorted({*pool} - {*seen.pools[slot]})]
            for slot, pool in whole.pools.items()
        }
        return {
            "templates": [each.written for each in whole.templates if each not in seen.templates],
            "words": {slot: held for slot, held in words.items() if held},
        }


class _Rows(PairSource):
    """Drawn pairs, as the audit reads them."""

    def __init__(
        self, name: str, pairs: Sequence[TextPair], decoding: Decoding, group_by: str | None
    ) -> None:
        self.name, self.group_by, self.decoding = name, group_by, decoding
        self._pairs, self.rows = pairs, len(pairs)

    def __iter__(self) -> Iterator[TextPair]:
        return iter(self._pairs)


def _report(found: Aligned, stock: Stock, pairs: Sequence[Drawn]) -> dict[str, Any]:
    used = [pair.template.written for pair in pairs]
    return {
        "prompts": {each.written: used.count(each.written) for each in stock.templates},
        "left_out": found.left_out,
        "several_lengths": found.several_lengths,
    }


def _left_out(found: Aligned) -> str:
    words = [w for reasons in found.left_out.values() for each in reasons.values() for w in each]
    distinct = list(map(repr, dict.fromkeys(words)))
    return f" (left out: {', '.join(distinct[:5])}{', ...' * (len(distinct) > 5)})" * bool(words)
