"""Which Boolean function of the task's variables each MLP and neuron holds."""

from typing import Literal

from probes.graph.sites import Component
from probes.records import IfAny, NotEmpty, Record
from probes.stats.estimates import Estimate


class NullSummary(Record):
    """Of the best worst-cell fidelity under shuffled labels."""

    shuffles: int
    median: float
    percentile_95: float


class InputTest(Record):
    """On minimal pairs in which one variable alone changes, and the gate changes with it."""

    follows: Estimate
    """How often the gate is read rightly from the MLP's output in both prompts."""
    effect: Estimate
    """Of patching the MLP's output at the query, in logits."""
    passes: bool


class Support(Record):
    supported: bool
    reason: str
    inputs: dict[str, InputTest | None]
    """For each variable that the gate depends on. None if the task has too few such pairs."""


class OnHeldOut(Record):
    logit_difference: Estimate
    accuracy: Estimate


class TableTest(Record):
    """The model as it is, with the MLP's output replaced by its table, and by its overall mean."""

    intact: OnHeldOut
    table: OnHeldOut
    mean: OnHeldOut
    survives: IfAny[Estimate] = None
    """The share of what the mean loses that the table restores, if the mean loses enough."""


class GateReading(Record):
    """How well a gate is read in each cell: from the MLP's input, its output and their sum."""

    before: NotEmpty[list[Estimate]]
    output: NotEmpty[list[Estimate]]
    after: NotEmpty[list[Estimate]]
    p: float
    gain_q: float


class MlpReading(Record):
    gate: str | None
    nearest_gate: str | None
    role: Literal["computes", "readable", "receives", "undecided"] | None
    worst_cell: float
    table: list[float]
    readable: list[str]
    """The gates that can be read after this MLP and not before, with no causal support."""
    receives: list[str]
    gates: dict[str, GateReading]


class MlpTable(MlpReading):
    computes: list[str]
    """The gates that are new after this MLP, and have causal support."""
    support: dict[str, Support]
    causal: TableTest


class NeuronTable(Record):
    gate: str | None
    nearest_gate: str | None
    table: list[float]
    fidelity: list[Estimate]
    worst_cell: float
    p: float


class EveryNeuron(Record):
    """Neuron i of layer l is at `l * per_layer + i`."""

    per_layer: int
    nearest_gate: list[str | None]
    table: list[list[float]]
    """By cell and then by neuron, as is `fidelity`."""
    fidelity: list[list[float]]


class NeuronResults(Record):
    count: int
    null: NullSummary
    named: dict[Component, str | None]
    """The gate of each neuron that passes."""
    best: dict[Component, NeuronTable]
    all: EveryNeuron


class TruthTableResult(Record):
    variables: tuple[str, ...]
    cells: list[str]
    empty_cells: int
    """How many combinations of the variables' values were left out, for lack of prompts."""
    prompts: int
    items_per_cell: int
    enough_prompts: bool
    positions: list[int]
    required_fidelity: float
    mlps: dict[Component, MlpTable]
    null: NullSummary
    neurons: NeuronResults
