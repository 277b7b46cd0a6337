"""What a swap is judged against, and tables and swaps in which some cells are empty."""

from collections import Counter
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from circuits.models.loading.by_name import built_subject
from circuits.models.small.architecture import untrained_twin
from circuits.tasks.base import BOOLEAN
from circuits.tasks.examples import Example, Target
from probes.engine import make_engine
from probes.explain import interchange
from probes.explain.swaps import Swapping
from probes.graph.sites import Component
from probes.measures import truth_table
from probes.measures.truth_table.design import balanced_design
from probes.measures.truth_table.gates import deciding, gate_names
from probes.results.explanations import SwapRates
from probes.stats.statistics import proportion
from probes.study.study import Study
from tests.support import rng

BITS = 7
WORKING = [Component.parse(name) for name in ("L0H0", "L1H0")]


def study_of(subject, model=None):
    return Study.posed(make_engine(model or subject.model), subject.pose(), 0, 48)


def swapped(study, circuit):
    return interchange.run(study, circuit, make_engine(untrained_twin(study.engine.model, 1)))


def verdicts(study, circuit):
    return {name: x.holds for name, x in swapped(study, circuit).variables.items()}


def rates(change, stay, count=100):
    change, stay = (
        proportion([i < share * count for i in range(count)]) for share in (change, stay)
    )
    return SwapRates(accuracy=stay, when_it_should_change=change, when_it_should_stay=stay)


def test_the_bar_is_a_share_of_the_models_own_rate_and_above_chance():
    assert rates(0.75, 0.78).hold(rates(0.78, 0.78))
    assert not rates(0.75, 0.78).hold(rates(1, 1))
    assert not rates(0.78, 0.6).hold(rates(0.78, 0.78))
    assert not rates(0.52, 0.52).hold(rates(0.52, 0.52))


def test_a_control_that_is_barely_above_chance_voids_nothing():
    assert rates(0.56, 0.56, 1000).beat_chance
    assert not rates(0.97, 0.97).voided_by(rates(0.56, 0.56, 1000))
    assert rates(0.97, 0.97).voided_by(rates(0.8, 0.8))


def test_a_model_whose_top_token_is_never_an_answer_still_holds_its_variables():
    subject = built_subject(BITS)
    subject.model.unembed.b_U.data[2] += 1000  # the separator
    study = study_of(subject)
    assert not study.scores.right.any()
    assert verdicts(study, WORKING) == {"bit": True, "carry": True}


@pytest.mark.slow
def test_decoys_and_an_untrained_model_hold_nothing():
    subject = built_subject(BITS)
    heads = [Component("head", 0, head) for head in range(1, subject.model.cfg.n_heads)]
    for decoy in (*heads, Component.parse("L1H1")):
        found = swapped(study_of(subject), [decoy]).variables
        assert all(x.sites_tried[decoy,] < 0.6 for x in found.values())
    untrained = study_of(subject, untrained_twin(subject.model, 0))
    assert verdicts(untrained, WORKING) == {"bit": False, "carry": False}


@pytest.fixture
def without_a_carry_into_a_one(monkeypatch):
    subject = built_subject(BITS)
    kind = type(subject.pose())
    every = kind.table_examples

    def three_cells(task, count, generator):
        targets = ((x, target) for x in every(task, count, generator) for target in x.targets)
        return [x.scored_on(t) for x, t in targets if t.variables != {"bit": 1, "carry": 1}]

    monkeypatch.setattr(kind, "table_examples", three_cells)
    return study_of(subject)


def test_swaps_skip_only_the_empty_cell(without_a_carry_into_a_one):
    found = swapped(without_a_carry_into_a_one, WORKING)
    assert (found.empty_cells, found.not_swapped) == (1, [])
    for variable, site in zip(("bit", "carry"), WORKING, strict=True):
        located = found.variables[variable]
        assert (located.site, located.holds, located.accuracy.mean) == ((site,), True, 1)
        assert list(located.by_cell) == ["bit=0,carry=0", "bit=0,carry=1", "bit=1,carry=0"]


def test_a_table_skips_only_the_empty_cell(without_a_carry_into_a_one):
    with torch.no_grad():
        found = truth_table.run(without_a_carry_into_a_one)
    assert (len(found.cells), found.empty_cells) == (3, 1)
    # These are `bit AND NOT carry` and `NOT bit AND carry`, where the two are never both on.
    assert found.neurons.model_dump(mode="json")["named"] == {"L1N0": "bit", "L1N1": "carry"}


def test_gates_that_differ_only_in_an_empty_cell_get_the_simplest_name():
    variables = dict.fromkeys("ab", BOOLEAN)
    cells = [{"a": 0, "b": 0}, {"a": 0, "b": 1}, {"a": 1, "b": 0}]
    names = {"".join(str(int(x)) for x in k): v for k, v in gate_names(variables, cells).items()}
    assert names == {
        **{"001": "a", "010": "b", "011": "a OR b"},
        **{"110": "NOT a", "101": "NOT b", "100": "a NOR b"},
    }
    assert deciding((False, True), [{"a": 0, "b": 0}, {"a": 1, "b": 1}]) == []


@given(st.sets(st.sampled_from(list(product(range(3), range(2)))), min_size=2))
def test_no_swap_leads_to_an_empty_cell_and_each_is_as_common_as_its_reverse(cells):
    variables = {"a": "xyz", "b": BOOLEAN}
    examples = [
        Example((a, b, copy), (Target(2, 0, 1, variables={"a": a, "b": b}),))
        for (a, b), copy in product(cells, range(12))
    ]
    design = balanced_design(examples, variables, rng())
    assert [tuple(cell.values()) for cell in design.table] == sorted(cells)
    donors = Swapping(None, "a", design).donors(rng())
    moves = Counter(
        (item.tokens[:2], (design.fit[donor].tokens[0], item.tokens[1]))
        for item, donor in zip(design.fit, donors, strict=True)
    )
    assert {after for _, after in moves} == cells
    assert all(moves[before, after] == moves[after, before] for before, after in list(moves))
