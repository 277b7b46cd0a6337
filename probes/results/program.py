"""A decompilation's results: a program, and how far it is the model."""

from typing import Any, Literal

from probes.graph.sites import Component
from probes.records import IfAny, NotEmpty, Record
from probes.results.study import Result, TaskCode
from probes.stats.estimates import Rate

_MOSTLY = 0.5


class Share(Record):
    states: int
    disagree: int
    """On how many of them the program's answer is not the model's."""


class Disagreement(Record):
    prompt: list[str]
    model: str
    program: str | None
    """None if what it returns is no symbol."""


class Agreement(Share):
    exhaustive: bool
    upper_bound: float
    """On the share that disagree. For a sample, with 95% confidence, as a verification's."""
    by_stratum: dict[int, Share]
    examples: list[Disagreement]


class Holding(Record):
    """A rate is None if there was no such swap."""

    parts: list[Component]
    """Where the variable is set. Empty if none was found to hold it."""
    changes: Rate | None
    """Among swaps that change the program's answer: how often the model gives the new one."""
    stays: Rate | None
    """Among those that do not: how often the model gives the old one."""
    mends: Rate | None
    """Where the two disagree: how often they agree once its parts have another prompt's output.

    On that prompt the two agree, and the variable has the value that the program has here.
    """


class Variable(Holding):
    name: str
    lines: tuple[int, int]
    """Its first and last in `program.py`, from 1. Its comment is the line before."""
    inputs: list[str]
    reads_prompt: bool


class ProgramRun(Record):
    model: str
    revision: str | None
    task: str
    task_settings: dict[str, Any]
    task_source: IfAny[TaskCode] = None
    versions: dict[str, str | None]
    command: str
    flags: dict[str, Any]


class Decompiled(Result):
    kind: Literal["decompile"] = "decompile"
    run: ProgramRun
    program: str
    """The text of `program.py`."""
    variables: NotEmpty[list[Variable]]
    """In the program's order. The last is the answer."""
    parts: list[Component]
    """The circuit: the heads and MLPs that keep the model's answers without the rest."""
    stratum: str
    """What the keys of `by_stratum` stand for."""


class ProgramResult(Agreement, Decompiled):
    @property
    def resisting(self) -> Variable | None:
        """The first step that mends most disagreements when it is set, or else the last."""
        mending = (x for x in self.variables if x.mends and x.mends.mean >= _MOSTLY)
        return next(mending, self.variables[-1]) if self.disagree else None
