"""What patching and ablation find: the effect of each component, under each setting."""

from collections.abc import Callable
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, PlainSerializer, WrapSerializer, model_validator

from probes.graph.circuit_file import UsedCircuit
from probes.graph.sites import Component
from probes.records import IfAny, NotEmpty, OrSkipped, Record
from probes.results.explanations import Words
from probes.results.study import MetricUsed
from probes.stats.estimates import Effect, Estimate

Part = TypeVar("Part")
Where = TypeVar("Where")


def _by_part(cells: Any) -> Any:
    if not (isinstance(cells, dict) and all(isinstance(cell, str) for cell in cells)):
        return cells
    nested: dict[str, dict[str, Any]] = {}
    for cell, effect in cells.items():
        part, _, place = cell.partition("@")
        nested.setdefault(part, {})[place] = effect
    return nested


def _as_cells(nested: Any, dump: Callable[[Any], Any]) -> Any:
    return {f"{part}@{at}": x for part, row in dump(nested).items() for at, x in row.items()}


ByPlace = Annotated[
    dict[Part, dict[Where, Effect]], BeforeValidator(_by_part), WrapSerializer(_as_cells)
]
"""In JSON, one key such as `L2H3@1` stands for both the part and the place."""
NamedLayer = Annotated[
    int, BeforeValidator(lambda name: str(name).removeprefix("L")), PlainSerializer("L{}".format)
]


class Screen(Record):
    """What `--screen` chose, and how far it can be trusted."""

    top: list[Component]
    """Measured because of their estimates, the most promising first."""
    sampled: list[Component]
    """Measured because they were drawn at random from the others."""
    unmeasured: int
    largest_sampled: float
    """The largest size of an exact effect in the sample."""
    large_in_sample: list[Component]
    """Those whose exact effects reach the naming threshold."""
    missed_at_most: int
    """With 95% confidence, no more of the unmeasured components have effects that large."""
    estimated_in: str
    """The metric of the estimates: `kl` for any metric that compares with the intact model."""
    estimates: dict[Component, float]
    """For every head and MLP. These are not measurements."""


class Sweep(Record):
    components: NotEmpty[dict[Component, Effect]]
    named: list[Component]
    """The largest effect first."""
    screen: IfAny[Screen] = None
    """With one, `components` has only those that were measured."""
    neurons: IfAny[NotEmpty[dict[Component, Effect]]] = None

    @model_validator(mode="after")
    def _names_only_what_it_measured(self) -> Self:
        for name in set(self.named) - set(self.components):
            raise ValueError(f"named has {name}, which components lacks")
        return self


class ResidualMap(Record):
    distances: list[int]
    cells: ByPlace[NamedLayer, int]
    """The stream entering each layer, at each distance from the query."""
    named: list[str]


class PatchingSweep(Sweep):
    residual: IfAny[ResidualMap] = None
    by_position: IfAny[ByPlace[Component, int]] = None
    """A component's output, patched only at the token this far before the query."""
    by_span: IfAny[ByPlace[Component, str]] = None
    positions: IfAny[dict[int, Words]] = None
    spans: IfAny[dict[str, Words]] = None


class PatchedFamily(Record):
    threshold: float
    noising: PatchingSweep
    denoising: IfAny[PatchingSweep] = None


class Stability(Record):
    """How far two halves of the pairs agree on the heads with the largest effects."""

    top: int
    shared: int
    spearman: float | None


class PatchingResult(PatchingSweep):
    """Its own sweep is noising on the task's first family."""

    family: str
    stability: OrSkipped[Stability]
    families: dict[str, PatchedFamily]


class JointEffect(Effect):
    members: tuple[Component, ...]
    sum_of_singles: IfAny[Estimate] = None
    """None unless each member was measured alone."""


class AblationSweep(Sweep):
    references: int
    sets: dict[str, JointEffect]
    accuracy_with_everything_ablated: Estimate | None


class AblationResult(Record):
    method: str
    threshold: float
    components: dict[Component, Effect]
    """Under the first method, as is `named`."""
    named: list[Component]
    methods: dict[str, AblationSweep]
    sets_under_corrupt: IfAny[dict[str, JointEffect]] = None
    """The same sets under corrupt-prompt ablation, if that was not among the methods."""
    circuit: IfAny[UsedCircuit] = None

    def sets_by_method(self) -> dict[str, dict[str, JointEffect]]:
        own = {method: sweep.sets for method, sweep in self.methods.items()}
        return own | ({"corrupt": self.sets_under_corrupt} if self.sets_under_corrupt else {})


class UnderMetric(Record):
    metric: MetricUsed
    threshold: float
    components: dict[Component, Effect]
    hold: list[Component]
    """Named under this metric too, with an effect in the same direction."""
    fail: list[Component]


OtherMetrics = dict[str, NotEmpty[dict[str, UnderMetric]]]
"""By probe and then by metric, for each probe's first setting."""
