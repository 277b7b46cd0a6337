"""Audited prompt pairs, posed as a task. It has no sources, program or edits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from numpy.random import Generator

from circuits.pairs.audit import Audited
from circuits.tasks.base import Task
from circuits.tasks.examples import Example, Pair


@dataclass(frozen=True)
class PairTask(Task):
    source: str
    audited: Audited
    unseen: "PairTask | None" = None
    """Pairs of the templates and words that were held back from these."""

    name: ClassVar[str] = "pairs"
    one_format: ClassVar[bool] = False
    """Whether the prompts line up from their ends, as a task's do."""

    @property
    def choices(self) -> int:
        return self.encoding.size

    def sample(self, count: int, rng: Generator) -> list[Example]:
        return [pair.clean for pair in self.audited.pairs[:count]]

    def pairs(self, count: int, rng: Generator) -> dict[str, list[Pair]]:
        return {"given": self.audited.pairs[:count]}

    def units(self, count: int) -> Sequence[int]:
        return self.audited.units[:count]

    def conditions(self, count: int) -> Sequence[str] | None:
        return self.audited.conditions and self.audited.conditions[:count]

    def of_rows(self, rows: Sequence[int]) -> Self:
        """With just these pairs."""
        whole = self.audited
        pairs, units = [whole.pairs[row] for row in rows], [whole.units[row] for row in rows]
        conditions = whole.conditions and [whole.conditions[row] for row in rows]
        return replace(self, audited=Audited(pairs, units, whole.report, conditions))

    def row_numbers(self, pairs: Iterable[int]) -> list[int]:
        """The file's rows that these pairs were made of, as the audit counts them."""
        scanned = self.audited.report["scanned_rows"]
        return sorted({row for pair in pairs for row in scanned[self.audited.units[pair]]})

    def references(self, examples: Sequence[Example], rng: Generator) -> list[Example]:
        """The clean and corrupt prompts together are all that is known of the distribution."""
        pools: dict[int, list[Example]] = defaultdict(list)
        for pair in self.audited.pairs:
            pools[len(pair.clean.tokens)] += [pair.clean, pair.corrupt]
        chosen = (pools[len(example.tokens)] for example in examples)
        return [pool[rng.integers(len(pool))] for pool in chosen]

    def independent_draws(self, references: Sequence[Example]) -> Sequence[int]:
        """The file is itself a sample, so references from one of its pairs are one draw."""
        pairs = zip(self.audited.pairs, self.audited.units, strict=True)
        units = {side.tokens: unit for pair, unit in pairs for side in (pair.clean, pair.corrupt)}
        numbers: dict[int, int] = {}
        return [numbers.setdefault(units[each.tokens], len(numbers)) for each in references]

    def settings(self) -> dict[str, Any]:
        return {"source": self.source}


@dataclass(frozen=True)
class PooledPairs(PairTask):
    """A task's own pairs, from each of its families in turn."""

    one_format: ClassVar[bool] = True

    @classmethod
    def of(cls, task: Task, families: Iterable[Sequence[Pair]], count: int) -> Self:
        pairs = [pair for each in zip(*families, strict=True) for pair in each][:count]
        return cls(task.encoding, task.name, Audited(pairs, list(range(len(pairs))), {}))

    def row_numbers(self, pairs: Iterable[int]) -> list[int]:
        return sorted(pairs)
