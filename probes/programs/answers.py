"""A program's last step, which goes from its variables to the answer: tests, then small tables.

A *program* is such a step, since all the others are among its inputs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from probes.programs.prompts import Prompts, Values
from probes.programs.steps import AnyStep, Earlier, Step, looked_up, with_inputs

if TYPE_CHECKING:
    from probes.programs.source import Writer

ENTRY_BITS = 5
"""What each line or entry costs, in the units of `Step.bits`."""


@dataclass(frozen=True)
class Constant(Step):
    answer: int
    tag: Literal["constant"] = "constant"
    role = "wording"
    bits = ENTRY_BITS

    def compute(self, prompts: Prompts) -> Values:
        return np.full(len(prompts), self.answer)

    def code(self, write: Writer) -> str:
        return write.symbol(self.answer)


@dataclass(frozen=True)
class Copied(Step):
    """A token as it is, or a number spelt out, perhaps as a remainder."""

    of: AnyStep
    modulus: int | None = None
    tag: Literal["copied"] = "copied"
    role = "wording"

    @property
    def inputs(self) -> tuple[Step, ...]:
        return (self.of,)

    @property
    def bits(self) -> float:
        return ENTRY_BITS + 1 + 3 * bool(self.modulus)

    def compute(self, prompts: Prompts) -> Values:
        found = prompts.of(self.of)
        if self.of.gives == "token":
            return found
        return prompts.alphabet.spelt(found % self.modulus if self.modulus else found)

    def code(self, write: Writer) -> str:
        if self.modulus:
            return f"str({write.operand(self.of)} % {self.modulus})"
        return write(self.of) if self.of.gives == "token" else f"str({write(self.of)})"


@dataclass(frozen=True)
class Table(Step):
    of: AnyStep
    entries: tuple[tuple[int, int], ...]
    otherwise: int
    tag: Literal["table"] = "table"
    role = "wording"

    @property
    def inputs(self) -> tuple[Step, ...]:
        return (self.of,)

    @property
    def bits(self) -> float:
        return ENTRY_BITS * (len(self.entries) + 1)

    def compute(self, prompts: Prompts) -> Values:
        return looked_up(self.entries, prompts.of(self.of), self.otherwise)

    def code(self, write: Writer) -> str:
        keys, answers = zip(*self.entries, strict=True)
        otherwise = write.symbol(self.otherwise)
        if self.of.gives == "flag" and keys == (0,):
            return f"{otherwise} if {write(self.of)} else {write.symbol(answers[0])}"
        if len(set(answers)) == 1:
            test = Test(self.of, keys).code(write)
            return f"{write.symbol(answers[0])} if {test} else {otherwise}"
        entries = (f"{write.literal(self.of, k)}: {write.symbol(x)}" for k, x in self.entries)
        return f"{write.braces(entries)}.get({write(self.of)}, {otherwise})"


@dataclass(frozen=True)
class Test(Step):
    """Whether a step has one of some values or, with none given, is at most `limit`."""

    of: AnyStep
    values: tuple[int, ...] = ()
    limit: int = 0
    tag: Literal["test"] = "test"
    role = "wording"
    gives = "flag"

    @property
    def inputs(self) -> tuple[Step, ...]:
        return (self.of,)

    @property
    def bits(self) -> float:
        return ENTRY_BITS + 2 * max(len(self.values) - 1, 0)

    def compute(self, prompts: Prompts) -> np.ndarray:
        if self.values:
            return np.isin(prompts.of(self.of), self.values)
        return prompts.number(self.of) <= self.limit

    def code(self, write: Writer) -> str:
        if not self.values:
            return f"{write.number(self.of)} <= {self.limit}"
        if self.of.gives == "flag":
            return write(self.of) if self.values == (1,) else f"not {write.operand(self.of)}"
        return write.one_of(write(self.of), [write.literal(self.of, x) for x in self.values])


@dataclass(frozen=True)
class Branch(Step):
    test: Test
    yes: Program
    no: Program
    tag: Literal["branch"] = "branch"
    role = "wording"
    bits = 0

    @property
    def inputs(self) -> tuple[Step, ...]:
        return self.test, self.yes, self.no

    def compute(self, prompts: Prompts) -> Values:
        return np.where(*map(prompts.of, self.inputs))

    def code(self, write: Writer) -> str:
        """Unlike the other steps' code, this is statements, which assign to `answer`."""
        yes, no = (assigning(side, write) for side in (self.yes, self.no))
        rest = f"el{no}" if isinstance(self.no, Branch) else f"else:\n{_indented(no)}"
        return f"if {self.test.code(write)}:\n{_indented(yes)}\n{rest}"


Program: TypeAlias = Constant | Copied | Table | Branch


def assigning(program: Program, write: Writer) -> str:
    return "answer = " * (not isinstance(program, Branch)) + program.code(write)


def variables(program: Program) -> list[Step]:
    """The steps that may have a line and a part of their own, in order, without the answer."""
    return [x for x in with_inputs([program]) if x.role != "wording" and x != Earlier(0)]


def direct_inputs(step: Step) -> list[AnyStep]:
    """What the tests and tables look at."""
    found: list[AnyStep] = []
    for each in step.inputs:
        found += [each] if isinstance(each, AnyStep) else direct_inputs(each)
    return [*dict.fromkeys(found)]


def entries(program: Program) -> int:
    """How many cases it tells apart."""
    if isinstance(program, Branch):
        return entries(program.yes) + entries(program.no)
    return len(program.entries) + 1 if isinstance(program, Table) else 1


def length(program: Program) -> float:
    """In bits, with all of its steps."""
    return sum(x.bits for x in with_inputs([program])) + ENTRY_BITS * entries(program)


def _indented(code: str) -> str:
    return "    " + code.replace("\n", "\n    ")
