"""A whole scan: from a study to its typed results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from circuits.errors import InputError
from circuits.progress import Progress
from circuits.tasks.examples import Example
from probes.explain import attention_views, logit_attribution, logit_lens
from probes.explain.roles import Role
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
from probes.measures.control import ControlResult
from probes.measures.findings import (
    AttentionAgainstEffect,
    Calibration,
    Findings,
    attention_against_effect,
    calibration,
    ran,
)
from probes.measures.other_metrics import UnderMetric
from probes.records import IfAny, Skipped, or_skipped
from probes.stats.samples import Units
from probes.study import conditions
from probes.study.conditions import ByCondition
from probes.study.options import PROBES, ScanOptions
from probes.study.provenance import Provenance, provenance
from probes.study.study import Study


@dataclass(frozen=True, kw_only=True)
class ScanResult:
    run: Provenance
    behaviour: behaviour.Behaviour
    control: IfAny[ControlResult | Skipped] = None
    audit: IfAny[dict[str, Any]] = None
    calibration: IfAny[Calibration] = None
    named: dict[str, list[str]]
    probes: Findings
    other_metrics: IfAny[dict[str, dict[str, UnderMetric]] | Skipped] = None
    conditions: IfAny[ByCondition] = None
    logit_lens: logit_lens.LogitLens | Skipped
    attribution: logit_attribution.Attribution | Skipped
    attention_against_effect: AttentionAgainstEffect | Skipped
    attention_views: attention_views.AttentionViews | Skipped
    roles: dict[str, Role] | Skipped
    data: dict[str, Any]
    """The token ids behind every per-example figure, so that it can be checked elsewhere."""


def require_scannable(study: Study, options: ScanOptions) -> None:
    """Refuse options that do not fit this model or these prompts."""
    engine, offset = study.engine, options.diagonal.offset
    ablation.joint_sets(options.ablation, engine)
    engine.require_present(options.patching.listed_components(), "--position-of")
    _neurons(study, options)
    if options.selection.screen:
        screening.require_gradient(study)
    longest = max(len(example.tokens) for example in study.examples)
    if offset is not None and offset >= longest:
        raise InputError(f"--offset {offset} reaches past prompts of {longest} tokens")


def run_scan(
    study: Study, options: ScanOptions, command: str = "", progress: Progress | None = None
) -> ScanResult:
    subject, progress = study.subject, progress or Progress()
    found, findings = run_probes(study, options, progress)
    progress.step("describing it", 0)
    roles = study.journal.step(
        "roles", lambda: or_skipped(lambda: attention_views.roles_in_scan(study, findings))
    )
    progress.step("writing the report", 0)
    column = options.study.pair_file.group_by
    return ScanResult(
        run=provenance(study, options, command),
        behaviour=found["behaviour"],
        control=found.get("control"),
        audit=study.audit,
        calibration=calibration(findings.named(), subject.expected) if subject.expected else None,
        named=findings.named(),
        probes=findings,
        other_metrics=found.get("other metrics"),
        conditions=conditions.run(study, column, findings.effect_tables()) if column else None,
        logit_lens=or_skipped(lambda: logit_lens.run(study)),
        attribution=or_skipped(
            lambda: logit_attribution.run(
                study.engine, study.examples, study.units, scores=study.scores
            )
        ),
        attention_against_effect=or_skipped(lambda: attention_against_effect(findings)),
        attention_views=or_skipped(lambda: attention_views.run(study, findings)),
        roles=roles,
        data=_data(study),
    )


def run_probes(
    study: Study, options: ScanOptions, progress: Progress
) -> tuple[dict[str, Any], Findings]:
    """The result of each long step by its name, and those of the probes together."""
    subject = study.subject
    study.announce, study.engine.on_progress = progress.detail, progress.update
    selection, neurons, found = options.selection, _neurons(study, options), dict[str, Any]()
    chosen = [name for name in PROBES if name in selection.probes]
    probes: dict[str, Callable[[], Any]] = {
        "diagonal": partial(diagonal.run, study, options.diagonal),
        "patching": partial(patching.run, study, options.patching, neurons, selection.screen),
        "ablation": partial(ablation.run, study, options.ablation, neurons, selection.screen),
        "truth_table": partial(truth_table.run, study, options.truth_table),
        "counterfactuals": partial(counterfactuals.run, study, options.counterfactuals),
    }
    steps: dict[str, Callable[[], Any]] = {"behaviour": partial(behaviour.run, study, True)}
    steps |= {name: probes[name] for name in chosen}
    if selection.compare_metrics:
        steps["other metrics"] = lambda: other_metrics.run(
            study, ran(found.get("patching")), ran(found.get("ablation"))
        )
    if subject.pretrained and selection.control:
        steps["control"] = partial(control.run, study)
    journal = study.journal
    costs = {name: 0 if journal.has(name) else _cost(name, study, options) for name in steps}
    for number, (name, measure) in enumerate(steps.items(), 1):
        label = f"[{number}/{len(steps)}] {name}" + " (finished earlier)" * journal.has(name)
        progress.step(label, costs[name] / (sum(costs.values()) or 1))
        found[name] = journal.step(name, partial(or_skipped, measure))
    return found, Findings(**{name: found[name] for name in chosen})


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


def _data(study: Study) -> dict[str, Any]:
    def record(example: Example) -> dict[str, Any]:
        return {
            "tokens": example.tokens,
            "queries": [target.query for target in example.targets],
            "answers": [target.answer for target in example.targets],
            "rivals": [target.rival for target in example.targets],
            "sources": [target.sources for target in example.targets],
        } | ({"choices": [c._asdict() for c in example.choices]} if example.choices else {})

    def texts(examples: list[Example]) -> list[str]:
        return [study.task.encoding.text(examples[row].tokens) for row in draws.firsts]

    draws, labels = Units(study.units.draws), study.task.conditions(study.count)
    return {
        "units": draws.labels,
        "observations": {
            "examples": study.units.labels,
            "pairs": {name: pairs.units.labels for name, pairs in study.families.items()},
        },
        "examples": [record(example) for example in study.examples],
        "pairs": {
            name: [
                record(clean) | {"corrupt_tokens": corrupt.tokens}
                for clean, corrupt in zip(pairs.clean, pairs.corrupt, strict=True)
            ]
            for name, pairs in study.families.items()
        },
        "prompts": {
            "examples": texts(study.examples),
            "pairs": {name: texts(pairs.clean) for name, pairs in study.families.items()},
        },
    } | ({"conditions": list(labels)} if labels else {})
