"""Multi-digit addition in the counting paper's 5-shot prompt (its Appendix E.1).

A problem is a list of columns, units first. Each column holds the two operands' digits.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import ClassVar

from numpy.random import Generator

from circuits.errors import Unavailable, require_range
from circuits.tasks.base import Task
from circuits.tasks.encoding import require_own_tokens
from circuits.tasks.examples import Counterfactuals, EditFamily, Example, Pair, Target
from circuits.tasks.setting import setting

Column = tuple[int, int]
Problem = list[Column]

SHOTS = ((83, 29), (56, 18), (10, 25), (99, 11), (42, 53))
UNITS, TENS = 0, 1


@dataclass(frozen=True)
class Addition(Task):
    digits: int = setting(3, "digits of both operands and of the sum")
    delimited: bool = setting(True, "put spaces between digits", probes_only=True)

    name: ClassVar[str] = "addition"
    trained_on: ClassVar[tuple[str, ...]] = ("digits", "delimited")
    symbols: ClassVar[tuple[str, ...]] = (*"0123456789", "+", "=")
    variables: ClassVar[tuple[str, ...]] = ("carry_in", "sum_ge_9")
    stratum_meaning: ClassVar[str] = "number of carries"

    def __post_init__(self) -> None:
        require_range("--digits", self.digits, 2, 10_000)

    @property
    def choices(self) -> int:
        return 10

    @property
    def diagonal_offset(self) -> int:
        return self.digits + 1

    def chance(self, example: Example) -> float:
        return 0.1**self.digits  # however many tokens hold the digits

    def example(self, problem: Problem, only_tens: bool = False) -> Example:
        """The prompt and its sum, scored on each token of the sum or on the one with the tens."""
        d, space = self.digits, " " if self.delimited else ""
        carries = _carries(problem)
        total = [(a + b + carry) % 10 for (a, b), carry in zip(problem, carries, strict=False)]
        first, second = zip(*reversed(problem), strict=True)
        line = [*first, "+", *second, "=", *reversed(total)]
        pieces = [str(line[0]), *(f"{space}{symbol}" for symbol in line[1:])]
        if self.encoding.natural_language:
            pieces.insert(0, "".join(space.join(f"{a}+{b}={a + b}") + "\n" for a, b in SHOTS))
        tokens, where = encoded = self.encoding.encode(pieces)
        if self.delimited:
            require_own_tokens(encoded, self.name)

        def position(number: int, column: int) -> int:
            """Of a digit of the first operand (0), the second (1) or the sum (2)."""
            return where[-1 - column - (2 - number) * (d + 1)]

        # Without delimiters, one token may hold several columns.
        held: dict[int, list[int]] = {}
        for column in reversed(range(d)):
            held.setdefault(position(2, column), []).append(column)
        targets = []
        for at, columns in held.items():
            column = TENS if TENS in columns else columns[0]
            if only_tens and column != TENS:
                continue
            # The rival is the digit that the wrong carry into this column would give.
            wrong = (total[column] + 1 - 2 * carries[column]) % 10
            others = [digit for digit in range(10) if digit not in (wrong, total[column])]
            candidates = [f"{space}{digit}" for digit in (wrong, *others)]
            rival = self._rival(pieces, where, len(pieces) - 1 - column, candidates)
            sources = sorted({position(number, c) for number in (0, 1) for c in columns})
            variables = {"carry_in": carries[TENS], "sum_ge_9": sum(problem[TENS]) >= 9}
            targets.append(
                Target(
                    at - 1, tokens[at], rival, tuple(sources), variables if column == TENS else {}
                )
            )
        digits = tuple(position(number, c) for number in (0, 1) for c in reversed(range(d)))
        example = Example(tokens, tuple(targets), sum(carries), digits)
        return example.scored_on(targets[0]) if only_tens else example

    def sample(self, count: int, rng: Generator) -> list[Example]:
        """The number of carries is uniform from one up to one per column below the top."""
        examples = []
        for _ in range(count):
            carries_out = rng.permutation(self.digits - 1) < rng.integers(1, self.digits)
            examples.append(self.example(_fill([], carries_out.tolist(), rng)))
        return examples

    def pairs(self, count: int, rng: Generator) -> dict[str, list[Pair]]:
        def draw() -> tuple[Example, Example] | None:
            units = _pick(_columns(lambda a, b: a + b >= 10), rng)
            problem = self._around(units, rng)
            corrupt = _pick(_neighbours(units, same_carry=False), rng)
            pair = self._at_tens(problem), self._at_tens([corrupt, *problem[TENS:]])
            first, second = self.encoding.decode([example.targets[0].answer for example in pair])
            return pair if len(first) == len(second) else None  # the same columns on both sides

        return {"carry": self._draw_pairs(count, draw)}

    def table_examples(self, count: int, rng: Generator) -> list[Example]:
        if self.digits == 2:
            raise Unavailable(
                "in a two-digit sum, no carry can enter a tens column that adds up to 9 or more"
            )
        cells = [
            (_columns(units), _columns(tens))
            for units in (lambda a, b: a + b < 10, lambda a, b: a + b >= 10)
            for tens in (lambda a, b: a + b < 9, lambda a, b: a + b >= 9)
        ]
        problems: dict[tuple[Column, ...], None] = {}
        while len(problems) < count:
            low = [_pick(columns, rng) for columns in cells[len(problems) % len(cells)]]
            problems[tuple(self._complete(low, rng))] = None
        return [self._at_tens(list(problem)) for problem in problems]

    def program(self, variables: Mapping[str, bool]) -> bool:
        if not self.delimited:
            raise Unavailable("without delimiters, the scored token holds several columns")
        return variables["carry_in"]

    def counterfactuals(self, count: int, rng: Generator) -> Counterfactuals:
        editable = _columns(lambda a, b: all(_neighbours((a, b), same) for same in (True, False)))
        problems = [self._around(_pick(editable, rng), rng) for _ in range(count)]
        bases = [self._at_tens(problem) for problem in problems]

        def family(text: str, edit: Callable[[Problem], Problem]) -> EditFamily:
            return EditFamily(text, bases, [self._at_tens(edit(p)) for p in problems])

        def new_units(same_carry: bool) -> Callable[[Problem], Problem]:
            return lambda p: [_pick(_neighbours(p[UNITS], same_carry), rng), *p[TENS:]]

        def new_prefix(problem: Problem) -> Problem:
            while (edited := self._complete(problem[: TENS + 1], rng)) == problem:
                pass
            return edited

        def one_digit(problem: Problem) -> Problem:
            while True:
                edited, column = list(problem), int(rng.integers(TENS + 1, self.digits))
                edited[column] = _pick(_neighbours(problem[column]), rng)
                if min(edited[-1]) > 0 and not _carries(edited)[-1]:
                    return edited

        no_prefix = "no column lies above the tens"
        has_prefix = self.digits > 2
        families: dict[str, EditFamily | str] = {
            "randomize_prefix": family("redraw the columns above the tens", new_prefix)
            if has_prefix
            else no_prefix,
            "last_digit_same": family("change a units digit, keep the carry", new_units(True)),
            "last_digit_opposite": family("change a units digit, flip the carry", new_units(False)),
            "one_prefix_digit": family("change one digit above the tens", one_digit)
            if has_prefix
            else no_prefix,
        }
        sweep = [
            [self._at_tens([(problem[UNITS][0], last), *problem[TENS:]]) for last in range(10)]
            for problem in problems
        ]
        return Counterfactuals(families, sweep)

    def _rival(self, pieces: list[str], where: Sequence[int], at: int, digits: list[str]) -> int:
        """The token for the first of `digits` that leaves the sum split into tokens as it was."""
        if not self.delimited:
            for digit in digits:
                other = self.encoding.encode([*pieces[:at], digit, *pieces[at + 1 :]])
                if other.where == where:
                    return other.tokens[where[at]]
        return self.encoding.token_for(pieces, at, digits[0])

    def _at_tens(self, problem: Problem) -> Example:
        return self.example(problem, only_tens=True)

    def _around(self, units: Column, rng: Generator) -> Problem:
        """A problem whose digits above the tens do not depend on the carry out of `units`."""
        if self.digits == 2:
            return [units, _pick(_columns(lambda a, b: a * b > 0 and a + b < 9), rng)]
        return self._complete([units, _pick(_columns(lambda a, b: a + b != 9), rng)], rng)

    def _complete(self, low: Problem, rng: Generator) -> Problem:
        return _fill(low, (rng.random(self.digits - len(low) - 1) < 0.5).tolist(), rng)


def _carries(problem: Problem) -> list[bool]:
    """The carry into each column, and last the one out of the top."""
    carries = [False]
    for a, b in problem:
        carries.append(a + b + carries[-1] >= 10)
    return carries


def _fill(low: Problem, carries_out: list[bool], rng: Generator) -> Problem:
    """Add a column for each of `carries_out`, then a top one with no zero and no overflow."""
    problem, carry = list(low), _carries(low)[-1]
    for carry_out in carries_out:
        problem.append(_pick(_passing(carry, carry_out), rng))
        carry = carry_out
    return [*problem, _pick([c for c in _passing(carry, False) if min(c) > 0], rng)]


def _columns(keep: Callable[[int, int], bool]) -> list[Column]:
    return [(a, b) for a, b in product(range(10), repeat=2) if keep(a, b)]


@cache
def _passing(carry_in: bool, carry_out: bool) -> list[Column]:
    return _columns(lambda a, b: (a + b + carry_in >= 10) == carry_out)


def _neighbours(column: Column, same_carry: bool | None = None) -> list[Column]:
    """The columns that differ in one digit and, if asked, keep or flip a units column's carry."""
    near = _columns(lambda a, b: (a != column[0]) + (b != column[1]) == 1)
    return [c for c in near if same_carry in (None, (sum(c) >= 10) == (sum(column) >= 10))]


def _pick(columns: list[Column], rng: Generator) -> Column:
    return columns[rng.integers(len(columns))]
