"""Activation patching: how much of the metric moves with one component's output?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

from probes.engine import Donors
from probes.graph.sites import Component
from probes.measures import positions, screening
from probes.records import Skipped
from probes.results.study import Setting
from probes.results.sweeps import PatchedFamily, PatchingResult, PatchingSweep, Stability
from probes.stats.effects import EffectTable
from probes.study.options import PatchingOptions
from probes.study.scored_pairs import Direction
from probes.study.study import Study

TOP_HEADS = 10


def run(
    study: Study,
    options: PatchingOptions,
    neurons: Sequence[Component] = (),
    screen: int | None = None,
) -> tuple[PatchingResult, list[tuple[Setting, EffectTable[Component]]]]:
    """Also each sweep's samples, from which its effects by condition can be found."""
    steps = len(study.families) * (1 + options.denoise)
    share = 1 / (steps * (1 + options.residual + options.by_position + bool(neurons)))

    def patch(label: str, direction: Direction) -> tuple[PatchingSweep, EffectTable[Component]]:
        study.announce(label, share)
        examples, donors = direction.examples, Donors(direction.donors)
        listed = screening.shortlist(study, screen, examples, donors, label, direction.restores)
        table = replace(direction.patch_each(listed.components), unmeasured=listed.unmeasured)
        residual, by_neuron, where = None, None, {}
        if options.residual:
            study.announce(f"{label}, residual stream", share)
            residual = positions.residual_map(direction)
        if neurons:
            study.announce(f"{label}, neurons", share)
            by_neuron = dict(direction.patch_each(neurons))
        if options.by_position:
            chosen = positions.components_to_place(
                options.position_of, table, study.engine.components
            )
            where = positions.by_position(study, direction, chosen, label, share)
        sweep = PatchingSweep(
            components=dict(table),
            named=table.named,
            screen=listed.judged_by(table),
            neurons=by_neuron,
            residual=residual,
            **where,
        )
        return sweep, table

    tables: dict[Setting, EffectTable[Component]] = {}

    def measure(setting: Setting, direction: Direction) -> PatchingSweep:
        label, kind = (
            f"{setting.name} pairs, {setting.kind}",
            tuple[PatchingSweep, EffectTable[Component]],
        )
        sweep, tables[setting] = study.journal.step(label, kind, lambda: patch(label, direction))
        return sweep

    families = {
        name: PatchedFamily(
            threshold=pairs.threshold,
            noising=measure(Setting("noising", name), pairs.noising),
            denoising=measure(Setting("denoising", name), pairs.denoising)
            if options.denoise
            else None,
        )
        for name, pairs in study.families.items()
    }
    name, first = next(iter(families.items()))
    stability = _stability(study, tables[Setting("noising", name)])
    result = PatchingResult(
        **vars(first.noising), family=name, stability=stability, families=families
    )
    return result, [*tables.items()]


def _stability(study: Study, table: EffectTable[Component]) -> Stability | Skipped:
    """The halves are random, since a file's rows are often sorted by template."""
    if table.unmeasured:
        return Skipped(skipped="a screen chose the heads on all of the pairs")
    effects = table.effects[[table.names.index(head) for head in study.engine.heads]].values
    if effects.shape[1] < 2:
        return Skipped(skipped="one pair cannot be halved")
    order = study.rng("halves").permutation(effects.shape[1])
    top = max(1, min(TOP_HEADS, len(effects) // 8))
    halves = [half.mean(1) for half in np.array_split(effects[:, order], 2, axis=1)]
    first, second = (set(np.argsort(-np.abs(half), kind="stable")[:top]) for half in halves)
    varies = all(np.ptp(half) > 0 for half in halves)
    correlation = float(spearmanr(*halves).statistic) if varies else None
    return Stability(top=top, shared=len(first & second), spearman=correlation)
