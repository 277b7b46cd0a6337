"""Cells and gates. A cell is one assignment of the variables, and the last changes fastest."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from circuits.tasks.base import BOOLEAN

Variables = Mapping[str, Sequence[str]]
"""The names of each variable's values, as `Task.variable_values` gives them."""
Cell = Mapping[str, int]
"""The index of every variable's value."""
Gate = tuple[bool, ...]
"""A Boolean function, as its value in each of a table's cells."""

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


def cell_names(variables: Variables, cells: Sequence[Cell]) -> list[str]:
    return [",".join(f"{v}={variables[v][x]}" for v, x in cell.items()) for cell in cells]


def changed(first: Cell, second: Cell) -> list[str]:
    """The variables in which two cells differ."""
    return [name for name in first if first[name] != second[name]]


def deciding(gate: Gate, cells: Sequence[Cell]) -> list[str]:
    """The variables that change the gate somewhere, while the others keep their values."""
    pairs = combinations(zip(cells, gate, strict=True), 2)
    changes = [changed(first, second) for (first, x), (second, y) in pairs if x != y]
    return [name for name in cells[0] if [name] in changes]


def gate_names(variables: Variables, cells: Sequence[Cell]) -> dict[Gate, str]:
    """Of Boolean variables, every function but the two constants. Of others, tests for a value.

    Functions that differ only outside `cells` are one gate, which gets the simplest name.
    """
    if not _all_boolean(variables):
        tests = _value_tests(variables, cells)
        return {_negated(gate): f"NOT ({name})" for gate, name in tests.items()} | tests
    order, found = list(variables), dict[Gate, str]()
    rows = [sum(cell[name] << bit for bit, name in enumerate(reversed(order))) for cell in cells]
    for table, name in (_ONE_VARIABLE if len(order) == 1 else _TWO_VARIABLES).items():
        gate = tuple(table[row] == "1" for row in rows)
        if any(gate) and not all(gate):
            found[gate] = min(found.get(gate, name), name, key=_complexity)
    return {gate: name.format(a=order[0], b=order[-1]) for gate, name in found.items()}


def readout_gates(variables: Variables, cells: Sequence[Cell]) -> dict[Gate, str]:
    """One of each gate and its negation, since a linear readout cannot tell them apart."""
    if _all_boolean(variables):
        return {gate: name for gate, name in gate_names(variables, cells).items() if not gate[0]}
    kept: dict[Gate, str] = {}
    for gate, name in _value_tests(variables, cells).items():
        if _negated(gate) not in kept:
            kept[gate] = name
    return kept


def _complexity(template: str) -> tuple[int, bool, int]:
    """Fewer variables first, then what one threshold can compute, then the shorter."""
    return template.count("{"), "XOR" in template or "XNOR" in template, len(template)


def _all_boolean(variables: Variables) -> bool:
    return all(values == BOOLEAN for values in variables.values())


def _negated(gate: Gate) -> Gate:
    return tuple(not on for on in gate)


def _value_tests(variables: Variables, cells: Sequence[Cell]) -> dict[Gate, str]:
    """That one variable has one value, and that each variable has."""

    def words(name: str, value: int) -> str:
        if variables[name] == BOOLEAN:
            return name if value else f"NOT {name}"
        return f"{name} is {variables[name][value]}"

    tests: dict[Gate, str] = {}
    singles = [{name: x} for name, values in variables.items() for x in range(len(values))]
    for wanted in (*reversed(singles), *cells):
        gate = tuple(wanted.items() <= cell.items() for cell in cells)
        if any(gate) and not all(gate):
            tests.setdefault(gate, " AND ".join(words(*each) for each in wanted.items()))
    return tests
