"""The interface between tasks and probes."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from numpy.random import Generator

from circuits.support.errors import InputError, Unavailable
from circuits.tasks.encoding import Encoding
from circuits.tasks.examples import Choice, Counterfactuals, Example, Pair

BOOLEAN = ("0", "1")
"""The values of a variable that is true or false."""
_PAIR_ATTEMPTS = 200
_REFERENCE_ROUNDS = 50


@dataclass(frozen=True)
class Task(ABC):
    """A task as one model sees it. A subclass's fields are its settings, and so its flags."""

    encoding: Encoding

    name: ClassVar[str]
    symbols: ClassVar[tuple[str, ...]] = ()
    """The vocabulary of a small model trained on the task."""
    classes: ClassVar[int | None] = None
    """Set if such a model is a classifier, whose outputs are the first few symbols."""
    trained_on: ClassVar[tuple[str, ...]] = ()
    """The settings that such a model is tied to."""
    adjustable: ClassVar[tuple[str, ...]] = ()
    """Those among them that are only its defaults."""
    variables: ClassVar[tuple[str, ...]] = ()
    stratum_meaning: ClassVar[str] = "stratum"
    known_solver: ClassVar[str | None] = None
    """How to get a model that is known to do the task, as advice where another one fails."""
    scored_within_prompt: ClassVar[bool] = False
    """Whether it is one run of text, with no question that a chat could ask."""

    @classmethod
    def vocabulary(cls, options: Mapping[str, Any]) -> tuple[str, ...]:
        """`symbols`, unless they depend on the settings."""
        return cls.symbols

    @abstractmethod
    def sample(self, count: int, rng: Generator) -> list[Example]:
        """Independent draws from the task's distribution."""

    @abstractmethod
    def pairs(self, count: int, rng: Generator) -> dict[str, list[Pair]]:
        """`count` minimal pairs for each family. The first family is the headline one."""

    @property
    @abstractmethod
    def choices(self) -> int:
        """How many answers a guess at one scored token chooses between."""

    @property
    def variable_values(self) -> Mapping[str, Sequence[str]]:
        """The names of each variable's values. A target holds a value as its index here."""
        return dict.fromkeys(self.variables, BOOLEAN)

    def formats(self) -> Mapping[str, "Task"]:
        """This task in each prompt format that it has, its own first, by the flags that pose it."""
        return {}

    def chance(self, example: Example) -> float:
        """How often guessing gets the whole example right."""
        return float(self.choices) ** -len(example.targets)

    def units(self, count: int) -> Sequence[int]:
        """A number for each example and for each pair. Equal numbers count as one observation."""
        return range(count)

    def conditions(self, count: int) -> Sequence[str] | None:
        """The condition that each example and each pair belongs to, if the user has given any."""
        return None

    def sample_whole(self, count: int, rng: Generator) -> list[Example]:
        """Draws that cover every stratum evenly, however `sample` is set."""
        return self.sample(count, rng)

    def table_examples(self, count: int, rng: Generator) -> list[Example]:
        """Examples whose targets reach every possible combination of the variables."""
        if not self.variables:
            raise Unavailable(f"the {self.name} task has no variables")
        return self.sample_whole(count, rng)

    def program(self, variables: Mapping[str, Any]) -> int | None:
        """The outcome of the algorithm's last step, which `with_outcome` turns into an answer.

        None if it is not known for these values, since no prompt has them.
        """
        raise Unavailable(f"the {self.name} task has no program over Boolean variables")

    def with_outcome(self, example: Example, outcome: int) -> Example:
        """How to score a one-target example if the program gives this: a change means the rival."""
        (target,) = example.targets
        if outcome == self.program(target.variables):
            return example
        return replace(
            example, targets=(replace(target, answer=target.rival, rival=target.answer),)
        )

    def counterfactuals(self, count: int, rng: Generator) -> Counterfactuals:
        raise Unavailable(f"the {self.name} task has no last digit to edit")

    def references(self, examples: Sequence[Example], rng: Generator) -> list[Example]:
        """What ablations draw from: for each example, a fresh draw with as many tokens."""
        waiting = defaultdict(list)
        for row, example in enumerate(examples):
            waiting[len(example.tokens)].append(row)
        # An example whose length is too rare to come up again stands in for itself.
        found = list(examples)
        for _ in range(_REFERENCE_ROUNDS):
            for drawn in self.sample_whole(max(len(examples), 64), rng):
                if rows := waiting[len(drawn.tokens)]:
                    found[rows.pop()] = drawn
            if not any(waiting.values()):
                break
        return found

    def independent_draws(self, references: Sequence[Example]) -> Sequence[int]:
        """Number the references from 0. Those that stem from one draw get the same number."""
        return range(len(references))

    def settings(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "encoding"}

    def _parting(
        self, pieces: Sequence[str], answer: str, wrong: str
    ) -> tuple[tuple[int, ...], int, int]:
        """The tokens that both answers start with after this prompt, and the next one of each."""
        choice = Choice(*((self.encoding.next_tokens(pieces, each),) for each in (answer, wrong)))
        start = choice.common_start
        return start, choice.answers[0][len(start)], choice.rivals[0][len(start)]

    def _draw_pairs(
        self, count: int, draw: Callable[[], tuple[Example, Example] | None]
    ) -> list[Pair]:
        """Call `draw` until `count` of its (clean, corrupt) examples line up token for token."""
        pairs: list[Pair] = []
        for _ in range(_PAIR_ATTEMPTS * count):
            if (drawn := draw()) and (pair := Pair.between(*drawn)):
                pairs.append(pair)
                if len(pairs) == count:
                    return pairs
        raise InputError(
            f"the model cannot encode the {self.name} task: "
            "its tokenizer gives clean and corrupt prompts different lengths"
        )
