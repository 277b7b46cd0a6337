"""Find a circuit of heads and MLPs, test it, and describe it."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from circuits.errors import Unavailable
from circuits.models.architecture import untrained_twin
from circuits.progress import Progress
from probes.engine import make_engine
from probes.explain import formation, interchange, logit_attribution
from probes.explain.labels import node_labels
from probes.graph.circuit_file import Origin
from probes.measures.findings import calibration, ran
from probes.measures.verdicts import Verdict
from probes.records import Skipped, or_skipped
from probes.search.found import FoundCircuit, ScoredGraph, SearchRecord
from probes.search.nodes.search import Elimination, Order
from probes.search.nodes.wiring import Wiring, path_patching
from probes.search.options import SearchOptions
from probes.search.trial import Proposal, Trial
from probes.study.halves import Halves
from probes.study.judge import Kept
from probes.study.series import checkpoint_digest
from probes.study.study import Study

CURVE_POINTS = 16

Result = TypeVar("Result")


def find_node_circuit(
    study: Study, options: SearchOptions, verdict: Verdict, progress: Progress
) -> FoundCircuit:
    """Raises `Unavailable` if there is nothing for a circuit to explain."""
    subject, engine, method = study.subject, study.engine, options.ablation_method
    with_edges = not subject.pretrained if options.path_patching is None else options.path_patching
    keep_mlps = subject.pretrained if options.keep_mlps is None else options.keep_mlps

    progress.step("ablating everything", 0.03)
    trial = Trial(study, study.ablator(method), Halves.at_random(study, method), "nodes")
    chooser, judge = trial.chooser(), trial.judge
    for each in (chooser, judge):
        each.require_something_at_stake()

    share = 0.35 if with_edges else 0.8
    progress.step("searching", share)
    kept = [c for c in engine.components if keep_mlps and c.kind == "mlp"]
    keep_accuracy, total = verdict == "solves", len(engine.components)
    order = Elimination(chooser, options.target, keep_accuracy, kept).run(
        study.journal, lambda left: progress.detail(f"{left} left", left / (5 * total))
    )
    circuit, rest = sorted(order.circuit), 0.88 - share

    def step(name: str, cost: float, measure: Callable[[], Result]) -> Result | Skipped:
        progress.step(name, cost)
        return study.journal.step(name, lambda: or_skipped(measure))

    def wiring() -> Wiring:
        if not with_edges:
            raise Unavailable("path patching was not asked for; add --path-patching")
        return path_patching(judge, circuit)

    def swaps() -> interchange.Interchange:
        interchange.require_program(study.task)  # before a second model is built
        twin = make_engine(untrained_twin(subject.model, study.seed), engine.name == "plain")
        trained = not subject.pretrained if options.subspaces is None else options.subspaces
        return interchange.run(study, circuit, twin, trained)

    progress.step("testing it", 0.08)
    proposal = _proposal(order, np.array([*map(engine.components.index, order.components)]))
    evaluation, (when_chosen,) = trial.evaluate(proposal), chooser.performances([proposal.circuit])
    edges = step("path patching", rest / 2 * with_edges, wiring)
    interchanged = step("interchange interventions", rest / 4, swaps)
    progress.step("labelling", rest / 8)
    nodes, held_out = node_labels(study, circuit, ran(interchanged)), judge.ablator
    named = {f"circuit/{method}": [c.name for c in circuit]}
    named |= {f"edges/{method}": edges.effects.named} if isinstance(edges, Wiring) else {}
    alone, least = evaluation.alone, options.target
    accurate = not keep_accuracy or alone.accuracy.mean >= least * evaluation.intact.accuracy.mean
    return FoundCircuit(
        level="nodes",
        circuit=tuple(circuit),
        found=sorted(order.found),
        kept=kept,
        evaluation=evaluation,
        search=SearchRecord(
            method="elimination",
            examples=len(chooser.ablator.units),
            held_out_examples=len(held_out.units),
            references=held_out.references,
            meets_bar=accurate and alone.faithfulness.mean >= least,
            when_chosen=when_chosen,
            components=total,
            kept_mlps=bool(kept),
            kept_accuracy=keep_accuracy,
            exhaustive=order.exhaustive,
            order=order.components,
            faithfulness=when_chosen.faithfulness,
        ),
        origin=Origin.of(subject.name, checkpoint_digest(subject.model), trial.halves.seen),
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
        graph=ScoredGraph(engine.sizes),
    )


def _proposal(order: Order, numbers: Kept) -> Proposal:
    """`numbers` are those of the order's components."""
    total, kept = len(numbers), len(order.kept)
    spaced = np.geomspace(1, total, CURVE_POINTS).round() if total > 24 else np.arange(total + 1)
    near = range(max(order.size - 2, 0), min(order.size + 2, total) + 1)
    sizes = sorted({kept, *spaced.astype(int).tolist(), *near})
    return Proposal(numbers[: order.size], [numbers[:size] for size in sizes], numbers[:kept])
