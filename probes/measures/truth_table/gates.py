"""Cells and gates. A cell is one assignment of the variables, the first being the highest bit."""

from collections.abc import Mapping, Sequence
from itertools import product

Gate = tuple[bool, ...]
"""A Boolean function, as its value in each cell."""

_TWO_VARIABLES = {
    "0011": "{a}",
    "0101": "{b}",
    "0110": "{a} XOR {b}",
    "0001": "{a} AND {b}",
    "0010": "{a} AND NOT {b}",
    "0100": "NOT {a} AND {b}",
    "0111": "{a} OR {b}",
    "1100": "NOT {a}",
    "1010": "NOT {b}",
    "1001": "{a} XNOR {b}",
    "1110": "{a} NAND {b}",
    "1101": "NOT {a} OR {b}",
    "1011": "{a} OR NOT {b}",
    "1000": "{a} NOR {b}",
}
_ONE_VARIABLE = {"01": "{a}", "10": "NOT {a}"}
MAX_VARIABLES = 2


def cell_names(variables: Sequence[str]) -> list[str]:
    cells = product((0, 1), repeat=len(variables))
    return [",".join(f"{v}={x}" for v, x in zip(variables, c, strict=True)) for c in cells]


def cell_of(values: Mapping[str, bool], variables: Sequence[str]) -> int:
    return sum(values[name] << i for i, name in enumerate(reversed(variables)))


def inputs_of(gate: Gate, variables: Sequence[str]) -> list[str]:
    """The variables that can change the gate's value."""
    bits = {name: 1 << i for i, name in enumerate(reversed(variables))}
    return [v for v in variables if any(on != gate[cell ^ bits[v]] for cell, on in enumerate(gate))]


def gate_names(variables: Sequence[str]) -> dict[Gate, str]:
    """Every function but the two constants."""
    names = _ONE_VARIABLE if len(variables) == 1 else _TWO_VARIABLES
    return {
        tuple(value == "1" for value in table): name.format(a=variables[0], b=variables[-1])
        for table, name in names.items()
    }


def readout_gates(variables: Sequence[str]) -> dict[Gate, str]:
    """One of each gate and its negation, since a linear readout cannot tell them apart."""
    return {gate: name for gate, name in gate_names(variables).items() if not gate[0]}
