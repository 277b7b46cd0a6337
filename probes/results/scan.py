"""A scan's results. Those of patching, ablation and the truth tables have files of their own."""

from typing import Annotated, Literal, cast

from pydantic import PlainSerializer, PlainValidator, computed_field

from probes.graph.sites import Component
from probes.records import IfAny, NotEmpty, OrSkipped, Record, Skipped, ran
from probes.results.explanations import AttentionViews, Attribution, LogitLens, Role
from probes.results.study import Calibration, Result, Setting, Studied
from probes.results.sweeps import (
    AblationResult,
    JointEffect,
    OtherMetrics,
    PatchingResult,
    Sweep,
)
from probes.results.truth_tables import TruthTableResult
from probes.stats.estimates import Estimate, Judged, Rate, Tested


class AtOffset(Record):
    """The counting paper's S_diag."""

    offset: int
    components: NotEmpty[dict[Component, Estimate]]
    uniform: float


class OffsetProfile(Record):
    """Mean attention at each distance back from the query."""

    components: NotEmpty[dict[Component, NotEmpty[list[float]]]]
    uniform: list[float]


class OffsetProfiles(Record):
    all_queries: OffsetProfile
    scored_queries: OffsetProfile


class DigitMeasure(Record):
    heads: dict[Component, Estimate]
    layers: dict[str, Estimate]
    uniform: float


class DigitMeasures(Record):
    """The parity paper's."""

    last_over_digits: DigitMeasure
    last_three_over_digits: DigitMeasure
    last_over_all: DigitMeasure
    last_three_over_all: DigitMeasure
    top1_rate: DigitMeasure


class DiagonalResult(Record):
    components: IfAny[NotEmpty[dict[Component, Tested]]] = None
    """Each head's attention on the sources. Like `named` and `uniform`, it is None for a task
    without any; `sources` then says so."""
    named: IfAny[list[Component]] = None
    uniform: IfAny[Estimate] = None
    sources: IfAny[Skipped] = None
    first_token: NotEmpty[dict[Component, Estimate]]
    sinks: list[Component]
    s_diag: AtOffset
    offset_profile: OffsetProfiles
    source_offsets: dict[int, float]
    digits: OrSkipped[DigitMeasures]


class EditResult(Record):
    description: str
    expected_change_rate: float
    base_accuracy: Estimate
    accuracy: Estimate
    change_rate: Estimate
    change_rate_given_correct_base: OrSkipped[Rate]


class LastDigitSweep(Record):
    prefixes: int
    accuracy: Estimate
    all_digits_right: Estimate
    by_last_digit: dict[int, Rate]


class CounterfactualResult(Record):
    bases: int
    families: dict[str, OrSkipped[EditResult]]
    sweep: IfAny[LastDigitSweep] = None

    @property
    def measured(self) -> dict[str, EditResult]:
        return {name: x for name, x in self.families.items() if isinstance(x, EditResult)}


class Findings(Record):
    """The five probes' results. A probe that was not asked for is None."""

    diagonal: IfAny[OrSkipped[DiagonalResult]] = None
    patching: IfAny[OrSkipped[PatchingResult]] = None
    ablation: IfAny[OrSkipped[AblationResult]] = None
    truth_table: IfAny[OrSkipped[TruthTableResult]] = None
    counterfactuals: IfAny[OrSkipped[CounterfactualResult]] = None

    def sweeps(self) -> dict[Setting, Sweep]:
        """Every table of effects on heads and MLPs."""
        found: dict[Setting, Sweep] = {}
        patching, ablation = ran(self.patching), ran(self.ablation)
        for name, family in patching.families.items() if patching else ():
            found[Setting("noising", name)] = family.noising
            if family.denoising:
                found[Setting("denoising", name)] = family.denoising
        for method, sweep in ablation.methods.items() if ablation else ():
            found[Setting("ablation", method)] = sweep
        return found

    def named_sizes(self) -> dict[Component, float]:
        """The size of the largest effect of each head and MLP that a sweep names."""
        sizes: dict[Component, float] = {}
        for sweep in self.sweeps().values():
            for part in sweep.named:
                sizes[part] = max(sizes.get(part, 0), abs(sweep.components[part].mean))
        return sizes

    def threshold(self, setting: Setting) -> float:
        """The smallest effect that one of the `sweeps` names."""
        if setting.kind == "ablation":
            return cast(AblationResult, self.ablation).threshold
        return cast(PatchingResult, self.patching).families[setting.name].threshold

    def skipped(self) -> dict[str, str]:
        """The reasons, by probe."""
        return {name: found.skipped for name, found in self if isinstance(found, Skipped)}

    def named(self) -> dict[str, list[str]]:
        """What each probe and setting that ran has named."""
        parts: dict[str, list[Component]] = {}
        if diagonal := ran(self.diagonal):
            parts |= {} if diagonal.named is None else {"diagonal/sources": diagonal.named}
            parts["diagonal/sinks"] = diagonal.sinks
        parts |= {setting.key: sweep.named for setting, sweep in self.sweeps().items()}
        found = {key: [*map(str, each)] for key, each in parts.items()}
        if tables := ran(self.truth_table):
            computes = ((name, gate) for name, mlp in tables.mlps.items() for gate in mlp.computes)
            found["truth_table/computes"] = [f"{name}: {gate}" for name, gate in computes]
            found["truth_table/neurons"] = [f"{k}: {x}" for k, x in tables.neurons.named.items()]
        return found


class PatchedHeads(Record):
    top_heads: JointEffect
    random_heads: JointEffect


class ControlResult(Record):
    task: str
    examples: int
    passed: bool
    attends: bool
    causal: bool
    bos: bool
    token_accuracy: Estimate
    heads: NotEmpty[dict[Component, Tested]]
    gap: Estimate
    """In logits, whatever the scan's metric, as are the effects."""
    patching: PatchedHeads


class HeadComparison(Record):
    attention: Judged
    effect: Judged
    effect_from: Annotated[
        Setting, PlainValidator(Setting.parse), PlainSerializer(lambda x: f"{x.probe}/{x.name}")
    ]
    sink: bool
    flag: str | None


class AttentionAgainstEffect(Record):
    heads: dict[Component, HeadComparison]
    disagree: list[Component]


class AnswerIds(Record):
    answers: tuple[tuple[int, ...], ...]
    rivals: tuple[tuple[int, ...], ...]


class ExampleIds(Record):
    tokens: tuple[int, ...]
    queries: list[int]
    answers: list[int]
    rivals: list[int]
    sources: list[tuple[int, ...]]
    choices: IfAny[list[AnswerIds]] = None
    corrupt_tokens: IfAny[tuple[int, ...]] = None


class Observations(Record):
    """Examples or pairs with the same number count once."""

    examples: list[int]
    pairs: dict[str, list[int]]


class PromptTexts(Record):
    """In the order of `per_example`."""

    examples: list[str]
    pairs: dict[str, list[str]]


class ScanData(Record):
    """The token ids behind every per-example figure, so that it can be checked elsewhere."""

    units: list[int]
    """Each example's place in `per_example`."""
    observations: Observations | None
    examples: list[ExampleIds]
    pairs: dict[str, list[ExampleIds]]
    prompts: PromptTexts | None
    conditions: IfAny[list[str]] = None


class ScanResult(Studied, Result):
    kind: Literal["scan"] = "scan"
    control: IfAny[OrSkipped[ControlResult]] = None
    calibration: IfAny[Calibration] = None
    probes: Findings
    other_metrics: IfAny[OrSkipped[OtherMetrics]] = None
    logit_lens: OrSkipped[LogitLens]
    attribution: OrSkipped[Attribution]
    attention_against_effect: OrSkipped[AttentionAgainstEffect]
    attention_views: OrSkipped[AttentionViews]
    roles: OrSkipped[dict[Component, Role]]
    data: ScanData

    @computed_field
    def named(self) -> dict[str, list[str]]:
        return self.probes.named()
