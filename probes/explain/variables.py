"""The facts in which prompts differ, and how to make a prompt that keeps only some of them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Int
from numpy.random import Generator

from circuits.support.errors import unknown_name
from circuits.tasks.examples import Example

Known = frozenset[str]
"""Some variables, with all that they settle."""
Recipe = tuple[int, ...]
"""A prompt, as the row that it takes from each table."""


@dataclass(frozen=True)
class Table:
    """Variables that get their values together: a slot and its fields, or a task's variables."""

    columns: Mapping[str, Sequence[str]]
    """Of several that always say the same, the first gives them its name."""
    rows: int
    words: Sequence[Hashable] | None = None
    """No prompt has the same word from two tables."""

    @cached_property
    def codes(self) -> dict[str, Int[np.ndarray, "row"]]:
        return {name: numbered(values) for name, values in self.columns.items()}


class Variables:
    """`own` has the recipe of each of a study's prompts, and `write` makes a prompt of any recipe.

    A variable that never varies is left out.
    """

    def __init__(
        self, tables: Sequence[Table], own: Sequence[Recipe], write: Callable[[Recipe], Example]
    ) -> None:
        self._tables, self.own, self.write = tables, own, write
        self.other_names: dict[str, list[str]] = {}
        self._table_of: dict[str, int] = {}
        self._settles: dict[str, Known] = {}
        for index, table in enumerate(tables):
            names = self._distinct(table)
            self._table_of |= dict.fromkeys(names, index)
            for name in names:
                codes = table.codes
                self._settles[name] = Known(x for x in names if settles(codes[name], codes[x]))
        self.names = sorted(self._table_of, key=self.value_count)
        """The coarsest first."""

    def value_count(self, name: str) -> int:
        return int(self._tables[self._table_of[name]].codes[name].max()) + 1

    def value(self, name: str, recipe: Recipe) -> str:
        table = self._table_of[name]
        return self._tables[table].columns[name][recipe[table]]

    def known(self, names: Iterable[str]) -> Known:
        """Refuses a name that is no variable's."""
        names_of = {x: name for name, others in self.other_names.items() for x in (name, *others)}
        for name in (name for name in names if name not in names_of):
            raise unknown_name("variable", name, names_of)
        return Known().union(*(self._settles[names_of[name]] for name in names))

    def fewest(self, known: Known) -> list[str]:
        """Without those that another of them settles."""
        settled = {x for name in known for x in self._settles[name] - {name}}
        return [name for name in self.names if name in known - settled]

    def drawn(self, rng: Generator) -> Recipe:
        return tuple(int(rng.integers(table.rows)) for table in self._tables)

    def mixed(self, first: Recipe, second: Recipe, known: Known, rng: Generator) -> Recipe:
        """The prompt with the first's values of what is `known`, and otherwise like the second."""
        tables, chosen, taken = self._tables, {}, set[Hashable]()
        # A table that must keep something chooses before another can take its word.
        for index in sorted(range(len(tables)), key=lambda i: known.isdisjoint(tables[i].columns)):
            table, fit = tables[index], np.zeros(tables[index].rows)
            for name in (name for name in table.columns if name in self._table_of):
                codes, like = table.codes[name], first if name in known else second
                fit += (codes == codes[like[index]]) * (1000 if name in known else 1)
            if table.words is not None:
                fit -= 100 * np.array([word in taken for word in table.words])
            best = np.flatnonzero(fit == fit.max())
            chosen[index] = second[index] if second[index] in best else int(rng.choice(best))
            taken |= set() if table.words is None else {table.words[chosen[index]]}
        return tuple(chosen[index] for index in range(len(tables)))

    def _distinct(self, table: Table) -> list[str]:
        first_with: dict[bytes, str] = {}
        for name, codes in table.codes.items():
            if codes.any():
                first = first_with.setdefault(codes.tobytes(), name)
                self.other_names.setdefault(first, []).extend([name] * (name != first))
        return list(first_with.values())


def numbered(values: Iterable[Hashable]) -> Int[np.ndarray, "row"]:
    """Equal values get equal numbers, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])


def settles(codes: Int[np.ndarray, "row"], others: Int[np.ndarray, "row"]) -> bool:
    """Whether rows with the same one of these `numbered` values always have the same other."""
    return len(set(zip(codes.tolist(), others.tolist(), strict=True))) == codes.max() + 1


def recurs(codes: Int[np.ndarray, "row"]) -> bool:
    """Whether most rows share their value with another. If not, to keep it is to keep the row."""
    return bool((np.bincount(codes)[codes] > 1).mean() >= 0.75)
