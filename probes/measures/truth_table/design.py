"""Choose which predictions a truth table is fitted and scored on."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int
from numpy.random import Generator

from circuits.support.errors import Unavailable
from circuits.tasks.examples import Example
from probes.measures.truth_table.gates import MAX_CELLS, Cell, Variables


@dataclass(frozen=True)
class Design:
    """Two halves, for fitting and for scoring, that agree in position and cell item by item.

    Every position holds each cell equally often. Every item comes from a sequence of its own, so
    the scoring half is held out and the items are independent.
    """

    fit: list[Example]
    held_out: list[Example]
    table: list[Cell]
    """The cells, in order: the most that occur together at a position, twice or more each."""
    cells: Int[np.ndarray, "item"]
    """Each item's index in `table`."""
    positions: Int[np.ndarray, "item"]

    def empty_cells(self, variables: Variables) -> int:
        """How many combinations of the variables' values are not in the table."""
        return math.prod(map(len, variables.values())) - len(self.table)

    def groupings(self, shuffles: int, rng: Generator) -> Int[np.ndarray, "labelling cell member"]:
        """The items in each cell: by the true labels first, then by labels shuffled in position."""
        labels = np.tile(self.cells, (shuffles + 1, 1))
        for position in np.unique(self.positions):
            here = self.positions == position
            labels[1:, here] = rng.permuted(labels[1:, here], axis=1)
        return labels.argsort(1, kind="stable").reshape(shuffles + 1, len(self.table), -1)


def balanced_design(examples: Sequence[Example], variables: Variables, rng: Generator) -> Design:
    distinct = list({example.tokens: example for example in examples}.values())
    found: dict[int, dict[tuple[int, ...], list[tuple[int, int]]]] = defaultdict(dict)
    for row in rng.permutation(len(distinct)).tolist():
        for index, target in enumerate(distinct[row].targets):
            if target.variables:
                cell = tuple(int(target.variables[name]) for name in variables)
                found[target.query].setdefault(cell, []).append((row, index))
    if len({cell for here in found.values() for cell in here}) > MAX_CELLS:
        raise Unavailable(f"a table takes at most {MAX_CELLS} combinations of the variables")
    # Of equally many cells, those that the most positions have.
    filled = Counter(
        tuple(sorted(cell for cell in here if len(here[cell]) > 1)) for here in found.values()
    )
    table = max(filled, key=lambda cells: (len(cells), filled[cells]), default=())
    if len(table) < 2:
        raise Unavailable("no position has two distinct prompts in each of two cells of the table")
    offers = {at: [here.get(cell, []) for cell in table] for at, here in found.items()}

    used: set[int] = set()

    def take_two(offer: list[tuple[int, int]]) -> list[tuple[int, int]]:
        taken: list[tuple[int, int]] = []
        while offer and len(taken) < 2:
            if (item := offer.pop())[0] not in used:
                taken.append(item)
        return taken

    # Positions take turns, those with the rarest cell first, until one of their cells runs out.
    items: list[list[tuple[int, int]]] = []
    positions: list[int] = []
    waiting = sorted(offers, key=lambda position: min(map(len, offers[position])))
    while waiting:
        for position in list(waiting):
            block = [take_two(offer) for offer in offers[position]]
            if min(map(len, block)) < 2:
                waiting.remove(position)
                continue
            used.update(row for taken in block for row, _ in taken)
            items += block
            positions += [position] * len(block)
    fit, held_out = (
        [distinct[row].scored_on(distinct[row].targets[index]) for row, index in half]
        for half in zip(*items, strict=True)
    )
    cells: list[Cell] = [dict(zip(variables, cell, strict=True)) for cell in table]
    return Design(fit, held_out, cells, np.arange(len(items)) % len(table), np.array(positions))
