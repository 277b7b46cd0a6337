"""Activation patching: how much of the metric moves with one component's output?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import spearmanr

from probes.engine import Donors, Intervention
from probes.graph.sites import Component
from probes.measures import positions, screening
from probes.measures.positions import ByPosition, ResidualMap
from probes.measures.screening import Screen
from probes.records import IfAny, Inline, Skipped
from probes.stats.effects import EffectTable
from probes.study.options import PatchingOptions
from probes.study.scored_pairs import Direction
from probes.study.study import Study

TOP_HEADS = 10


@dataclass(frozen=True)
class DirectionResult:
    components: EffectTable
    named: list[str]
    screen: IfAny[Screen] = None
    """With one, `components` has only those that were measured."""
    residual: IfAny[ResidualMap] = None
    neurons: IfAny[EffectTable] = None
    where: Inline[ByPosition | None] = None


@dataclass(frozen=True)
class FamilyResult:
    threshold: float
    noising: DirectionResult
    denoising: IfAny[DirectionResult] = None


@dataclass(frozen=True)
class Stability:
    """How far two halves of the pairs agree on the heads with the largest effects."""

    top: int
    shared: int
    spearman: float | None


@dataclass(frozen=True, kw_only=True)
class PatchingResult:
    family: str
    headline: Inline[DirectionResult]
    """Noising on that family, which is the task's first."""
    stability: Stability | Skipped
    families: dict[str, FamilyResult]


def run(
    study: Study,
    options: PatchingOptions,
    neurons: Sequence[Component] = (),
    screen: int | None = None,
) -> PatchingResult:
    steps = len(study.families) * (1 + options.denoise)
    share = 1 / (steps * (1 + options.residual + options.by_position + bool(neurons)))

    def measure(label: str, direction: Direction) -> DirectionResult:
        return study.journal.step(label, lambda: patch(label, direction))

    def patch(label: str, direction: Direction) -> DirectionResult:
        def each_alone(components: Sequence[Component]) -> EffectTable:
            return direction.patch({c.name: Intervention((c,)) for c in components})

        study.announce(label, share)
        examples, donors = direction.examples, Donors(direction.donors)
        listed = screening.shortlist(study, screen, examples, donors, label, direction.restores)
        table = replace(each_alone(listed.components), unmeasured=listed.unmeasured)
        residual, by_neuron, where = None, None, None
        if options.residual:
            study.announce(f"{label}, residual stream", share)
            residual = positions.residual_map(direction)
        if neurons:
            study.announce(f"{label}, neurons", share)
            by_neuron = each_alone(neurons)
        if options.by_position:
            chosen = positions.components_to_place(
                options.position_of, table, study.engine.components
            )
            where = positions.by_position(study, direction, chosen, label, share)
        return DirectionResult(
            table, table.named, listed.judged_by(table), residual, by_neuron, where
        )

    families = {
        name: FamilyResult(
            pairs.threshold,
            measure(f"{name} pairs, noising", pairs.noising),
            measure(f"{name} pairs, denoising", pairs.denoising) if options.denoise else None,
        )
        for name, pairs in study.families.items()
    }
    name, first = next(iter(families.items()))
    stability = _stability(study, first.noising.components)
    return PatchingResult(
        family=name, headline=first.noising, stability=stability, families=families
    )


def _stability(study: Study, table: EffectTable) -> Stability | Skipped:
    """The halves are random, since a file's rows are often sorted by template."""
    if table.unmeasured:
        return Skipped("a screen chose the heads on all of the pairs")
    effects = table.effects[[table.names.index(head.name) for head in study.engine.heads]].values
    if effects.shape[1] < 2:
        return Skipped("one pair cannot be halved")
    order = study.rng("halves").permutation(effects.shape[1])
    top = max(1, min(TOP_HEADS, len(effects) // 8))
    halves = [half.mean(1) for half in np.array_split(effects[:, order], 2, axis=1)]
    first, second = (set(np.argsort(-np.abs(half), kind="stable")[:top]) for half in halves)
    varies = all(np.ptp(half) > 0 for half in halves)
    correlation = float(spearmanr(*halves).statistic) if varies else None
    return Stability(top, len(first & second), correlation)
