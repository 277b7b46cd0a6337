"""Causal tests of a truth table. That a gate can be read from an MLP does not show that it acts.

A readout can succeed on something that merely goes along with the gate in ordinary prompts. In the
counter, the successor's bits so far give away the carry whenever the source bit is 1.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.tasks.examples import Example, Pair
from probes.engine import Given, Intervention
from probes.engine.metrics import LOGIT_DIFFERENCE
from probes.graph.places import AT_QUERY
from probes.graph.sites import Component
from probes.measures.truth_table.design import Design
from probes.measures.truth_table.fitting import GateReader, Grouping
from probes.measures.truth_table.gates import Cell, Gate, changed, deciding
from probes.measures.truth_table.null import FIDELITY
from probes.results.truth_tables import InputTest, OnHeldOut, Support, TableTest
from probes.stats import statistics
from probes.stats.samples import Units
from probes.study.scored_pairs import ScoredPairs
from probes.study.study import Study

MIN_PAIRS = 8


def support(
    study: Study,
    mlp: Component,
    gate: Gate,
    table: Sequence[Cell],
    fit: Float[Tensor, "item d_model"],
    cells: Grouping,
) -> Support:
    """Does the MLP's gate respond to each of its inputs, and does the answer depend on that?"""
    inputs = {
        name: _test_input(study, mlp, gate, table, _flipping(study, gate, table, name), fit, cells)
        for name in deciding(gate, table)
    }
    doubt = _doubt(inputs)
    reason = doubt or "it follows each input, and patching it moves the answer"
    return Support(supported=not doubt, reason=reason, inputs=inputs)


def _doubt(inputs: dict[str, InputTest | None]) -> str | None:
    for variable, test in inputs.items():
        if test is None:
            return f"no minimal pairs flip it through {variable} alone"
        if test.follows.mean < FIDELITY:
            return f"it does not follow a change of {variable} alone"
        if not test.passes:
            return f"patching it does not carry a change of {variable}"
    return None if inputs else "no variable changes it alone"


def _flipping(study: Study, gate: Gate, table: Sequence[Cell], variable: str) -> list[Pair]:
    def flips(clean: Example, corrupt: Example) -> bool:
        first, second = (example.targets[0].variables for example in (clean, corrupt))
        if first not in table or second not in table or changed(first, second) != [variable]:
            return False
        return gate[table.index(first)] != gate[table.index(second)]

    return [
        Pair(*sides)
        for family in study.families.values()
        for sides in zip(family.clean, family.corrupt, strict=True)
        if flips(*sides)
    ]


def _test_input(
    study: Study,
    mlp: Component,
    gate: Gate,
    table: Sequence[Cell],
    pairs: Sequence[Pair],
    fit: Float[Tensor, "item d_model"],
    cells: Grouping,
) -> InputTest | None:
    if len(pairs) < MIN_PAIRS:
        return None
    scored = ScoredPairs(study.engine, pairs, Units(range(len(pairs))), LOGIT_DIFFERENCE)
    both = [*scored.clean, *scored.corrupt]
    outputs = study.engine.at_queries(both, [mlp.tap])[mlp.tap]
    read = GateReader(fit, outputs).read(torch.tensor([gate]), cells)[0].numpy()
    truth = [gate[table.index(each.targets[0].variables)] for each in both]
    follows = statistics.proportion((read == truth).reshape(2, -1).all(0))
    effect = scored.noising.patch({mlp: Intervention((mlp,), AT_QUERY)})[mlp]
    passes = follows.mean >= FIDELITY and effect.named and effect.mean > 0
    return InputTest(follows=follows, effect=effect, passes=passes)


def replace_by_tables(
    study: Study, design: Design, outputs: list[Float[Tensor, "half item d_model"]]
) -> list[TableTest]:
    """At each held-out query, swap an MLP's output for its cell's mean, or for the overall mean."""
    engine, cells = study.engine, torch.tensor(design.cells)
    mlps = [Component("mlp", layer) for layer in range(len(outputs))]
    interventions = [Intervention((mlp,), AT_QUERY) for mlp in mlps]
    tables = [torch.stack([fit[cells == c].mean(0) for c in cells.unique()]) for fit, _ in outputs]
    study.announce("intact model", 0.1)
    intact, replaced = engine.score(design.held_out), []
    for name in ("table", "mean"):
        study.announce(f"replacing each MLP by its {name}", 0.225)
        rows = [t[cells] if name == "table" else t.mean(0).expand(len(cells), -1) for t in tables]
        given = Given({mlp.tap: vectors for mlp, vectors in zip(mlps, rows, strict=True)})
        replaced.append(engine.sweep(design.held_out, interventions, given, top1=True))
    by_table, by_mean = replaced
    threshold = study.with_metric(LOGIT_DIFFERENCE).first_family.threshold

    def performance(margin: np.ndarray, right: np.ndarray) -> OnHeldOut:
        return OnHeldOut(
            logit_difference=statistics.mean_estimate(margin), accuracy=statistics.proportion(right)
        )

    def test(layer: int) -> TableTest:
        floor = by_mean.metric[layer]
        lost = intact.metric - floor
        restored = statistics.ratio_estimate(by_table.metric[layer] - floor, lost)
        return TableTest(
            intact=performance(intact.metric, intact.right),
            table=performance(by_table.metric[layer], by_table.right[layer]),
            mean=performance(floor, by_mean.right[layer]),
            survives=restored if abs(lost.mean()) >= threshold else None,
        )

    return [test(mlp.layer) for mlp in mlps]
