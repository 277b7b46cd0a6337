"""What a model's parts read, hold and write."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, PlainSerializer

from probes.graph.sites import Component
from probes.records import IfAny, NotEmpty, Record
from probes.results.account import Rule
from probes.stats.estimates import Estimate, Judged, Rate

FOCUSED = 0.2
"""With less of its attention on any one thing, a head is not said to read it."""
NEEDED = "needed tokens"
"""The place, in a head's role, of all the tokens that a task calls an answer's sources."""
CHANCE = 0.5
"""A swap and its reverse are equally common, so a model that ignores the prompt gets at most this
share right of those that should change the answer."""
HOLDS = 0.9
"""A site holds a variable if swaps are right this often, relative to the model's own answers with
nothing swapped: among those that should change the answer and among those that should not."""


class Words(Record):
    """What stands at a distance or in a span, over all the prompts."""

    words: list[str]
    """The commonest texts there."""
    distinct: int
    prompts: int
    """How many prompts have this place at all. In the others, patching it does nothing."""


class Acts(Words):
    kind: str
    detail: IfAny[str | int] = None
    """A span's name, or a distance."""
    family: str
    donors: Literal["corrupt", "other"]
    effect: Estimate
    """Of patching the component at that token alone."""
    pairs: int


class Reads(Rule, Words):
    """The rule that fits a head's attention best. Unlike an explanation's, it is not forced."""

    mass: Estimate
    most_attended: Rate
    """How often it is the most attended token. The first, where idle heads rest, does not count."""
    first_token: float


class View(Record):
    tokens: list[str]
    first_position: int
    at: int
    """Which of `tokens` attends."""
    mass: float
    """Its attention on what the head usually reads."""
    prompts: int
    pattern: list[list[float]]
    """Each row ends at the diagonal."""


ViewKind = Literal["typical", "mean", "worst"]


class Role(Record):
    """Only a head has the last three."""

    acts: IfAny[Acts] = None
    """Without it, a head's attention is taken from the last token."""
    reads: IfAny[Reads] = None
    profile: IfAny[NotEmpty[list[float]]] = None
    """Mean attention by distance back, without that on the first token."""
    views: IfAny[dict[ViewKind, View]] = None


class HeadView(Record):
    named_by: list[str]
    pattern: list[list[float]]


class AttentionViews(Record):
    tokens: list[str]
    first_position: int
    heads: dict[Component, HeadView]


class LensReading(Record):
    logit_difference: Estimate
    accuracy: Estimate
    pairwise_accuracy: Estimate


class LogitLens(Record):
    after: NotEmpty[dict[str, LensReading]]
    """The stream after `embed`, `L0`, `L1` and so on, read through the last norm."""
    appears_after: str | None
    """From here on, the logit difference stays at half of its final value or more. None unless
    the model surely prefers the right answer in the end."""


Contributor = Annotated[Component | Literal["biases", "answer sets"], PlainSerializer(str)]


class Attribution(Record):
    components: dict[Contributor, Estimate]
    sum: Estimate
    logit_difference: Estimate
    outside: IfAny[Estimate] = None
    """The sum over the heads and MLPs that are not in the circuit, if there is one."""


def _swapped_name(members: tuple[Component, ...]) -> str:
    if members[0].kind == "resid":
        return f"the stream into L{members[0].layer}"
    return "+".join(map(str, members))


def _swapped_members(name: Any) -> Any:
    if not isinstance(name, str):
        return name
    return re.sub(r"the stream into (L\d+)", r"\1RESID", name).split("+")


Swapped = Annotated[
    NotEmpty[tuple[Component, ...]],
    BeforeValidator(_swapped_members),
    PlainSerializer(_swapped_name),
]
"""One component or stream, or several heads of a layer."""
Positions = Literal["query", "all"]


class SwapRates(Record):
    """How often the model prefers the program's answer to the others that the program can give."""

    accuracy: Estimate
    when_it_should_change: Estimate
    when_it_should_stay: Estimate

    @property
    def beat_chance(self) -> bool:
        return self.when_it_should_change.low > CHANCE

    def voided_by(self, control: Self) -> bool:
        """Whether a control beats chance too, and by at least half as much."""
        own, its = (each.when_it_should_change.mean - CHANCE for each in (self, control))
        return control.beat_chance and its >= own / 2

    def hold(self, intact: Self) -> bool:
        """`intact` is how often the model is right on the same prompts, with nothing swapped."""
        return (
            self.beat_chance
            and self.when_it_should_change.mean >= HOLDS * intact.when_it_should_change.mean
            and self.when_it_should_stay.mean >= HOLDS * intact.when_it_should_stay.mean
        )


class SubspaceTrial(Record):
    site: Swapped
    positions: Positions
    dimensions: int
    accuracy: float
    """On the prompts that trained it."""


class SubspaceControls(Record):
    random_subspace: SwapRates
    untrained_model: SwapRates


class Subspace(SwapRates):
    site: Swapped
    positions: Positions
    dimensions: int
    """At each position."""
    verdict: Literal["holds", "not found", "void"]
    """Void if the same training gets half as far above chance in an untrained model."""
    by_cell: dict[str, Estimate]
    controls: SubspaceControls
    tried: list[SubspaceTrial]


class DirectionControls(Record):
    random_direction: SwapRates
    untrained_model: SwapRates


class Located(SwapRates):
    """The best place found for one variable."""

    site: Swapped
    holds: bool | None
    intact: SwapRates | None
    """The model's own answers on the same prompts, if the swaps were judged against those."""
    by_stratum: dict[int, Rate]
    by_cell: dict[str, Estimate]
    whole_site: SwapRates
    controls: DirectionControls
    sites_tried: dict[Swapped, float]
    direction: dict[str, list[float] | list[list[float]]]
    subspace: IfAny[Subspace] = None


class Interchange(Record):
    pairs: int
    stratum: str
    variables: NotEmpty[dict[str, Located]]
    empty_cells: int
    """How many combinations of the variables' values no swap starts from or leads to."""
    not_swapped: list[str]
    """The variables whose swaps would never change the answer, or never keep it."""


class SharpestOffset(Record):
    tokens_back: int
    mass: float


class NodeLabel(Record):
    variables: list[str]
    """The program's variables that it holds, by interchange interventions."""
    offset: IfAny[SharpestOffset] = None
    sink: IfAny[bool] = None
    sources: IfAny[Judged] = None
    computes: IfAny[list[str]] = None
    readable: IfAny[list[str]] = None
    receives: IfAny[list[str]] = None


class Snapshot(Record):
    step: int
    weight_norm: float
    accuracy: float
    accuracy_alone: float
    attention: dict[Component, float]
    patching: dict[Component, float]
    """The larger of the pair families' effects."""
    ablation: dict[Component, float]
    gates: dict[str, float]
    """How well each gate is read after each MLP, in its worst cell."""


class Formation(Record):
    examples: int
    snapshots: NotEmpty[list[Snapshot]]
