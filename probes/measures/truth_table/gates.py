"""Cells and gates. A cell is one assignment of the variables, and the last changes fastest."""

from collections.abc import Mapping, Sequence
from itertools import product

from circuits.tasks.base import BOOLEAN

Variables = Mapping[str, Sequence[str]]
"""The names of each variable's values, as `Task.variable_values` gives them."""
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
MAX_VARIABLES, MAX_CELLS = 2, 32


def cells_of(variables: Variables) -> list[dict[str, int]]:
    """Each cell, in order, as the index of every variable's value."""
    cells = product(*(range(len(values)) for values in variables.values()))
    return [dict(zip(variables, cell, strict=True)) for cell in cells]


def cell_names(variables: Variables) -> list[str]:
    cells = cells_of(variables)
    return [",".join(f"{v}={variables[v][x]}" for v, x in cell.items()) for cell in cells]


def cell_of(values: Mapping[str, int], variables: Variables) -> int:
    cell = 0
    for name, possible in variables.items():
        cell = cell * len(possible) + values[name]
    return cell


def deciding(outcomes: Sequence[int], variables: Variables) -> list[str]:
    """The variables that can change a function, such as a gate, from its outcome in each cell."""
    cells = list(zip(cells_of(variables), outcomes, strict=True))
    return [
        name
        for name in variables
        if any(own != outcomes[cell_of(cell | {name: 0}, variables)] for cell, own in cells)
    ]


def gate_names(variables: Variables) -> dict[Gate, str]:
    """Of Boolean variables, every function but the two constants. Of others, tests for a value."""
    if not _all_boolean(variables):
        tests = _value_tests(variables)
        return {_negated(gate): f"NOT ({name})" for gate, name in tests.items()} | tests
    order = list(variables)
    names = _ONE_VARIABLE if len(variables) == 1 else _TWO_VARIABLES
    return {
        tuple(value == "1" for value in table): name.format(a=order[0], b=order[-1])
        for table, name in names.items()
    }


def readout_gates(variables: Variables) -> dict[Gate, str]:
    """One of each gate and its negation, since a linear readout cannot tell them apart."""
    if _all_boolean(variables):
        return {gate: name for gate, name in gate_names(variables).items() if not gate[0]}
    kept: dict[Gate, str] = {}
    for gate, name in _value_tests(variables).items():
        if _negated(gate) not in kept:
            kept[gate] = name
    return kept


def _all_boolean(variables: Variables) -> bool:
    return all(values == BOOLEAN for values in variables.values())


def _negated(gate: Gate) -> Gate:
    return tuple(not on for on in gate)


def _value_tests(variables: Variables) -> dict[Gate, str]:
    """That one variable has one value, and that each variable has."""

    def words(name: str, value: int) -> str:
        if variables[name] == BOOLEAN:
            return name if value else f"NOT {name}"
        return f"{name} is {variables[name][value]}"

    cells, tests = cells_of(variables), dict[Gate, str]()
    singles = [{name: x} for name, values in variables.items() for x in range(len(values))]
    for wanted in (*reversed(singles), *cells):
        gate = tuple(wanted.items() <= cell.items() for cell in cells)
        if not all(gate):
            tests.setdefault(gate, " AND ".join(words(*each) for each in wanted.items()))
    return tests
