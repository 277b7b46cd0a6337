"""Find a circuit of heads and MLPs, test it, and describe it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from circuits.errors import Unavailable
from circuits.models.architecture import untrained_twin
from circuits.progress import Progress
from probes.core.circuit_file import Origin
from probes.core.graph import EMBEDDING, Component, Site
from probes.core.records import IfAny, Inline, Skipped, or_skipped
from probes.core.statistics import Estimate
from probes.discovery import formation, interchange
from probes.discovery.halves import Halves, Split, choosing_ablator
from probes.discovery.labels import NodeLabel, node_labels
from probes.discovery.nodes.evaluation import Evaluation, evaluate
from probes.discovery.nodes.scoring import CircuitScorer, Performance
from probes.discovery.nodes.search import Ranking, Search
from probes.discovery.nodes.wiring import Wiring, path_patching
from probes.discovery.options import SearchOptions
from probes.discovery.other_ablation import (
    NO_COST,
    USUAL_ABLATIONS,
    UnderAblation,
    held_out_ablator,
)
from probes.engine import make_engine
from probes.measures import logit_attribution
from probes.measures.ablator import Ablator
from probes.measures.behaviour import Behaviour
from probes.measures.conditions import Compared, Conditions
from probes.measures.findings import Calibration, calibration, ran
from probes.measures.preparation import Prepared
from probes.measures.series import checkpoint_digest
from probes.measures.study import Study

Result = TypeVar("Result")


@dataclass(frozen=True)
class SearchRecord:
    examples: int
    held_out_examples: int
    references: int
    components: int
    kept_mlps: bool
    kept_accuracy: bool
    exhaustive: bool
    order: list[Component]
    faithfulness: Estimate
    """On the examples that chose the circuit."""


@dataclass(frozen=True, kw_only=True)
class NodeCircuit:
    level: str = "nodes"
    circuit: list[Component]
    """What was `found` by the search, together with what was `kept` without being searched."""
    found: list[Component]
    kept: list[Component]
    evaluation: Inline[Evaluation]
    by_ablation: dict[str, UnderAblation[Performance] | Skipped]
    faithfulness_by_condition: IfAny[Compared | Skipped] = None
    search: SearchRecord
    split: Split
    origin: Origin
    edges: Wiring | Skipped
    attribution: logit_attribution.Attribution | Skipped
    interchange: interchange.Interchange | Skipped
    nodes: dict[str, NodeLabel]
    formation: formation.Formation | Skipped
    calibration: IfAny[Calibration] = None


def find_node_circuit(
    prepared: Prepared, options: SearchOptions, behaviour: Behaviour, progress: Progress
) -> NodeCircuit:
    """Raises `Unavailable` if there is nothing for a circuit to explain."""
    subject, study = prepared.subject, prepared.study
    engine, method = study.engine, options.ablation_method
    with_edges = not subject.pretrained if options.path_patching is None else options.path_patching
    keep_mlps = subject.pretrained if options.keep_mlps is None else options.keep_mlps
    progress.step("ablating everything", 0.03)
    ablator = Ablator.for_study(study, method, _sites(study))
    halves = Halves.at_random(study, method)
    choosing = CircuitScorer(choosing_ablator(study, ablator, halves.choosing, _sites(study)))
    testing = CircuitScorer(ablator.of_rows(halves.judged))
    if not (choosing.can_judge and testing.can_judge):
        raise Unavailable("ablating every head and MLP has no significant cost on these examples")

    share = 0.35 if with_edges else 0.8
    progress.step("searching", share)
    kept = [c for c in engine.components if keep_mlps and c.kind == "mlp"]
    keep_accuracy, total = behaviour.verdict == "solves", len(engine.components)
    search = Search(
        choosing, options.target, keep_accuracy and choosing.intact.right.mean > 0, kept
    )
    ranking = search.run(
        study.journal, lambda left: progress.detail(f"{left} left", left / (5 * total))
    )
    circuit, rest = sorted(ranking.circuit), 0.88 - share

    def step(name: str, cost: float, measure: Callable[[], Result]) -> Result | Skipped:
        progress.step(name, cost)
        return study.journal.step(name, lambda: or_skipped(measure))

    def wiring() -> Wiring:
        if not with_edges:
            raise Unavailable("path patching was not asked for; add --path-patching")
        return path_patching(testing, circuit)

    def swaps() -> interchange.Interchange:
        interchange.require_program(study.task)  # before a second model is built
        twin = make_engine(untrained_twin(subject.model, study.seed), engine.name == "plain")
        trained = not subject.pretrained if options.subspaces is None else options.subspaces
        return interchange.run(study, circuit, twin, trained)

    progress.step("testing it", 0.08)
    evaluation = study.journal.step(
        "testing it", lambda: evaluate(testing, ranking, study.rng("random"))
    )
    by_ablation: dict[str, UnderAblation[Performance] | Skipped] = {
        method: UnderAblation(len(testing.ablator.units), evaluation.alone, evaluation.removed)
    }
    for other in (each for each in USUAL_ABLATIONS if each != method):
        by_ablation[other] = or_skipped(partial(_under, study, other, ranking, halves))
    edges = step("path patching", rest / 2 * with_edges, wiring)
    interchanged = step("interchange interventions", rest / 4, swaps)
    progress.step("labelling", rest / 8)
    nodes, held_out = node_labels(study, circuit, ran(interchanged)), testing.ablator
    named = {f"circuit/{method}": [c.name for c in circuit]}
    named |= {f"edges/{method}": edges.effects.named} if isinstance(edges, Wiring) else {}
    return NodeCircuit(
        circuit=circuit,
        found=sorted(ranking.found),
        kept=kept,
        evaluation=evaluation,
        by_ablation=by_ablation,
        faithfulness_by_condition=_by_condition(study, testing, halves.judged, circuit),
        search=SearchRecord(
            examples=len(choosing.ablator.units),
            held_out_examples=len(held_out.units),
            references=ablator.references,
            components=total,
            kept_mlps=bool(kept),
            kept_accuracy=keep_accuracy,
            exhaustive=ranking.exhaustive,
            order=ranking.order,
            faithfulness=choosing.performances([circuit])[0].faithfulness,
        ),
        split=halves.record(study),
        origin=Origin.of(subject.name, checkpoint_digest(subject.model), halves.seen),
        edges=edges,
        attribution=or_skipped(
            lambda: logit_attribution.run(engine, held_out.examples, held_out.units, circuit)
        ),
        interchange=interchanged,
        nodes=nodes,
        formation=step(
            "snapshots", rest / 8, lambda: formation.run(study, circuit, method, subject.folder)
        ),
        calibration=calibration(named, subject.expected) if subject.expected else None,
    )


def _sites(study: Study) -> set[Site]:
    return {component.site for component in (EMBEDDING, *study.engine.components)}


def _under(
    study: Study, method: str, ranking: Ranking, halves: Halves
) -> UnderAblation[Performance]:
    ablator = held_out_ablator(study, method, _sites(study), halves)
    if not (scorer := CircuitScorer(ablator)).can_judge:
        raise Unavailable(NO_COST)
    alone, removed = scorer.performances([ranking.circuit, scorer.outside(ranking.found)])
    return UnderAblation(len(scorer.ablator.units), alone, removed)


def _by_condition(
    study: Study, scorer: CircuitScorer, rows: list[int], circuit: list[Component]
) -> Compared | Skipped | None:
    if not (labels := study.task.conditions(study.count)):
        return None
    conditions = Conditions([labels[row] for row in rows], baseline=labels[0])
    gained = scorer.keeping([circuit], top1=False, repeats=1).metric[0] - scorer.floor
    return or_skipped(lambda: conditions.compare_ratios(gained, scorer.cost_of_everything))
