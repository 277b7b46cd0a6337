"""A circuit search's results, whether it chose heads and MLPs or the edges between them."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Discriminator, Tag, WrapSerializer, model_serializer

from circuits.models.layers.sizes import Sizes
from probes.graph.circuit import Circuit
from probes.graph.circuit_file import Origin
from probes.graph.sites import Component, Edge
from probes.records import IfAny, NotEmpty, OrSkipped, Record
from probes.results.account import Account
from probes.results.explanations import Attribution, Formation, Interchange, NodeLabel, Role
from probes.results.study import Calibration, Compared, Flags, Provenance, Result, Studied
from probes.stats.estimates import Effect, Estimate, Headline

Level = Literal["nodes", "edges"]
OfEdge = TypeVar("OfEdge")


class Performance(Record):
    """How well a circuit stands in for the model. What was not measured is None."""

    faithfulness: Estimate
    """The metric, on a scale from 0 for the empty circuit to 1 for the model."""
    kl_removed: Estimate | None
    """1 less the circuit's KL divergence from the model over the empty circuit's."""
    agreement: Estimate | None
    """How often the circuit's top-1 token is the model's."""
    kl: Estimate | None
    metric: Estimate
    accuracy: Estimate


class FullPerformance(Performance):
    """As a judge gives it."""

    kl_removed: Estimate
    agreement: Estimate
    kl: Estimate


class Bar(Record):
    """What a circuit of edges must reach to suffice, under each ablation."""

    kl_removed: float
    faithfulness: IfAny[float] = None
    """If there is one, faithfulness must lie between this and as much above 1."""

    def is_met(self, found: FullPerformance) -> bool:
        close = self._allows(abs(found.faithfulness.mean - 1))
        return close and found.kl_removed.mean >= self.kl_removed

    def is_surely_met(self, found: FullPerformance) -> bool:
        """By the whole of each interval, since the examples that chose a circuit flatter it."""
        furthest = max(1 - found.faithfulness.low, found.faithfulness.high - 1)
        return self._allows(furthest) and found.kl_removed.low >= self.kl_removed

    def _allows(self, unfaithfulness: float) -> bool:
        return self.faithfulness is None or unfaithfulness <= 1 - self.faithfulness


class SizedCircuit(Performance):
    size: int
    edges: IfAny[list[Edge]] = None
    """Given for the points of a curve of edges, up to the size of the chosen circuit."""
    circuit: IfAny[list[Component]] = None
    """Given for a random circuit of heads and MLPs."""


class WorstExample(Record):
    prompt: str
    """Up to the scored position where the circuit is furthest from the model."""
    kl: float
    model_says: str
    circuit_says: str


class UnderAblation(Record):
    examples: int
    alone: Performance
    removed: Performance
    nothing: IfAny[Performance] = None
    """The empty circuit."""


class Unseen(Headline):
    """The circuit alone, on prompts of the templates and words that its search never saw."""

    examples: int
    by_ablation: dict[str, OrSkipped[Performance]]


class Split(Record):
    """A pair file's row numbers, as the audit counts them, or else the examples' indices."""

    chose: list[int]
    judged: list[int]
    left_out: list[int]
    """Each shares a prompt with an example that chose the circuit, or with one that judges it."""
    held_out: bool
    """Whether the judged examples are known to have had no say in the circuit."""


class Evaluation(Record):
    faithfulness: Estimate
    """That of `alone`, as are the next two. Each is the worst under any of the `ablations`."""
    kl_removed: Estimate | None
    agreement: Estimate | None
    ablations: NotEmpty[list[str]]
    """Those that it had to hold under. `by_ablation` has each of them, and some others too."""
    hardest: str
    """The one under which it removes the least KL. It is that of `intact`, `nothing`, the random
    circuits, the worst examples and the conditions."""
    control_examples: IfAny[int] = None
    """If `removed`, the other sizes and the random circuits were run on only so many examples."""
    intact: Performance
    alone: Performance
    removed: Performance
    """The model without the circuit. What `only_kept` keeps stays in. Of several ablations,
    this is under the one that leaves the most."""
    only_kept: IfAny[Performance] = None
    """For heads and MLPs: what was not searched, with nothing that was found."""
    nothing: Performance
    curve: list[SizedCircuit]
    random_circuits: list[SizedCircuit]
    worst_examples: list[WorstExample]
    by_ablation: dict[str, OrSkipped[UnderAblation]]
    faithfulness_by_condition: IfAny[OrSkipped[Compared]] = None
    unseen: IfAny[OrSkipped[Unseen]] = None
    split: Split | None

    @property
    def held_out(self) -> bool:
        return self.split is not None and self.split.held_out


class SearchRecord(Record):
    method: str | None
    """None for a circuit from a file."""
    examples: int
    held_out_examples: int
    references: int
    bar: IfAny[Bar] = None
    """For edges. Heads and MLPs must keep `--target` of the faithfulness."""
    meets_bar: bool
    """On the examples that judged the circuit."""
    when_chosen: IfAny[Performance] = None
    """On the examples that chose it."""
    # For a circuit from a file:
    found_in: IfAny[str] = None
    """The model that the file names."""
    same_weights: IfAny[bool] = None
    """Whether that model is this one, if the file has a digest of its weights."""
    before: IfAny[Headline] = None
    """Its figures when it was found, if the file has them."""
    before_ablations: IfAny[list[str]] = None
    """Those that they are the worst of."""
    # For heads and MLPs:
    components: IfAny[int] = None
    kept_mlps: IfAny[bool] = None
    kept_accuracy: IfAny[bool] = None
    exhaustive: IfAny[bool] = None
    order: IfAny[list[Component]] = None


def _with_ends(effects: dict[Edge, Any], dump: Callable[[Any], Any]) -> Any:
    return {
        name: effect
        | {"from": edge.sender.name, "to": edge.target, "into": edge.port or None}
        | ({"at": edge.at} if edge.at else {})
        for edge, (name, effect) in zip(effects, dump(effects).items(), strict=True)
    }


ByEdge = Annotated[dict[Edge, OfEdge], WrapSerializer(_with_ends)]


class PatchedPaths(Record):
    """The edges within a circuit of heads and MLPs."""

    threshold: float
    named: list[Edge]
    effects: ByEdge[Effect]


class EdgeEffect(Estimate):
    """What the circuit's metric loses without this edge."""

    kl: Estimate
    """What the circuit's KL divergence from the model gains without it."""
    per_example: list[float]


class KeptEdges(Record):
    named: NotEmpty[list[Edge]]
    """The circuit's edges, the best first."""
    total: int
    """How many edges the model has, each counted once whatever its places."""
    examples: int
    """On how many held-out examples the effects were measured."""
    ablation: str
    """And under which."""
    effects: ByEdge[EdgeEffect]
    idle: list[Edge]
    """Those whose sender has no way in from the input, so that they carry nothing of it."""


def _of_search(edges: Any) -> str:
    paths = "threshold" in edges if isinstance(edges, dict) else isinstance(edges, PatchedPaths)
    return "<nodes>" if paths else "<edges>"


Edges = Annotated[
    Annotated[KeptEdges, Tag("<edges>")] | Annotated[PatchedPaths, Tag("<nodes>")],
    Discriminator(_of_search),
]


class Areas(Record):
    """By which the MIB benchmark scores a ranking of edges."""

    cpr: float
    """The area under faithfulness, with edges ranked by their signed scores."""
    cmd: float
    """The area under |1 - faithfulness|, with edges ranked by their absolute scores."""
    shares: tuple[float, ...]
    by_signed_score: list[float]
    """The faithfulness at each share, as is `by_absolute_score`."""
    by_absolute_score: list[float]
    scored: bool
    """False for a circuit without scores, which is used whole at every larger share below 1."""


class Witness(Record):
    """A state that the circuit gets right, and gets wrong without one of its edges."""

    state: int
    """Its place among the task's states. For the counter, that is N."""
    prompt: str


class RepairRound(Record):
    edges: int
    hard_states: int
    checked: int
    """How many states were run before some were wrong or, in the last round, all of them."""


class Proof(Record):
    states: int
    wrong: int
    """On how many the circuit alone is wrong. The model is wrong on each of those too."""
    least_margin: float
    """Among the states that it gets right."""
    rounds: list[RepairRound]
    witnesses: dict[Edge, Witness]


class ScoredGraph(Record):
    """What `mib.json` is written from."""

    sizes: Sizes
    scores: list[float] | None = None
    """For each edge, in the order of `EdgeGraph`."""


class FoundCircuit(Evaluation):
    level: Level
    circuit: tuple[Component, ...]
    """The heads and MLPs that it keeps, or that its edges join."""
    search: SearchRecord
    origin: Origin
    edges: OrSkipped[Edges]
    calibration: IfAny[Calibration] = None
    graph: ScoredGraph | None
    # For edges:
    kept_neurons: IfAny[list[Component]] = None
    """Of a circuit from a file. An MLP with some of these keeps no other neuron, except in the
    model with the circuit `removed`, and in the random circuits."""
    places: IfAny[list[str]] = None
    """Into which the prompts are divided, in their usual order, if the edges hold at places."""
    shown_places: IfAny[list[tuple[str, str]]] = None
    """One held-out prompt, as each token's text and its place."""
    other_orders: IfAny[list[tuple[str, str]]] = None
    """Pairs of places. The second can attend to the first in some prompt, but not in that one."""
    per_head: IfAny[bool] = None
    """Set if, under grouped queries, an edge into K or V reaches one head alone."""
    areas: IfAny[Areas] = None
    exact: IfAny[Proof] = None
    # For heads and MLPs:
    found: IfAny[list[Component]] = None
    kept: IfAny[list[Component]] = None
    """What was never searched. Together with what was `found`, it is the circuit."""
    attribution: IfAny[OrSkipped[Attribution]] = None
    interchange: IfAny[OrSkipped[Interchange]] = None
    nodes: IfAny[dict[Component, NodeLabel]] = None
    formation: IfAny[OrSkipped[Formation]] = None

    @property
    def searched(self) -> list[Component]:
        """Its heads and MLPs, but for those that were `kept` without a search."""
        return [component for component in self.circuit if component not in (self.kept or ())]

    def as_circuit(self) -> Circuit:
        if not isinstance(self.edges, KeptEdges):
            return Circuit(self.circuit)
        edges = {"edges": [*map(str, self.edges.named)], "per_head": bool(self.per_head)}
        return Circuit.given(edges).plus(self.kept_neurons or ())


class NoCircuit(Record):
    level: Level
    circuit: tuple[()] = ()
    no_circuit: str
    """The reason."""
    curve: list[SizedCircuit] = []  # noqa: RUF012 (pydantic copies it)
    """What some sizes reached on held-out examples, in files whose search gave up."""
    areas: IfAny[Areas] = None
    """A file's ranking has them even if no circuit can be cut from it."""
    split: IfAny[Split] = None

    @model_serializer(mode="wrap")
    def _with_what_is_skipped(self, dump: Callable[[Any], Any]) -> Any:
        parts = ["faithfulness", "kl_removed", "agreement", "edges"]
        parts += ["attribution", "interchange", "formation"] * (self.level == "nodes")
        return dump(self) | {part: {"skipped": self.no_circuit} for part in parts}


class SearchFlags(Flags):
    ablation: str
    target: float
    size: int | None
    evaluate: str | None


class SearchProvenance(Provenance):
    flags: SearchFlags


class Searched(Studied, Result):
    kind: Literal["circuit"] = "circuit"
    run: SearchProvenance


class CircuitResult(FoundCircuit, Searched):
    explanation: IfAny[OrSkipped[Account]] = None
    roles: IfAny[OrSkipped[dict[Component, Role]]] = None


class NoCircuitResult(NoCircuit, Searched):
    pass


SearchResult = CircuitResult | NoCircuitResult
