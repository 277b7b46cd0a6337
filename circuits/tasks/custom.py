"""A `TextTask`, posed to a model. Every call of the user's code goes through here."""

import reprlib
import warnings
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any

from numpy.random import Generator, default_rng

from circuits.support.errors import InputError, Notice, Unavailable, require_range
from circuits.support.typed_values import checked
from circuits.tasks.base import BOOLEAN, Task
from circuits.tasks.examples import (
    Choice,
    Counterfactuals,
    EditFamily,
    Example,
    Pair,
    shared_prefix,
)
from circuits.tasks.task_file import TaskSource, faults_at_their_line
from circuits.tasks.text_task import Prompt, TextTask

_ATTEMPTS = 200
_SURVEYED = 500
"""How many pairs are drawn to learn the variables' values, and the answer that each set gives."""
_REPEATED = 8
"""How many pairs are drawn twice, to see whether a seed settles them."""
_MAX_STRATUM = 10_000
_TRUTH: dict[Any, bool] = {0: False, 1: True}
_Cell = tuple[int, ...]


@dataclass(frozen=True)
class Custom(Task):
    defined: TextTask
    source: TaskSource | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        with faults_at_their_line(type(self.defined)):
            for name in ("name", "stratum_meaning"):
                # Built-in tasks fix these for their class; here they belong to the instance.
                value = checked(f"the task's {name}", getattr(self.defined, name), str)
                object.__setattr__(self, name, value)
        with faults_at_their_line(self.defined.pair):
            first = self._prompts(default_rng(0))[0].variables
            object.__setattr__(self, "variables", tuple(first))
            object.__setattr__(self, "_values", self._many_values(first))
            self._warn_unless_repeatable()

    @property
    def choices(self) -> int:
        return self.encoding.size

    @property
    def variable_values(self) -> Mapping[str, Sequence[str]]:
        many = vars(self)["_values"]
        return {name: tuple(many.get(name, BOOLEAN)) for name in self.variables}

    def settings(self) -> dict[str, Any]:
        return {k: x for k, x in super().settings().items() if k not in ("defined", "source")}

    def sample(self, count: int, rng: Generator) -> list[Example]:
        return [pair.clean for pair in self.pairs(count, rng)["given"]]

    def sample_whole(self, count: int, rng: Generator) -> list[Example]:
        with faults_at_their_line(self.defined.pair):
            drawn = (self._in_either_order(rng) for _ in range(count))
            return [self.example(own, other.answer) for own, other in drawn]

    def sample_alone(self, count: int, rng: Generator) -> list[Example]:
        """The same draws, posed as listed prompts are: with no wrong answer."""
        with faults_at_their_line(self.defined.pair):
            drawn = (self._in_either_order(rng)[0] for _ in range(count))
            return [self.example(own, own.answer) for own in drawn]

    def pairs(self, count: int, rng: Generator) -> dict[str, list[Pair]]:
        with faults_at_their_line(self.defined.pair):
            drawn = (self._lined_up(rng) for _ in range(count))
            return {"given": [Pair(*self._examples(*prompts)) for prompts in drawn]}

    def listed(self) -> Iterator[Prompt] | None:
        """`every_prompt()`, or None if the task does not list its prompts."""

        def each(prompts: Iterable[Prompt]) -> Iterator[Prompt]:
            with faults_at_their_line(self.defined.every_prompt):
                yield from prompts

        with faults_at_their_line(self.defined.every_prompt):
            prompts = self.defined.every_prompt()
        return None if prompts is None else each(prompts)

    def listed_examples(self) -> Iterator[Example]:
        for prompt in self.listed() or ():
            with faults_at_their_line(self.defined.every_prompt):
                example = self.example(_checked(prompt, "every_prompt()"), prompt.answer)
            yield example

    def counterfactuals(self, count: int, rng: Generator) -> Counterfactuals:
        drawn: dict[str, list[tuple[Example, Example]]] = defaultdict(list)
        with faults_at_their_line(self.defined.edits):
            for _ in range(count):
                if not isinstance(edits := self.defined.edits(rng), Mapping):
                    raise InputError("edits() must give a dictionary from names to two Prompts")
                for name, prompts in edits.items():
                    drawn[str(name)].append(self._examples(*_two(prompts, "each of edits()")))
        if not drawn:
            raise Unavailable(f"the {self.name} task defines no edits()")
        return Counterfactuals({name: _family(name, found) for name, found in drawn.items()})

    def program(self, variables: Mapping[str, Any]) -> int | None:
        """The answer's token. The program is read off the prompts, so the user need give none."""
        return self._answers.get(tuple(int(variables[name]) for name in self.variables))

    def with_outcome(self, example: Example, outcome: int) -> Example:
        (target,) = example.targets
        if outcome != target.answer:
            target = replace(target, answer=outcome, rival=target.answer)
        return replace(example, targets=(target,), choices=())

    def example(self, prompt: Prompt, wrong: str) -> Example:
        """Scored where the two answers part or, if they are one, where the task's answers do."""
        if set(prompt.variables) != set(self.variables):
            raise InputError(f"every prompt of the {self.name} task must have the same variables")
        for kind, indices in (("source", prompt.sources), ("span", chain(*prompt.spans.values()))):
            if any(not -len(prompt.pieces) <= index < len(prompt.pieces) for index in indices):
                raise InputError(f"a {kind} of the {self.name} task is not the index of a piece")
        tokens, where = self.encoding.encode(prompt.pieces)
        choice = self._choice(prompt, tokens, wrong)
        start = choice.common_start
        if start and choice.answers == choice.rivals:
            start = start[: shared_prefix([start, self._common_start])]
        example = Example.choosing(tokens, [choice], start)
        sources = tuple(sorted({where[index] for index in prompt.sources}))
        target = replace(example.targets[0], sources=sources, variables=self._numbered(prompt))
        held = self.encoding.covering(prompt.pieces) if prompt.spans else []
        spans = tuple(
            (name, tuple(sorted({at for index in indices for at in held[index]})))
            for name, indices in prompt.spans.items()
        )
        quoted = self.encoding.quoted([prompt.answer], [wrong])
        return replace(
            example, targets=(target,), stratum=int(prompt.stratum), spans=spans, quoted=quoted
        )

    def _choice(self, prompt: Prompt, tokens: tuple[int, ...], wrong: str) -> Choice:
        joined = [
            self.encoding.encode([*prompt.pieces, a], 1).tokens for a in (prompt.answer, wrong)
        ]
        if any(row[: len(tokens)] != tokens or len(row) == len(tokens) for row in joined):
            raise InputError(
                f"the answer {prompt.answer!r} or {wrong!r} merges with the prompt's last token; "
                "does it need a leading space?"
            )
        return Choice(*((row[len(tokens) :],) for row in joined))

    @cached_property
    def _common_start(self) -> tuple[int, ...]:
        """The tokens that all of the task's answers begin with."""
        rng, starts = default_rng(0), []
        for _ in range(_SURVEYED):
            clean, corrupt = self._lined_up(rng)
            tokens = self.encoding.encode(clean.pieces).tokens
            starts.append(self._choice(clean, tokens, corrupt.answer).common_start)
        return starts[0][: shared_prefix(starts)]

    def _prompts(self, rng: Generator) -> tuple[Prompt, Prompt]:
        return _two(self.defined.pair(rng), "pair()")

    def _warn_unless_repeatable(self) -> None:
        first, again = (
            [tuple(each.pieces) for _ in range(_REPEATED) for each in self._prompts(rng)]
            for rng in (default_rng(0), default_rng(0))
        )
        if first != again:
            said = (
                f"pair() of the {self.name} task does not draw from its rng alone, so runs cannot "
                "be repeated or resumed, and models are compared on different prompts"
            )
            warnings.warn(said, Notice, stacklevel=1)

    def _examples(self, first: Prompt, second: Prompt) -> tuple[Example, Example]:
        return self.example(first, second.answer), self.example(second, first.answer)

    def _in_either_order(self, rng: Generator) -> tuple[Prompt, Prompt]:
        clean, corrupt = self._lined_up(rng)
        return (clean, corrupt) if rng.random() < 0.5 else (corrupt, clean)

    def _lined_up(self, rng: Generator) -> tuple[Prompt, Prompt]:
        """Draws again until the prompts and the answers differ, with equally many tokens."""
        for _ in range(_ATTEMPTS):
            clean, corrupt = self._prompts(rng)
            first, second = (self.encoding.encode(each.pieces).tokens for each in (clean, corrupt))
            if len(first) == len(second) and first != second and clean.answer != corrupt.answer:
                return clean, corrupt
        raise InputError(
            f"the {self.name} task gives no pair with equally many tokens and different answers, "
            "in which the prompts differ too"
        )

    def _many_values(self, first: Mapping[str, Any]) -> dict[str, dict[str, int]]:
        """The number of each value, for the variables that are not just true or false."""
        names, rng = list(first), default_rng(0)
        prompts = [each for _ in range(_SURVEYED if names else 0) for each in self._prompts(rng)]
        numbers = {}
        for name in names:
            values = {each.variables.get(name, first[name]) for each in prompts}
            if not values <= {0, 1}:
                numeric = all(isinstance(value, Integral) for value in values)
                ordered = sorted(values, key=int if numeric else str)
                numbers[name] = {str(value): number for number, value in enumerate(ordered)}
        return numbers

    def _numbered(self, prompt: Prompt) -> dict[str, int]:
        """Empty if a value is too rare to have come up before, which keeps it out of the tables."""
        many = vars(self)["_values"]
        found = {
            name: many[name].get(str(value)) if name in many else _TRUTH.get(value)
            for name, value in prompt.variables.items()
        }
        known = {name: value for name, value in found.items() if value is not None}
        return known if len(known) == len(found) else {}

    @cached_property
    def _answers(self) -> Mapping[_Cell, int]:
        if not self.variables:
            raise Unavailable(f"the {self.name} task has no variables")
        found: dict[_Cell, set[tuple[int, ...]]] = defaultdict(set)
        for example in self.sample_alone(4 * _SURVEYED, default_rng(0)):
            if values := example.targets[0].variables:
                cell = tuple(int(values[name]) for name in self.variables)
                found[cell].add(example.choices[0].answers[0])
        if any(len(answers) > 1 for answers in found.values()):
            raise Unavailable(f"the {self.name} task's variables do not settle its answer")
        if any(len(answer) > 1 for (answer,) in found.values()):
            raise Unavailable("swapping a variable needs answers of one token")
        return {cell: answer[0] for cell, (answer,) in found.items()}


def _family(name: str, edits: Sequence[tuple[Example, Example]]) -> EditFamily | str:
    """An edit is judged by the model's next token."""
    for before, after in edits:
        (first,), (second,) = before.choices[0].answers, after.choices[0].answers
        if first != second and first[0] == second[0]:
            return "one of its answers is the start of another"
    bases, edited = ([replace(x, choices=()) for x in side] for side in zip(*edits, strict=True))
    return EditFamily(name, bases, edited)


def _two(given: Any, method: str) -> tuple[Prompt, Prompt]:
    prompts = tuple(given) if isinstance(given, Iterable) else ()
    if len(prompts) != 2:
        raise InputError(f"{method} must give two Prompts, not {reprlib.repr(given)}")
    return _checked(prompts[0], method), _checked(prompts[1], method)


def _checked(prompt: Any, method: str) -> Prompt:
    if not isinstance(prompt, Prompt):
        raise InputError(f"{method} must give Prompts, not {reprlib.repr(prompt)}")
    for name in ("pieces", "sources"):
        if not isinstance(given := getattr(prompt, name), Collection):
            raise InputError(f"a Prompt's {name} must be a list, not {reprlib.repr(given)}")
    for index in prompt.sources:
        if not isinstance(index, int | Integral):
            raise InputError(f"a Prompt's sources must be whole numbers, not {reprlib.repr(index)}")
    if not isinstance(prompt.spans, Mapping) or not all(
        isinstance(name, str)
        and isinstance(indices, Collection)
        and all(isinstance(index, int | Integral) for index in indices)
        for name, indices in prompt.spans.items()
    ):
        raise InputError(
            "a Prompt's spans must be a dictionary from names to lists of whole numbers, "
            f"not {reprlib.repr(prompt.spans)}"
        )
    variables = prompt.variables
    if not isinstance(variables, Mapping) or not all(
        isinstance(name, str) and isinstance(value, Hashable) for name, value in variables.items()
    ):
        raise InputError(
            "a Prompt's variables must be a dictionary from names to Booleans, whole numbers or "
            f"strings, not {reprlib.repr(variables)}"
        )
    for text in (*prompt.pieces, prompt.answer):
        if not isinstance(text, str):
            raise InputError(f"a Prompt's pieces and answer must be text, not {reprlib.repr(text)}")
    if not len(prompt.pieces):
        raise InputError("a Prompt needs one piece or more")
    if not isinstance(prompt.stratum, int | Integral):
        raise InputError(f"a Prompt's stratum must be a whole number, not {prompt.stratum!r:.40}")
    require_range("a Prompt's stratum", int(prompt.stratum), 0, _MAX_STRATUM)
    return prompt
