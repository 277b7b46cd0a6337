"""Truth tables on planted activations."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from pydantic_core import to_jsonable_python as as_json

from circuits.support.errors import Unavailable
from circuits.tasks.base import BOOLEAN
from probes.measures.truth_table.design import balanced_design
from probes.measures.truth_table.gates import (
    cell_names,
    deciding,
    gate_names,
    readout_gates,
)
from probes.measures.truth_table.mlps import mlp_results
from probes.measures.truth_table.neurons import neuron_results
from tests.support import own_task, rng

VARIABLES = dict.fromkeys(("bit", "carry"), BOOLEAN)


def every_cell(variables):
    cells = product(*(range(len(values)) for values in variables.values()))
    return [dict(zip(variables, cell, strict=True)) for cell in cells]


GATES, READOUTS = (names(VARIABLES, every_cell(VARIABLES)) for names in (gate_names, readout_gates))


def design_for(bits, count):
    return balanced_design(own_task("counter", bits=bits).sample(count, rng()), VARIABLES, rng())


@pytest.fixture(scope="module")
def design():
    return design_for(12, 800)


def planted(design, *features, noise=0.05, padding=0, seed=1):
    """Activations [half, item, feature]: functions of (bit, carry, position), plus noise."""
    bit, carry = design.cells >> 1, design.cells & 1
    columns = [f(bit, carry, design.positions) for f in features] + [0 * bit] * padding
    values = np.stack(columns, 1) + rng(seed).normal(0, noise, (2, len(bit), len(columns)))
    return torch.tensor(values, dtype=torch.float32)


def groupings(design):
    return torch.tensor(np.stack([design.groupings(39, rng(half)) for half in range(2)]))


def test_gate_names_say_what_the_gates_do():
    words = {"XNOR": "==", "XOR": "!=", "NOT": "not", "AND": "and", "OR": "or"}
    variables = dict.fromkeys("ab", BOOLEAN)
    gates = gate_names(variables, every_cell(variables))
    assert len(gates) == 14
    for gate, name in gates.items():
        plain = {"a NAND b": "NOT a OR NOT b", "a NOR b": "NOT a AND NOT b"}.get(name, name)
        code = " ".join(words.get(word, word) for word in plain.split())
        assert gate == tuple(bool(eval(code, {"a": a, "b": b})) for a in (0, 1) for b in (0, 1))


def test_gates_of_a_variable_with_three_values():
    variables = {"kind": ("x", "y", "z"), "on": BOOLEAN}
    cells = every_cell(variables)
    assert cell_names(variables, cells)[:3] == ["kind=x,on=0", "kind=x,on=1", "kind=y,on=0"]
    tables = {
        name: "".join(map(str, map(int, gate)))
        for gate, name in gate_names(variables, cells).items()
    }
    assert tables["kind is y"] == "001100" and tables["NOT (kind is y)"] == "110011"
    assert tables["on"] == "010101" and tables["kind is z AND NOT on"] == "000010"
    assert len(readout_gates(variables, cells)) == 3 + 1 + 6
    assert deciding([0, 0, 1, 1, 0, 0], cells) == ["kind"]
    assert deciding([0, 0, 0, 0, 0, 1], cells) == ["kind", "on"]


def test_cells_are_balanced_within_position_and_the_halves_share_no_sequence(design):
    for half in (design.fit, design.held_out):
        cells = [(e.targets[0].query, *e.targets[0].variables.values()) for e in half]
        assert [2 * bit + carry for _, bit, carry in cells] == design.cells.tolist()
        counts = Counter(cells)
        for position in set(design.positions):
            assert len({counts[position, bit, carry] for bit in (0, 1) for carry in (0, 1)}) == 1
    states = [example.tokens[:12] for example in design.fit + design.held_out]
    assert len(set(states)) == len(states) > 300
    assert 23 not in design.positions  # the last bit never lacks a carry
    for grouping in design.groupings(3, rng()):
        assert len({tuple(np.sort(design.positions[members])) for members in grouping}) == 1


def test_too_few_states_are_a_reason_not_a_number():
    with pytest.raises(Unavailable, match="two distinct prompts"):
        design_for(2, 1)


def test_neurons_get_their_own_gate_and_noise_gets_none(design):
    layer = planted(
        design,
        lambda bit, carry, _: bit ^ carry,
        lambda bit, carry, _: bit & 1 - carry,
        lambda bit, carry, _: -carry,
        lambda bit, carry, position: position,
        padding=3000,
    )
    found = as_json(neuron_results([layer], groupings(design), GATES))
    expected = {"L0N0": "bit XOR carry", "L0N1": "bit AND NOT carry", "L0N2": "NOT carry"}
    assert found["named"] == expected
    assert found["best"]["L0N1"]["table"] == pytest.approx([0, 0, 1, 0], abs=0.03)


def test_one_bad_cell_fails_a_gate(design):
    half_hearted = planted(design, lambda bit, carry, _: bit ^ carry)
    half_hearted[1, np.flatnonzero(design.cells == 1)[::5]] = 0
    found = as_json(neuron_results([half_hearted], groupings(design), GATES))["best"]["L0N0"]
    assert np.mean([cell["mean"] for cell in found["fidelity"]]) > 0.94
    assert (found["gate"], found["nearest_gate"]) == (None, "bit XOR carry")


def test_a_perfect_score_that_chance_also_reaches_is_not_named():
    small = design_for(5, 500)
    found = as_json(
        neuron_results([planted(small, noise=1, padding=20_000)], groupings(small), GATES)
    )
    assert next(iter(found["best"].values()))["worst_cell"] == 1
    assert found["named"] == {}


def test_a_gate_that_is_new_is_told_from_one_that_was_received(design):
    def stream(*features, seed):
        return planted(design, *features, padding=8 - len(features), seed=seed)

    bit, carry = (lambda b, c, _: b), (lambda b, c, _: c)
    xor, blank = (lambda b, c, _: b ^ c), (lambda b, c, _: 0 * b)
    inputs = [stream(bit, carry, seed=1), stream(bit, carry, xor, seed=2), stream(bit, seed=3)]
    outputs = [stream(blank, blank, xor, seed=4), stream(blank, blank, xor, seed=5), stream(seed=6)]
    found = as_json(mlp_results(inputs, outputs, groupings(design), READOUTS)[0])
    assert [(mlp["gate"], mlp["role"]) for mlp in found.values()] == [
        ("bit XOR carry", "readable"),
        ("bit XOR carry", "receives"),
        (None, None),
    ]
