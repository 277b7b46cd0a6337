"""A comparison's results: a digest of each model's scan and circuit, and what they share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, PlainSerializer, Tag, model_validator

from probes.graph.sites import Component, Edge
from probes.records import IfAny, OrSkipped, Record
from probes.results.circuit import Level, Performance
from probes.results.explanations import Acts, Reads
from probes.results.scan import ControlResult
from probes.results.study import Flags, MetricUsed, Result, Setting, SettingKey, Studied
from probes.stats.estimates import Estimate, Judged

Match = Literal["role", "number"]
Status = Literal["yes", "no", "unclear", "not measured"]
PartName = Annotated[Component | str, Field(union_mode="left_to_right"), PlainSerializer(str)]
"""One head or MLP, or a role."""


class BriefEffect(Judged):
    """An effect, without its per-example values."""

    q: float
    normalised: IfAny[Estimate] = None


class BriefSweep(Record):
    threshold: float
    components: dict[Component, BriefEffect]
    roles: dict[str, BriefEffect]
    """Of all the heads or MLPs of a role at once."""

    def of(self, part: PartName) -> BriefEffect | None:
        return self.components.get(part) if isinstance(part, Component) else self.roles.get(part)


class BriefCircuit(Performance):
    """Its figures are those of the circuit alone."""

    level: Level
    members: list[Component]
    """Without the MLPs that a pretrained model keeps unsearched."""
    kept_mlps: bool
    held_out_examples: int
    on_other_half: list[Component]
    """What the same search finds on the held-out examples. Differences between two models mean
    little unless they are larger than that between this and `members`."""
    edges: IfAny[list[Edge]] = None
    """Those that it keeps or, among heads and MLPs, those that path patching names."""
    ablations: IfAny[list[str]] = None
    """Each figure is the worst under these."""
    meets_bar: IfAny[bool] = None


class Player(Record):
    """A head or MLP that matters in one model."""

    role: str
    job: str
    """The role, whatever the token at which it is played."""
    opposes: bool = False
    """Whether it works against the right answer."""
    acts: IfAny[Acts] = None
    reads: IfAny[Reads] = None


class ModelIdentity(Record):
    name: str
    step: IfAny[int] = None
    weights: str
    """Their SHA-256."""
    same_weights_as: IfAny[str] = None
    """The first model that has them."""
    copy_of: IfAny[str] = None
    """An earlier model with the same weights, prompts and outputs. A copy counts in no finding."""
    prompts: str
    """A digest of the text of its examples and pairs."""
    starts_with: IfAny[str] = None
    """The token that is put before each prompt."""
    own_start: IfAny[str] = None
    """What a scan of this model would put there, if that is not the same. Empty for nothing."""
    parameters: int
    layers: IfAny[int] = None
    """None, like `heads`, for a model that is not a transformer."""
    heads: IfAny[int] = None


class ComparedModel(Studied, ModelIdentity):
    control: IfAny[OrSkipped[ControlResult]] = None
    skipped_probes: dict[str, str]
    attention: IfAny[Mapping[Component, Judged]] = None
    """Each head's on the needed tokens."""
    effects: dict[SettingKey, BriefSweep]
    gates: IfAny[dict[Component, list[str]]] = None
    """What each MLP computes."""
    edits: IfAny[dict[str, Estimate]] = None
    """How often each kind of counterfactual edit changes the answer."""
    players: dict[Component, Player]
    circuit: IfAny[OrSkipped[BriefCircuit]] = None


class FailedModel(Record):
    name: str
    failed: str
    """Why the model could not be loaded or measured."""


def _of_model(model: Any) -> str:
    failed = "failed" in model if isinstance(model, dict) else isinstance(model, FailedModel)
    return "<failed>" if failed else "<measured>"


ModelResult = Annotated[
    Annotated[ComparedModel, Tag("<measured>")] | Annotated[FailedModel, Tag("<failed>")],
    Discriminator(_of_model),
]


class Statement(Record):
    kind: Literal["behaviour", "control", "job", "attention", "effect", "gate", "node", "edge"]
    part: IfAny[PartName] = None
    """For an edge, its sender."""
    detail: IfAny[Annotated[SettingKey | PartName, Field(union_mode="left_to_right")]] = None
    """An effect's setting, a gate, or an edge's receiver."""
    port: IfAny[str] = None
    """Which input of the receiving heads."""
    sign: IfAny[int] = None
    """An effect's: 1 if the part helps the right answer, and -1 if it works against it."""


class Finding(Statement):
    """A statement that holds in at least one model."""

    by_model: dict[str, Status]
    holds_in: int
    measured_in: int

    @property
    def holds_in_all(self) -> bool:
        """In every model in which it could be measured, if those are at least two."""
        return self.holds_in == self.measured_in > 1

    @property
    def differs(self) -> bool:
        """Whether some model falls significantly short of one in which it holds."""
        return "no" in self.by_model.values()


class ComparedPart(Record):
    members: dict[str, list[Component]]
    """By model. One in which no head has the role is left out, here and in `effects`."""
    effects: dict[SettingKey, dict[str, BriefEffect]]
    """By setting, and then by model."""


class ComparedCircuits(Record):
    """Of the models in which one was found, in terms of the parts."""

    parts: dict[str, list[PartName]]
    shared: list[PartName]
    alike: list[list[str]]
    """The models, in groups whose circuits have the same parts."""
    repeated: list[str]
    """The models in which the search finds the same parts on the other half of the examples."""
    same_wiring: IfAny[bool] = None
    """Whether they have the same edges, if that is settled."""


class ComparisonRun(Record):
    model: str
    """The names of those that were measured."""
    task: str
    metric: MetricUsed
    seed: int
    versions: dict[str, str | None]
    command: str
    flags: Flags


class ComparisonResult(Result):
    kind: Literal["compare"] = "compare"
    run: ComparisonRun
    matched_by: Match
    one_training_run: bool
    findings: list[Finding]
    circuits: IfAny[ComparedCircuits] = None
    parts: dict[PartName, ComparedPart]
    models: dict[str, ModelResult]

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if not self.distinct:
            raise ValueError("none of its models was measured")
        return self

    @property
    def measured(self) -> dict[str, ComparedModel]:
        return {label: x for label, x in self.models.items() if isinstance(x, ComparedModel)}

    @property
    def failed(self) -> dict[str, str]:
        """The reasons, by label."""
        return {label: x.failed for label, x in self.models.items() if isinstance(x, FailedModel)}

    @property
    def distinct(self) -> dict[str, ComparedModel]:
        """Those that count in the findings: without the copies of an earlier one."""
        return {label: model for label, model in self.measured.items() if not model.copy_of}

    @property
    def first(self) -> ComparedModel:
        """It stands for the task."""
        return next(iter(self.measured.values()))

    @property
    def settings(self) -> list[Setting]:
        """Each under which some part has an effect."""
        return list(dict.fromkeys(key for part in self.parts.values() for key in part.effects))

    @property
    def agreed(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.holds_in_all]

    @property
    def disputed(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.differs]

    @property
    def undecided(self) -> list[Finding]:
        """Those that were measured in one model only, or whose differences are not significant."""
        return [x for x in self.findings if not (x.holds_in_all or x.differs)]
