"""A whole scan: from a study to its typed results."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from circuits.support.errors import InputError
from circuits.support.progress import Progress
from circuits.tasks.examples import Example
from probes.explain import attention_views, logit_attribution, logit_lens
from probes.graph.sites import Component
from probes.measures import (
    ablation,
    behaviour,
    control,
    counterfactuals,
    diagonal,
    other_metrics,
    patching,
    screening,
    truth_table,
)
from probes.measures.findings import attention_against_effect, calibration
from probes.records import Skipped, or_skipped
from probes.results.explanations import AttentionViews, Attribution, LogitLens, Role
from probes.results.scan import (
    AnswerIds,
    ControlResult,
    CounterfactualResult,
    DiagonalResult,
    ExampleIds,
    Findings,
    Observations,
    PromptTexts,
    ScanData,
    ScanResult,
)
from probes.results.study import Behaviour, Setting
from probes.results.sweeps import AblationResult, OtherMetrics, PatchingResult
from probes.results.truth_tables import TruthTableResult
from probes.stats.effects import EffectTable
from probes.stats.samples import Units
from probes.study import conditions
from probes.study.options import PROBES, ScanOptions
from probes.study.provenance import audit_of, provenance
from probes.study.study import Study

Found = TypeVar("Found")

_DESCRIBING = 0.5
"""What follows the probes, on the scale of `_cost`."""


def require_scannable(study: Study, options: ScanOptions) -> None:
    """Refuse options that do not fit this model or these prompts."""
    engine, offset = study.engine, options.diagonal.offset
    ablation.joint_sets(options.ablation, engine)
    if (circuit := options.ablation.saved_circuit()) and circuit.places:
        study.paired.places_of_pairs.require(circuit.places)
    engine.require_present(options.patching.listed_components(), "--position-of")
    _neurons(study, options)
    if options.selection.screen:
        screening.require_gradient(study)
    longest = max(len(example.tokens) for example in study.examples)
    if offset is not None and offset >= longest:
        raise InputError(f"--offset {offset} reaches past prompts of {longest} tokens")


def run_scan(
    study: Study,
    options: ScanOptions,
    command: str = "",
    progress: Progress | None = None,
    describe: bool = True,
) -> ScanResult:
    """Without `describe`, the logit lens, attribution, attention views and roles are skipped."""
    subject, progress = study.subject, progress or Progress()
    study.announce, study.engine.on_progress = progress.detail, progress.update
    selection, neurons, journal = options.selection, _neurons(study, options), study.journal
    steps = ["behaviour", *(name for name in PROBES if name in selection.probes)]
    steps += ["other metrics"] * selection.compare_metrics
    steps += ["control"] * (study.subject.pretrained and selection.control)
    costs = {name: 0 if journal.has(name) else _cost(name, study, options) for name in steps}
    tables: dict[Setting, EffectTable[Component]] = {}

    def step(
        name: str, kind: Any, run: Callable[..., Found], *given: Any
    ) -> Found | Skipped | None:
        if name not in steps:
            return None
        label = f"[{steps.index(name) + 1}/{len(steps)}] {name}"
        progress.step(
            label + " (finished earlier)" * journal.has(name),
            costs[name] / (sum(costs.values()) + _DESCRIBING * describe or 1),
        )
        return journal.step(name, kind | Skipped, partial(or_skipped, partial(run, study, *given)))

    def sweeps(
        name: str, kind: Any, run: Callable[..., tuple[Found, Any]]
    ) -> Found | Skipped | None:
        with_tables = tuple[kind, list[tuple[Setting, EffectTable[Component]]]]
        found = step(name, with_tables, run, getattr(options, name), neurons, selection.screen)
        if not isinstance(found, tuple):
            return found
        tables.update(found[1])
        return found[0]

    does = step("behaviour", Behaviour, behaviour.run, True)
    assert isinstance(does, Behaviour)
    findings = Findings(
        diagonal=step("diagonal", DiagonalResult, diagonal.run, options.diagonal),
        patching=sweeps("patching", PatchingResult, patching.run),
        ablation=sweeps("ablation", AblationResult, ablation.run),
        truth_table=step("truth_table", TruthTableResult, truth_table.run, options.truth_table),
        counterfactuals=step(
            "counterfactuals", CounterfactualResult, counterfactuals.run, options.counterfactuals
        ),
    )
    others = step("other metrics", OtherMetrics, other_metrics.run, findings)
    checked = step("control", ControlResult, control.run)

    def described(name: str, kind: Any, run: Callable[[], Found]) -> Found | Skipped:
        if not describe:
            return Skipped(skipped="it was not asked for")
        progress.step(name, progress.rest * (1 if name == "roles" else 0.1))
        return journal.step(name, kind | Skipped, partial(or_skipped, run))

    column = options.study.pair_file.group_by
    return ScanResult(
        run=provenance(study, options, command),
        behaviour=does,
        control=checked,
        audit=audit_of(study),
        calibration=calibration(findings.named(), subject.expected) if subject.expected else None,
        probes=findings,
        other_metrics=others,
        conditions=conditions.run(study, column, tables) if column else None,
        logit_lens=described("logit lens", LogitLens, partial(logit_lens.run, study)),
        attribution=described(
            "attribution",
            Attribution,
            lambda: logit_attribution.run(
                study.engine, study.examples, study.units, scores=study.scores
            ),
        ),
        attention_against_effect=or_skipped(lambda: attention_against_effect(findings)),
        attention_views=described(
            "attention views", AttentionViews, partial(attention_views.run, study, findings)
        ),
        roles=described(
            "roles", dict[Component, Role], partial(attention_views.roles_in_scan, study, findings)
        ),
        data=_data(study),
    )


def _neurons(study: Study, options: ScanOptions) -> list[Component]:
    """Those of `--neurons`, where an MLP stands for all of its own."""
    asked = [Component.parse(name) for name in options.selection.neurons]
    study.engine.require_present(asked, "--neurons")
    firsts = [Component("neuron", c.layer, c.index or 0) for c in asked]
    study.engine.require_present(firsts, "--neurons")
    return sorted(
        {
            Component("neuron", c.layer, index)
            for c in asked
            for index in (range(study.engine.sizes.d_mlp) if c.index is None else [c.index])
        }
    )


def _cost(step: str, study: Study, options: ScanOptions) -> float:
    """A step's rough cost, for the time left: as on Pythia, where one patching sweep is 1."""
    asked = options.patching
    sweeps = len(study.families) * (1 + asked.denoise) * (1 + asked.residual + asked.by_position)
    costs = {"patching": sweeps, "ablation": 2 * len(options.ablation.ablation), "truth_table": 1.2}
    return 0.1 if step in ("behaviour", "diagonal") else costs.get(step, 0.3)


def _data(study: Study) -> ScanData:
    def ids(example: Example, corrupt: Example | None = None) -> ExampleIds:
        return ExampleIds(
            tokens=example.tokens,
            queries=[target.query for target in example.targets],
            answers=[target.answer for target in example.targets],
            rivals=[target.rival for target in example.targets],
            sources=[target.sources for target in example.targets],
            choices=[AnswerIds(**choice._asdict()) for choice in example.choices] or None,
            corrupt_tokens=corrupt.tokens if corrupt else None,
        )

    def texts(examples: list[Example]) -> list[str]:
        return [study.task.encoding.text(examples[row].tokens) for row in draws.firsts]

    draws, labels = Units(study.units.draws), study.task.conditions(study.count)
    families = study.families.items()
    return ScanData(
        units=draws.labels.tolist(),
        observations=Observations(
            examples=study.units.labels.tolist(),
            pairs={name: pairs.units.labels.tolist() for name, pairs in families},
        ),
        examples=[*map(ids, study.examples)],
        pairs={name: [*map(ids, pairs.clean, pairs.corrupt)] for name, pairs in families},
        prompts=PromptTexts(
            examples=texts(study.examples),
            pairs={name: texts(pairs.clean) for name, pairs in families},
        ),
        conditions=list(labels) if labels else None,
    )
