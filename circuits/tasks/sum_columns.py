"""The columns of a sum, and how to draw them. A problem lists its columns with the units first."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

from numpy.random import Generator

Column = tuple[int, int]
"""The two operands' digits."""
Problem = list[Column]


@dataclass(frozen=True)
class Problems:
    """Draws the problems that test one digit of the sum. A pair is clean, and then corrupt."""

    digits: int
    scored: int
    """That digit's column."""

    def flipping_the_carry(self, rng: Generator) -> tuple[Problem, Problem]:
        """A carry enters the scored column, until one digit of the column below is changed."""
        below = pick(columns_where(lambda a, b: a + b >= 10), rng)
        problem = self.around(below, rng)
        corrupt = pick(neighbours(below, same_carry=False), rng)
        return problem, with_column(problem, self.scored - 1, corrupt)

    def flipping_a_digit(self, rng: Generator) -> tuple[Problem, Problem]:
        """One digit of the scored column changes, and no carry does."""
        while True:
            problem = self.complete([], rng)
            corrupt = with_column(problem, self.scored, pick(neighbours(problem[self.scored]), rng))
            if carries_into(corrupt) == carries_into(problem) and min(corrupt[-1]) > 0:
                return problem, corrupt

    def flipping_a_chain(self, rng: Generator) -> tuple[Problem, Problem]:
        """The carry comes from two columns below, through one that adds up to exactly 9."""
        source = pick(columns_where(lambda a, b: a + b >= 10), rng)
        low = [*self.lowest(rng)[1:], source, pick(columns_where(lambda a, b: a + b == 9), rng)]
        problem, corrupt = self._above(low, rng), pick(neighbours(source, same_carry=False), rng)
        return problem, with_column(problem, self.scored - 2, corrupt)

    def over_cells(self, count: int, rng: Generator) -> list[Problem]:
        """Distinct problems, evenly with and without a carry in, and a column sum of 9 or more.

        A cell that cannot occur is left out. There are fewer than `count` if a cell runs out.
        """
        cells = [self._cell(*cell) for cell in product((False, True), repeat=2)]
        cells = [cell for cell in cells if cell]
        problems: dict[tuple[Column, ...], None] = {}
        for _ in range(4 * count):
            if len(problems) == count:
                break
            drawn = [pick(columns, rng) for columns in cells[len(problems) % len(cells)]]
            low = [*self.lowest(rng), *drawn]
            problems[tuple(low if self.at_top else self.complete(low, rng))] = None
        return [list(problem) for problem in problems]

    def _cell(self, carry: bool, large: bool) -> list[list[Column]]:
        """The choices for the column below, if any, and for the scored one. Empty if impossible."""
        scored = columns_where(lambda a, b: (a + b >= 9) == large)
        if self.at_top:
            scored = [column for column in scored if min(column) and sum(column) + carry < 10]
        if not self.scored:
            return [] if carry else [scored]
        return [passing(False, carry), scored] if scored else []

    @property
    def at_top(self) -> bool:
        return self.scored == self.digits - 1

    def lowest(self, rng: Generator) -> Problem:
        """The columns under the one that decides the carry. They pass no carry on."""
        return [pick(passing(False, False), rng) for _ in range(self.scored - 1)]

    def around(self, below: Column, rng: Generator) -> Problem:
        """A problem whose digits above the scored one do not depend on the carry out of `below`."""
        return self._above([*self.lowest(rng), below], rng)

    def complete(self, low: Problem, rng: Generator) -> Problem:
        return fill(low, (rng.random(self.digits - len(low) - 1) < 0.5).tolist(), rng)

    def _above(self, low: Problem, rng: Generator) -> Problem:
        if self.at_top:
            return [*low, pick(columns_where(lambda a, b: a * b > 0 and a + b < 9), rng)]
        return self.complete([*low, pick(columns_where(lambda a, b: a + b != 9), rng)], rng)


def with_column(problem: Problem, place: int, column: Column) -> Problem:
    return [*problem[:place], column, *problem[place + 1 :]]


def carries_into(problem: Problem) -> list[bool]:
    """The carry into each column, and last the one out of the top."""
    carries = [False]
    for a, b in problem:
        carries.append(a + b + carries[-1] >= 10)
    return carries


def fill(low: Problem, carries_out: list[bool], rng: Generator) -> Problem:
    """Add a column for each of `carries_out`, then a top one with no zero and no overflow."""
    problem, carry = list(low), carries_into(low)[-1]
    for carry_out in carries_out:
        problem.append(pick(passing(carry, carry_out), rng))
        carry = carry_out
    return [*problem, pick([c for c in passing(carry, False) if min(c) > 0], rng)]


def columns_where(keep: Callable[[int, int], bool]) -> list[Column]:
    return [(a, b) for a, b in product(range(10), repeat=2) if keep(a, b)]


@cache
def passing(carry_in: bool, carry_out: bool) -> list[Column]:
    return columns_where(lambda a, b: (a + b + carry_in >= 10) == carry_out)


def neighbours(column: Column, same_carry: bool | None = None) -> list[Column]:
    """The columns that differ in one digit and, if asked, keep or flip the carry that it makes."""
    near = columns_where(lambda a, b: (a != column[0]) + (b != column[1]) == 1)
    return [c for c in near if same_carry in (None, (sum(c) >= 10) == (sum(column) >= 10))]


def pick(columns: list[Column], rng: Generator) -> Column:
    return columns[rng.integers(len(columns))]
