"""Addition modulo p, a task on which small transformers are known to grok."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.random import Generator

from circuits.support.errors import InputError, require_range
from circuits.tasks.base import Task
from circuits.tasks.examples import Example, Pair, Target
from circuits.tasks.setting import setting

SHOTS = ((3, 4), (40, 29), (17, 8), (25, 51), (9, 46))
MAX_MODULUS = 500


@dataclass(frozen=True)
class Modular(Task):
    modulus: int = setting(53, "the modulus p")

    name: ClassVar[str] = "modular"
    known_solver: ClassVar[str] = "the run folder of python -m trainers.train --task modular"
    trained_on: ClassVar[tuple[str, ...]] = ("modulus",)

    def __post_init__(self) -> None:
        require_range("--modulus", self.modulus, 3, MAX_MODULUS)

    @classmethod
    def vocabulary(cls, options: Mapping[str, Any]) -> tuple[str, ...]:
        modulus = options.get("modulus", cls.modulus)
        require_range("--modulus", modulus, 3, MAX_MODULUS)
        return (*map(str, range(modulus)), "+", "=")

    @property
    def choices(self) -> int:
        return self.modulus

    def example(self, a: int, b: int) -> Example:
        """The wrong answer is the next residue."""
        p, pieces = self.modulus, [f" {a}", " +", f" {b}", " ="]
        if self.encoding.natural_language:
            shots = "".join(f" {x % p} + {y % p} = {(x + y) % p}\n" for x, y in SHOTS)
            pieces.insert(0, f"Addition modulo {p}:\n{shots}")
        tokens, where = self.encoding.encode(pieces)
        results = [str((a + b + step) % p) for step in (0, 1)]
        start, answer, rival = self._parting(pieces, *(f" {result}" for result in results))
        if [text.strip() for text in self.encoding.decode([answer, rival])] != results:
            raise InputError("the model cannot encode the modular task: it splits numbers")
        tokens += start
        target = Target(len(tokens) - 1, answer, rival, (where[-4], where[-2]))
        return Example(tokens, (target,), started=len(start))

    def sample(self, count: int, rng: Generator) -> list[Example]:
        return [self.example(a, b) for a, b in rng.integers(self.modulus, size=(count, 2)).tolist()]

    def pairs(self, count: int, rng: Generator) -> dict[str, list[Pair]]:
        def draw() -> tuple[Example, Example]:
            a, b, other = rng.integers(self.modulus, size=3).tolist()
            return self.example(a, b), self.example(a, other)

        return {"operand": self._draw_pairs(count, draw)}
