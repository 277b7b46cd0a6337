"""Choose which predictions a truth table is fitted and scored on."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int
from numpy.random import Generator

from circuits.errors import Unavailable
from circuits.tasks.examples import Example
from probes.measures.truth_table.gates import MAX_CELLS, Variables, cell_of


@dataclass(frozen=True)
class Design:
    """Two halves, for fitting and for scoring, that agree in position and cell item by item.

    Every position holds each cell equally often. Every item comes from a sequence of its own, so
    the scoring half is held out and the items are independent.
    """

    fit: list[Example]
    held_out: list[Example]
    cells: Int[np.ndarray, "item"]
    positions: Int[np.ndarray, "item"]

    def groupings(self, shuffles: int, rng: Generator) -> Int[np.ndarray, "labelling cell member"]:
        """The items in each cell: by the true labels first, then by labels shuffled in position."""
        labels = np.tile(self.cells, (shuffles + 1, 1))
        for position in np.unique(self.positions):
            here = self.positions == position
            labels[1:, here] = rng.permuted(labels[1:, here], axis=1)
        return labels.argsort(1, kind="stable").reshape(shuffles + 1, self.cells.max() + 1, -1)


def balanced_design(examples: Sequence[Example], variables: Variables, rng: Generator) -> Design:
    distinct = list({example.tokens: example for example in examples}.values())
    cells = range(math.prod(map(len, variables.values())))
    if not 1 < len(cells) <= MAX_CELLS:
        raise Unavailable(f"a table needs 2 to {MAX_CELLS} combinations of the variables' values")
    offers: dict[int, list[list[tuple[int, int]]]] = defaultdict(lambda: [[] for _ in cells])
    for row in rng.permutation(len(distinct)).tolist():
        for index, target in enumerate(distinct[row].targets):
            if target.variables:
                offers[target.query][cell_of(target.variables, variables)].append((row, index))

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
    if not items:
        raise Unavailable("no position has two distinct prompts in every cell of the table")
    fit, held_out = (
        [distinct[row].scored_on(distinct[row].targets[index]) for row, index in half]
        for half in zip(*items, strict=True)
    )
    return Design(fit, held_out, np.resize(cells, len(items)), np.array(positions))
