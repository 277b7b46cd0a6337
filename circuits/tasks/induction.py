"""Random tokens, then the same tokens again. Induction heads solve it by copying."""

from dataclasses import dataclass
from typing import ClassVar

from numpy.random import Generator

from circuits.support.errors import InputError, require_range
from circuits.tasks.base import Task
from circuits.tasks.examples import Example, Pair, Target
from circuits.tasks.setting import setting


@dataclass(frozen=True)
class Induction(Task):
    length: int = setting(25, "how many distinct tokens are repeated")

    name: ClassVar[str] = "induction"
    known_solver: ClassVar[str] = "--model pythia-160m --task induction --bos"
    scored_within_prompt: ClassVar[bool] = True
    trained_on: ClassVar[tuple[str, ...]] = ("length",)
    symbols: ClassVar[tuple[str, ...]] = tuple(f"t{i}" for i in range(64))

    def __post_init__(self) -> None:
        require_range("--length", self.length, 3, 100_000)
        if self.choices <= self.length:
            raise InputError(
                f"the model cannot encode the induction task: it needs {self.length + 1:,} "
                f"distinct tokens and has {self.choices:,}"
            )

    @property
    def choices(self) -> int:
        return len(self.encoding.ordinary_tokens)

    def example(self, run: list[int], rival: int) -> Example:
        """Scored on the repeat from its second token on. The source is the answer's first copy."""
        tokens = self.encoding.sequence(run + run)
        repeat = len(tokens) - len(run)
        targets = tuple(
            Target(at - 1, tokens[at], rival, sources=(at - len(run),))
            for at in range(repeat + 1, len(tokens))
        )
        return Example(tokens, targets)

    def sample(self, count: int, rng: Generator) -> list[Example]:
        return [self.example(*self._draw(rng)) for _ in range(count)]

    def pairs(self, count: int, rng: Generator) -> dict[str, list[Pair]]:
        def draw() -> tuple[Example, Example]:
            run, other = self._draw(rng)
            clean, corrupt = self.example(run, other), self.example([*run[:-1], other], run[-1])
            return clean.scored_on(clean.targets[-1]), corrupt.scored_on(corrupt.targets[-1])

        return {"source": self._draw_pairs(count, draw)}

    def _draw(self, rng: Generator) -> tuple[list[int], int]:
        """A run of distinct tokens, and one token that is not in it."""
        drawn = rng.choice(self.choices, self.length + 1, replace=False)
        *run, other = (self.encoding.ordinary_tokens[i] for i in drawn)
        return run, other
