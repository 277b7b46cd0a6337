"""The steps that a program is made of. Each computes itself on arrays, and writes itself as Python.

A *read* is what a head can do: fetch the token at a place, or sum up those in a window. A *mark*
has a value at every token `j`, and says which of them a read takes. The rest is what an MLP can do.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias

import numpy as np

from probes.programs.prompts import NONE, Prompts, Values

if TYPE_CHECKING:
    from probes.programs.source import Writer

START, LAST = -1, -2
OPERATORS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt}
OPERATORS |= {"+": operator.add, "-": operator.sub, "*": operator.mul}

Gives = Literal["token", "number", "flag"]
Summary = Literal[
    "any", "count", "sum", "first", "last", "before_first", "before_last",
    "first_place", "last_place", "largest", "smallest", "commonest",
]  # fmt: skip


class Step(ABC):
    role: ClassVar[Literal["read", "mark", "logic", "wording"]]
    """One whose role is `wording` is a piece of another's line, and no variable."""
    tag: str
    """Tells the kinds of step apart in a journal."""

    @property
    def gives(self) -> Gives:
        return "token"

    @property
    def inputs(self) -> tuple[Step, ...]:
        return ()

    @property
    @abstractmethod
    def bits(self) -> float:
        """About how long it is to describe, without its inputs."""

    @abstractmethod
    def compute(self, prompts: Prompts) -> np.ndarray: ...

    @abstractmethod
    def code(self, write: Writer) -> str: ...

    def name(self, write: Writer) -> str:
        return self.tag


def with_inputs(steps: Iterable[Step]) -> list[Step]:
    """These and all that they are computed from, each once, and after its inputs."""
    return [*dict.fromkeys(x for step in steps for x in (*with_inputs(step.inputs), step))]


@dataclass(frozen=True)
class Place:
    anchor: int
    """`START`, `LAST`, or a token, for the first place where that stands."""
    offset: int = 0

    @property
    def bits(self) -> float:
        if self.anchor >= 0:
            return 2 + abs(self.offset)
        return min(2 * abs(self.offset), 4) + 0.1 * (self.anchor == LAST)

    def of(self, prompts: Prompts) -> Values:
        if self.anchor == LAST:
            return prompts.last + self.offset
        if self.anchor == START:
            return np.full(len(prompts), self.offset, np.int32)
        holding = np.where(prompts.tokens == self.anchor, prompts.places, prompts.last + 1)
        return holding.min(0) + self.offset

    def code(self, write: Writer) -> str:
        if self.anchor == START:
            return str(self.offset)
        base = "i" if self.anchor == LAST else f"find({write.symbol(self.anchor)})"
        return f"{base} {'+-'[self.offset < 0]} {abs(self.offset)}" if self.offset else base


@dataclass(frozen=True)
class Where(Step):
    """A place as a number."""

    place: Place
    tag: Literal["where"] = "where"
    role = "wording"
    gives = "number"
    bits = 10

    def compute(self, prompts: Prompts) -> Values:
        return self.place.of(prompts)

    def code(self, write: Writer) -> str:
        return self.place.code(write)


@dataclass(frozen=True)
class At(Step):
    """The token at a place."""

    place: Place
    tag: Literal["at"] = "at"
    role = "read"

    @property
    def bits(self) -> float:
        return 8 + self.place.bits + 3 * (self.place.anchor >= 0)

    def compute(self, prompts: Prompts) -> Values:
        return prompts.at(prompts.of(Where(self.place)))

    def code(self, write: Writer) -> str:
        return f"token({self.place.code(write)})"

    def name(self, write: Writer) -> str:
        anchor, offset = self.place.anchor, self.place.offset
        if anchor == LAST:
            return f"back_{abs(offset)}" if offset else "current"
        return f"token_{abs(offset)}" if anchor == START else "beside"


CURRENT, POSITION = At(Place(LAST)), Where(Place(LAST))


@dataclass(frozen=True)
class Pointed(Step):
    """The token at a place that another step chooses."""

    by: AnyStep
    offsets: tuple[tuple[int, int], ...]
    """For each value of that step: the place if `anchor` is `START`, and otherwise the distance."""
    anchor: int
    tag: Literal["pointed"] = "pointed"
    role = "read"

    @property
    def inputs(self) -> tuple[Step, ...]:
        return (self.by,)

    @property
    def bits(self) -> float:
        return 12 + 2 * len(self.offsets)

    def compute(self, prompts: Prompts) -> Values:
        offsets = looked_up(self.offsets, prompts.of(self.by), -1)
        return prompts.at(offsets if self.anchor == START else prompts.last - offsets)

    def code(self, write: Writer) -> str:
        table = write.braces(f"{write.literal(self.by, k)}: {x}" for k, x in self.offsets)
        return f"token({'i - ' * (self.anchor == LAST)}{table}.get({write(self.by)}, -1))"


def looked_up(table: Iterable[tuple[int, int]], keys: Values, default: int) -> Values:
    found = np.full(len(keys), default, np.int32)
    for key, value in table:
        found[keys == key] = value
    return found


@dataclass(frozen=True)
class Earlier(Step):
    """At each token, the one that is `back` before it."""

    back: int
    tag: Literal["earlier"] = "earlier"
    role = "mark"

    @property
    def bits(self) -> float:
        return 4 * self.back

    def compute(self, prompts: Prompts) -> np.ndarray:
        return prompts.earlier(self.back)

    def code(self, write: Writer) -> str:
        return _token(self.back)


def _token(back: int) -> str:
    return f"token(j - {back})" if back else "token(j)"


@dataclass(frozen=True)
class Among(Step):
    """Marks where one of some tokens stands `back` before, and perhaps another just before that."""

    tokens: tuple[int, ...]
    back: int = 0
    after: int | None = None
    tag: Literal["marked"] = "marked"
    role = "mark"
    gives = "flag"

    @property
    def bits(self) -> float:
        return 3 + min(len(self.tokens), 6) + 4 * self.back + 8 * (self.after is not None)

    def compute(self, prompts: Prompts) -> np.ndarray:
        earlier = prompts.earlier(self.back)
        found = np.logical_or.reduce([earlier == token for token in self.tokens])
        if self.after is not None:
            found &= prompts.earlier(self.back + 1) == self.after
        return found

    def code(self, write: Writer) -> str:
        test = write.one_of(_token(self.back), [*map(write.symbol, self.tokens)])
        if self.after is None:
            return test
        return f"{test} and {_token(self.back + 1)} == {write.symbol(self.after)}"

    def name(self, write: Writer) -> str:
        plain = len(self.tokens) == 1 and self.after is None and self.back < 2
        word = write.word(self.tokens[0]) if plain else ""
        return f"{'after' if self.back else 'is'}_{word}" if word else self.tag


@dataclass(frozen=True)
class Versus(Step):
    """Marks each token that compares in some way with the one `back` before it."""

    sign: str
    back: int
    tag: Literal["compared"] = "compared"
    role = "mark"
    gives = "flag"

    @property
    def bits(self) -> float:
        return 10 + 4 * self.back

    def compute(self, prompts: Prompts) -> np.ndarray:
        own, other = prompts.tokens, prompts.earlier(self.back)
        if self.sign in "<>":
            own, other = prompts.values, prompts.alphabet.values[other]
        return OPERATORS[self.sign](own, other) & (prompts.places >= self.back)

    def code(self, write: Writer) -> str:
        own, other = (
            f"value({x})" if self.sign in "<>" else x for x in map(_token, (0, self.back))
        )
        return f"j >= {self.back} and {own} {self.sign} {other}"


@dataclass(frozen=True)
class Repeated(Step):
    """Marks each token that has come before."""

    tag: Literal["repeated"] = "repeated"
    role = "mark"
    gives = "flag"
    bits = 12

    def compute(self, prompts: Prompts) -> np.ndarray:
        return np.array(
            [(prompts.tokens[:j] == own).any(0) for j, own in enumerate(prompts.tokens)]
        )

    def code(self, write: Writer) -> str:
        return "token(j) in prompt[:j]"


@dataclass(frozen=True)
class Matches(Step):
    """Whether a key equals what the query holds. That is the attention itself, so no variable."""

    key: Earlier
    query: AnyStep
    sign: str = "=="
    tag: Literal["matches"] = "matches"
    role = "wording"
    gives = "flag"
    bits = 5

    @property
    def inputs(self) -> tuple[Step, ...]:
        return self.key, self.query

    def compute(self, prompts: Prompts) -> np.ndarray:
        return OPERATORS[self.sign](prompts.of(self.key), prompts.of(self.query))

    def code(self, write: Writer) -> str:
        return f"{write(self.key)} {self.sign} {write(self.query)}"


@dataclass(frozen=True)
class Outnumber(Step):
    """Whether some tokens outnumber the rest from here to the last, as from an open bracket on."""

    tokens: tuple[int, ...]
    tag: Literal["outnumber"] = "outnumber"
    role = "wording"
    gives = "flag"

    @property
    def bits(self) -> float:
        return 14 + min(len(self.tokens), 6)

    def compute(self, prompts: Prompts) -> np.ndarray:
        votes = np.where(prompts.of(Among(self.tokens)), 1, -1) * prompts.inside
        return votes[::-1].cumsum(0)[::-1] > 0

    def code(self, write: Writer) -> str:
        test = write.one_of("x", [*map(write.symbol, self.tokens)])
        return f"sum(1 if {test} else -1 for x in prompt[j:]) > 0"


@dataclass(frozen=True)
class Scan(Step):
    """A summary of the tokens from `start` to before `stop`, or of those that are marked."""

    summary: Summary
    start: Place
    stop: Place
    only: AnyStep | None = None
    stride: int = 1
    tag: Literal["scan"] = "scan"
    role = "read"

    @property
    def gives(self) -> Gives:
        numbers = ("count", "sum", "first_place", "last_place")
        return "flag" if self.summary == "any" else "number" if self.summary in numbers else "token"

    @property
    def inputs(self) -> tuple[Step, ...]:
        return () if self.only is None else (self.only,)

    @property
    def bits(self) -> float:
        """To rank the tokens takes a key, and costs a little more than to mark one of them."""
        extras = self.stride - 1 + ("_" in self.summary)
        ranks = self.summary in ("largest", "smallest", "commonest")
        return 14 + self.start.bits + self.stop.bits + 4 * extras + 5 * ranks

    def compute(self, prompts: Prompts) -> Values:
        places, summary = prompts.places, self.summary
        start, stop = (prompts.of(Where(end)) for end in (self.start, self.stop))
        taken = (places >= start) & (places < stop) & prompts.inside
        if self.only is not None:
            taken &= prompts.of(self.only)
        if self.stride > 1:
            taken &= places % self.stride == start % self.stride
        if summary == "any":
            return taken.any(0).astype(np.int8)
        if summary in ("count", "sum"):
            return (taken * prompts.values if summary == "sum" else taken).sum(0, dtype=np.int32)
        if "last" in summary:
            place = (taken * (places + 1)).max(0) - 1
        else:
            if "first" not in summary:
                scores = self._scores(prompts, taken) * taken
                taken &= scores == scores.max(0)
            place = len(places) - (taken * (len(places) - places)).max(0)
            place[place == len(places)] = NONE
        return place if self.gives == "number" else prompts.at(place - ("before" in summary))

    def _scores(self, prompts: Prompts, taken: np.ndarray) -> np.ndarray:
        """Above 0. The first of the tokens with the highest is chosen, as by Python's `max`."""
        if self.summary == "commonest":
            kinds = prompts.rows * (len(prompts.alphabet.symbols) + 1) + prompts.tokens + 1
            return np.bincount(kinds.ravel(), taken.ravel())[kinds]
        values = prompts.values if self.summary == "largest" else -prompts.values
        return values - values.min() + 1

    def code(self, write: Writer) -> str:
        ends = [end.code(write) for end in (self.start, self.stop)]
        places = f"places({', '.join(ends + [str(self.stride)] * (self.stride > 1))})"
        test = "True" if self.only is None else write(self.only)
        if self.summary in ("any", "count"):
            return f"{self.summary.replace('count', 'sum')}({test} for j in {places})"
        places += "[::-1]" * ("last" in self.summary)
        each = f"for j in {places}" + f" if {test}" * (self.only is not None)
        match self.summary:
            case "sum":
                return f"sum(value(token(j)) {each})"
            case "commonest":
                return f"commonest([token(j) {each}])"
            case "largest" | "smallest":
                choose = "max" if self.summary == "largest" else "min"
                return f"{choose}((token(j) {each}), key=value, default=None)"
            case "first_place" | "last_place":
                return f"next((j {each}), -1)"
        return f"next(({_token(int('before' in self.summary))} {each}), None)"

    def name(self, write: Writer) -> str:
        mark = self.only.name(write) if self.only else ""
        if self.gives != "token" and mark.startswith("is_"):
            return f"{self.summary}_{mark.removeprefix('is_')}"
        renamed = {"any": "found", "sum": "total", "commonest": "majority"}
        return renamed.get(self.summary, self.summary)


@dataclass(frozen=True)
class Again(Step):
    """A read that later heads make for themselves."""

    first: AnyStep
    tag: Literal["again"] = "again"
    role = "read"
    bits = 1

    @property
    def gives(self) -> Gives:
        return self.first.gives

    @property
    def inputs(self) -> tuple[Step, ...]:
        return self.first.inputs

    def compute(self, prompts: Prompts) -> Values:
        return self.first.compute(prompts)

    def code(self, write: Writer) -> str:
        return self.first.code(write)

    def name(self, write: Writer) -> str:
        return f"{write.names.get(self.first) or self.first.name(write)}_again"


@dataclass(frozen=True)
class Combined(Step):
    """Two steps compared, added, subtracted or multiplied."""

    sign: str
    left: AnyStep
    right: AnyStep
    tag: Literal["combined"] = "combined"
    role = "logic"
    bits = 8

    @property
    def gives(self) -> Gives:
        return "number" if self.sign in "+-*" else "flag"

    @property
    def inputs(self) -> tuple[Step, ...]:
        return self.left, self.right

    def compute(self, prompts: Prompts) -> Values:
        read = prompts.of if self.sign == "==" else prompts.number
        left, right = (read(side).astype(np.int32) for side in self.inputs)
        return OPERATORS[self.sign](left, right).astype(np.int32)

    def code(self, write: Writer) -> str:
        left, right = map(write.operand if self.sign == "==" else write.number, self.inputs)
        return f"{left} {self.sign} {right}"

    def name(self, write: Writer) -> str:
        return {"==": "same", "<": "less", "+": "total", "-": "difference", "*": "product"}[
            self.sign
        ]


AnyStep: TypeAlias = (
    Where
    | At
    | Pointed
    | Earlier
    | Among
    | Versus
    | Repeated
    | Matches
    | Outnumber
    | Scan
    | Again
    | Combined
)
