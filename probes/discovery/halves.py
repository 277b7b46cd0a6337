"""The examples that choose a circuit, and those that test it."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from circuits.errors import InputError
from probes.core import statistics
from probes.core.graph import Component
from probes.core.units import Units
from probes.engine import Intervention, Replacement
from probes.measures.study import Study

Circuit = Collection[Component]


class Outcomes(NamedTuple):
    margin: Float[np.ndarray, "intervention example"]
    right: Float[np.ndarray, "intervention example"]


class Half:
    def __init__(self, study: Study, rows: list[int], replacement: Replacement) -> None:
        self.engine, self.examples = study.engine, [study.examples[row] for row in rows]
        self.replacement = replacement.for_rows(rows)
        self.pool = Units(study.units.labels[rows].tolist()).pool
        self.margin, self.right = (
            self.pool(x[rows]) for x in (study.scores.margin, study.scores.right)
        )

    def rest(self, circuit: Circuit) -> tuple[Component, ...]:
        return tuple(c for c in self.engine.components if c not in circuit)

    def keeping(self, circuits: Sequence[Circuit], top1: bool = True) -> Outcomes:
        """The scores with each of these circuits alone."""
        return self.sweep([Intervention(self.rest(circuit)) for circuit in circuits], top1)

    def sweep(self, interventions: Sequence[Intervention], top1: bool = False) -> Outcomes:
        scores = self.engine.sweep(self.examples, interventions, self.replacement, top1)
        return Outcomes(self.pool(scores.margin), self.pool(scores.right))

    @cached_property
    def floor(self) -> Float[np.ndarray, "example"]:
        """The logit differences with every head and MLP ablated."""
        return self.keeping([()], top1=False).margin[0]

    @property
    def at_stake(self) -> Float[np.ndarray, "example"]:
        return self.margin - self.floor

    def summaries(self, circuits: Sequence[Circuit]) -> list[dict[str, Any]]:
        scores = self.keeping(circuits)
        return [
            {
                "faithfulness": statistics.ratio_estimate(margin - self.floor, self.at_stake),
                "logit_difference": statistics.mean_estimate(margin),
                "accuracy": statistics.proportion(right),
            }
            for margin, right in zip(scores.margin, scores.right, strict=True)
        ]


def split_rows(study: Study) -> tuple[list[int], list[int]]:
    """At random, with every copy of a prompt, and its mirror image, on the same side."""
    keys = [study.examples[row].tokens for row in study.units.firsts[study.units.labels]]
    prompts = list(dict.fromkeys(keys))
    if len(prompts) < 4:
        raise InputError(
            f"a circuit needs 4 distinct prompts or more, and there are {len(prompts)}"
        )
    chosen = {prompts[i] for i in study.rng("circuit/halves").permutation(len(prompts))[::2]}
    first = [row for row, key in enumerate(keys) if key in chosen]
    return first, sorted(set(range(len(study.examples))) - set(first))
