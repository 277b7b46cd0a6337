"""A user's `TextTask`, posed to a model."""

from dataclasses import dataclass, replace
from typing import Any

from numpy.random import Generator, default_rng

from circuits.errors import InputError
from circuits.tasks.base import Task
from circuits.tasks.examples import Choice, Example, Pair
from circuits.text_task import Prompt, TextTask

_ATTEMPTS = 200


@dataclass(frozen=True)
class Custom(Task):
    defined: TextTask

    def __post_init__(self) -> None:
        # Built-in tasks fix these for their class; here they belong to the user's instance.
        object.__setattr__(self, "name", self.defined.name)
        object.__setattr__(self, "variables", tuple(self.defined.pair(default_rng(0))[0].variables))

    @property
    def choices(self) -> int:
        return self.encoding.size

    def sample(self, count: int, rng: Generator) -> list[Example]:
        return [self._pair(rng).clean for _ in range(count)]

    def sample_whole(self, count: int, rng: Generator) -> list[Example]:
        pairs = (self._pair(rng) for _ in range(count))
        return [pair.clean if rng.random() < 0.5 else pair.corrupt for pair in pairs]

    def pairs(self, count: int, rng: Generator) -> dict[str, list[Pair]]:
        return {"given": [self._pair(rng) for _ in range(count)]}

    def settings(self) -> dict[str, Any]:
        return {}

    def _pair(self, rng: Generator) -> Pair:
        """Draws again until the prompts have equally many tokens, and the answers differ."""
        for _ in range(_ATTEMPTS):
            clean, corrupt = self.defined.pair(rng)
            pair = Pair(self.example(clean, corrupt.answer), self.example(corrupt, clean.answer))
            if (
                len(pair.clean.tokens) == len(pair.corrupt.tokens)
                and clean.answer != corrupt.answer
            ):
                return pair
        raise InputError(
            f"the {self.name} task gives no pair with equally many tokens and different answers"
        )

    def example(self, prompt: Prompt, wrong: str) -> Example:
        if set(prompt.variables) != set(self.variables):
            raise InputError(f"every prompt of the {self.name} task must have the same variables")
        if any(not -len(prompt.pieces) <= index < len(prompt.pieces) for index in prompt.sources):
            raise InputError(f"a source of the {self.name} task is not the index of a piece")
        tokens, where = self.encoding.encode(prompt.pieces)
        joined = [self.encoding.encode([*prompt.pieces, a]).tokens for a in (prompt.answer, wrong)]
        if any(row[: len(tokens)] != tokens or len(row) == len(tokens) for row in joined):
            raise InputError(
                f"the answer {prompt.answer!r} or {wrong!r} merges with the prompt's last token; "
                "does it need a leading space?"
            )
        example = Example.choosing(tokens, [Choice(*((row[len(tokens) :],) for row in joined))])
        sources = tuple(sorted({where[index] for index in prompt.sources}))
        variables = {name: bool(value) for name, value in prompt.variables.items()}
        target = replace(example.targets[0], sources=sources, variables=variables)
        return replace(example, targets=(target,))
