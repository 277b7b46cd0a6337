"""Multi-digit addition after five solved sums, which are the counting paper's (its Appendix E.1).

A problem is a list of columns, units first. Each column holds the two operands' digits. Pairs,
truth tables and edits are all scored on one column's digit of the sum, by default the tens.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

from numpy.random import Generator

from circuits.support.errors import InputError, Unavailable, require_range, unknown_name
from circuits.tasks.base import Task
from circuits.tasks.encoding import require_own_tokens
from circuits.tasks.examples import Counterfactuals, EditFamily, Example, Pair, Target
from circuits.tasks.setting import setting
from circuits.tasks.sum_columns import (
    Problem,
    Problems,
    carries_into,
    columns_where,
    fill,
    neighbours,
    pick,
    with_column,
)
from circuits.tasks.sum_formats import FORMATS, SumFormat

SHOTS = ((83, 29), (56, 18), (10, 25), (99, 11), (42, 53))
UNITS, TENS = 0, 1
FAMILIES = ("carry", "digit", "chain")
_COLUMN_NAMES = ("units", "tens", "hundreds", "thousands")


@dataclass(frozen=True)
class Addition(Task):
    digits: int = setting(3, "digits of both operands and of the sum")
    prompt_format: str = setting(
        "paper",
        "paper (1 2 + 3 4 = 4 6), compact (12+34=46), natural (12 + 34 = 46), or a template such "
        "as '{a} plus {b} is {sum}', for a pretrained model",
        probes_only=True,
    )
    column: int | None = setting(
        None,
        "the digit of the sum that pairs, truth tables and edits are scored on, counted from 0 "
        "for the units. Unset: 1",
        probes_only=True,
    )
    flip: str | None = setting(
        None,
        "what a pair's corrupt prompt changes: carry (into that column), digit (one of its two), "
        "chain (a carry that comes through a column that adds up to 9), or several, as "
        "carry,digit. Unset: carry, or digit for the units",
        probes_only=True,
    )

    name: ClassVar[str] = "addition"
    trained_on: ClassVar[tuple[str, ...]] = ("digits",)
    symbols: ClassVar[tuple[str, ...]] = (*"0123456789", "+", "=")
    variables: ClassVar[tuple[str, ...]] = ("carry_in", "sum_ge_9")
    stratum_meaning: ClassVar[str] = "number of carries"
    known_solver: ClassVar[str] = (
        "--model HuggingFaceTB/SmolLM2-360M --prompt-format compact --digits 3"
    )

    def __post_init__(self) -> None:
        require_range("--digits", self.digits, 2, 10_000)
        require_range("--column", self._scored, 0, self.digits - 1)
        if self._format != FORMATS["paper"] and not self.encoding.natural_language:
            raise InputError("--prompt-format applies only to a model with a tokenizer")
        for family in (each for each in self._families if each not in FAMILIES):
            raise unknown_name("kind of pair", family, FAMILIES)
        if self._scored == UNITS and "carry" in self._families:
            raise InputError("no carry enters the units, so --column 0 takes only --flip digit")
        if self._scored <= TENS and "chain" in self._families:
            flags = "--column 2" if self.digits > 2 else "--digits 3 --column 2"
            raise InputError(f"--flip chain needs two columns below the scored one; use {flags}")

    def settings(self) -> dict[str, Any]:
        unused = {} if self.encoding.natural_language else {"prompt_format": None}
        return {k: x for k, x in (super().settings() | unused).items() if x is not None}

    def formats(self) -> dict[str, Task]:
        if not self.encoding.natural_language:
            return {}
        return {
            f"--prompt-format {name}": self
            if name == self.prompt_format
            else replace(self, prompt_format=name)
            for name in dict.fromkeys([self.prompt_format, *FORMATS])
        }

    @property
    def choices(self) -> int:
        return 10

    def chance(self, example: Example) -> float:
        return 0.1**self.digits  # however many tokens hold the digits

    def example(self, problem: Problem, one_column: bool = False) -> Example:
        """The prompt and its sum, scored on each token of the sum or on the scored column's."""
        d, scored, carries = self.digits, self._scored, carries_into(problem)
        total = [(a + b + carry) % 10 for (a, b), carry in zip(problem, carries, strict=False)]
        pieces, numbers = self._format.line([*zip(*reversed(problem), strict=True), total[::-1]])
        shots = [self._shots] if self.encoding.natural_language else []
        pieces = [*shots, *pieces]
        tokens, where = encoded = self.encoding.encode(pieces, answered=d)
        if self._format.between_digits:
            require_own_tokens(encoded, self.name)

        def position(number: int, column: int) -> int:
            """Of a digit of the first operand (0), the second (1) or the sum (2)."""
            return where[len(shots) + numbers[number][-1 - column]]

        # Without delimiters, one token may hold several columns.
        held: dict[int, list[int]] = {}
        for column in reversed(range(d)):
            held.setdefault(position(2, column), []).append(column)
        targets = []
        for at, columns in held.items():
            column = scored if scored in columns else columns[0]
            if one_column and column != scored:
                continue
            # The rival is the digit that the wrong carry into this column would give.
            wrong = (total[column] + 1 - 2 * carries[column]) % 10
            others = [digit for digit in range(10) if digit not in (wrong, total[column])]
            piece = len(pieces) - 1 - column
            candidates = [f"{pieces[piece][:-1]}{digit}" for digit in (wrong, *others)]
            rival = self._rival(pieces, where, piece, candidates)
            sources = tuple(sorted({position(number, c) for number in (0, 1) for c in columns}))
            variables = {"carry_in": carries[scored], "sum_ge_9": sum(problem[scored]) >= 9}
            targets.append(
                Target(at - 1, tokens[at], rival, sources, variables if column == scored else {})
            )
        digits = tuple(position(number, c) for number in (0, 1) for c in reversed(range(d)))
        values = {
            f"{operand} {_name(column)}": str(digit)
            for column in range(max(scored - 1, 0), scored + 1)
            for operand, digit in zip(("first", "second"), problem[column], strict=True)
        }
        values[f"sum's {_name(scored)}"] = str(total[scored])
        example = Example(tokens, tuple(targets), sum(carries), digits, values=values)
        return example.scored_on(targets[0]) if one_column else example

    def sample(self, count: int, rng: Generator) -> list[Example]:
        """The number of carries is uniform from one up to one per column below the top."""
        examples = []
        for _ in range(count):
            carries_out = rng.permutation(self.digits - 1) < rng.integers(1, self.digits)
            examples.append(self.example(fill([], carries_out.tolist(), rng)))
        return examples

    def pairs(self, count: int, rng: Generator) -> dict[str, list[Pair]]:
        def draw(problems: Callable[[], Sequence[Problem]]) -> tuple[Example, Example] | None:
            clean, corrupt = map(self._at_column, problems())
            return (clean, corrupt) if self._score_the_same_columns(clean, corrupt) else None

        # With a stream each, a family's pairs do not depend on which others were asked for.
        streams = rng.spawn(2)
        draws = {
            "carry": partial(self._problems.flipping_the_carry, rng),
            "digit": partial(self._problems.flipping_a_digit, streams[0]),
            "chain": partial(self._problems.flipping_a_chain, streams[1]),
        }
        return {
            name: self._draw_pairs(count, partial(draw, draws[name])) for name in self._families
        }

    def table_examples(self, count: int, rng: Generator) -> list[Example]:
        return [self._at_column(problem) for problem in self._problems.over_cells(count, rng)]

    def program(self, variables: Mapping[str, bool]) -> bool:
        self._require_a_carry()
        if not self._one_token_per_digit:
            raise Unavailable("without delimiters, the scored token holds several columns")
        return variables["carry_in"]

    def counterfactuals(self, count: int, rng: Generator) -> Counterfactuals:
        """The last digit is the second operand's, in the column that the carry comes from."""
        self._require_a_carry()
        scored, below = self._scored, self._scored - 1
        editable = columns_where(lambda a, b: all(neighbours((a, b), x) for x in (True, False)))
        problems = [self._problems.around(pick(editable, rng), rng) for _ in range(count)]
        bases = [self._at_column(problem) for problem in problems]

        def family(text: str, edit: Callable[[Problem], Problem]) -> EditFamily:
            return EditFamily(text, bases, [self._at_column(edit(p)) for p in problems])

        def new_below(same_carry: bool) -> Callable[[Problem], Problem]:
            return lambda p: with_column(p, below, pick(neighbours(p[below], same_carry), rng))

        def new_prefix(problem: Problem) -> Problem:
            while (edited := self._problems.complete(problem[: scored + 1], rng)) == problem:
                pass
            return edited

        def one_digit(problem: Problem) -> Problem:
            while True:
                column = int(rng.integers(scored + 1, self.digits))
                edited = with_column(problem, column, pick(neighbours(problem[column]), rng))
                if min(edited[-1]) > 0 and not carries_into(edited)[-1]:
                    return edited

        def of_prefix(text: str, edit: Callable[[Problem], Problem]) -> EditFamily | str:
            return (
                f"no column lies {above}"
                if self._problems.at_top
                else family(f"{text} {above}", edit)
            )

        above, change = f"above the {_name(scored)}", f"change a {_name(below)} digit"
        families = {
            "randomize_prefix": of_prefix("redraw the columns", new_prefix),
            "last_digit_same": family(f"{change}, keep the carry", new_below(True)),
            "last_digit_opposite": family(f"{change}, flip the carry", new_below(False)),
            "one_prefix_digit": of_prefix("change one digit", one_digit),
        }
        sweep = [
            [self._at_column(with_column(p, below, (p[below][0], last))) for last in range(10)]
            for p in problems
        ]
        return Counterfactuals(families, sweep)

    @cached_property
    def _format(self) -> SumFormat:
        return FORMATS.get(self.prompt_format) or SumFormat.parse(self.prompt_format)

    @cached_property
    def _shots(self) -> str:
        return "".join(self._format.solved(a, b) for a, b in SHOTS)

    @cached_property
    def _one_token_per_digit(self) -> bool:
        return len(self.example([(1, 1)] * self.digits).targets) == self.digits

    @property
    def _scored(self) -> int:
        return TENS if self.column is None else self.column

    @property
    def _problems(self) -> Problems:
        return Problems(self.digits, self._scored)

    @property
    def _families(self) -> list[str]:
        if self.flip is None:
            return ["digit" if self._scored == UNITS else "carry"]
        return list(dict.fromkeys(name.strip() for name in self.flip.split(",")))

    def _require_a_carry(self) -> None:
        if self._scored == UNITS:
            raise Unavailable("no carry enters the units column")

    def _rival(self, pieces: list[str], where: Sequence[int], at: int, digits: list[str]) -> int:
        """The token for the first of `digits` that leaves the sum split into tokens as it was."""
        if not self._format.between_digits:
            for digit in digits:
                other = self.encoding.encode([*pieces[:at], digit, *pieces[at + 1 :]], self.digits)
                if other.where == where:
                    return other.tokens[where[at]]
        return self.encoding.token_for(pieces, at, digits[0], self.digits)

    def _score_the_same_columns(self, clean: Example, corrupt: Example) -> bool:
        """A tokenizer that merges digits may cut the two sums in different places."""
        first, second = self.encoding.decode([e.targets[0].answer for e in (clean, corrupt)])
        written = {e.tokens[e.digits[-1] + 1 : e.targets[0].query + 1] for e in (clean, corrupt)}
        return len(first) == len(second) and len(written) == 1

    def _at_column(self, problem: Problem) -> Example:
        return self.example(problem, one_column=True)


def _name(column: int) -> str:
    return _COLUMN_NAMES[column] if column < len(_COLUMN_NAMES) else f"10^{column}"
