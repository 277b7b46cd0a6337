"""The columns of a sum, and how to draw them. A problem lists its columns with the units first."""

from collections.abc import Callable
from functools import cache
from itertools import product

from numpy.random import Generator

Column = tuple[int, int]
"""The two operands' digits."""
Problem = list[Column]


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
