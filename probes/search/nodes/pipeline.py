"""Find a circuit of heads and MLPs, test it, and describe it."""

import numpy as np

from circuits.models.small.architecture import untrained_twin
from circuits.support.errors import Unavailable
from circuits.support.progress import Progress
from probes.engine import make_engine
from probes.explain import formation, interchange, logit_attribution
from probes.explain.labels import node_labels
from probes.graph.circuit_file import Origin
from probes.measures.findings import calibration
from probes.records import Skipped, or_skipped, ran
from probes.results.account import Account
from probes.results.circuit import FoundCircuit, PatchedPaths, ScoredGraph, SearchRecord
from probes.results.explanations import Formation, Interchange
from probes.results.study import Verdict
from probes.search.nodes.search import TRIALS_OF_EACH, Elimination, Order
from probes.search.nodes.wiring import path_patching
from probes.search.options import SearchOptions
from probes.search.trial import Proposal, Trial, cutting_for
from probes.study.halves import Halves
from probes.study.judge import Judge, Kept
from probes.study.series import checkpoint_digest
from probes.study.study import Study

CURVE_POINTS = 16
_SEARCHING, _TESTING, _PATH_PATCHING = 0.45, 0.15, 0.15
"""Their shares of a command's time."""


def find_node_circuit(
    study: Study, options: SearchOptions, verdict: Verdict, halves: Halves, progress: Progress
) -> FoundCircuit:
    """Raises `Unavailable` if there is nothing for a circuit to explain."""
    subject, engine, method = study.subject, study.engine, options.ablation_method
    with_edges = not subject.pretrained if options.path_patching is None else options.path_patching
    keep_mlps = subject.pretrained if options.keep_mlps is None else options.keep_mlps

    progress.step("ablating everything", 0)
    trial = Trial[Judge](study, cutting_for(options), halves)
    chooser, judge = (next(iter(x.judges.values())) for x in (trial.choosers(), trial.testers))
    for each in (chooser, judge):
        each.require_something_at_stake()

    kept = [c for c in engine.components if keep_mlps and c.kind == "mlp"]
    keep_accuracy, total = verdict == "solves", len(engine.components)
    search = Elimination(chooser, options.target, keep_accuracy, kept)
    if subject.pretrained and (seconds := search.forecast(study.journal)):
        progress.expect(seconds / _SEARCHING)
    progress.step("searching", _SEARCHING)
    order = search.run(
        study.journal, lambda left: progress.detail(f"{left} left", left / (TRIALS_OF_EACH * total))
    )
    circuit = sorted(order.circuit)

    def wiring() -> PatchedPaths:
        if not with_edges:
            raise Unavailable("path patching was not asked for; add --path-patching")
        return path_patching(judge, circuit)

    progress.step("testing it", _TESTING)
    proposal = _proposal(order, np.array([*map(engine.components.index, order.components)]))
    evaluation, (when_chosen,) = trial.evaluate(proposal), chooser.performances([proposal.circuit])
    progress.step("path patching", _PATH_PATCHING * with_edges)
    edges = study.journal.step("path patching", PatchedPaths | Skipped, lambda: or_skipped(wiring))
    held_out = judge.ablator
    named = {f"circuit/{method}": [c.name for c in circuit]}
    named |= {f"edges/{method}": [*map(str, paths.named)]} if (paths := ran(edges)) else {}
    alone, least = evaluation.alone, options.target
    accurate = not keep_accuracy or alone.accuracy.mean >= least * evaluation.intact.accuracy.mean
    return FoundCircuit(
        level="nodes",
        circuit=tuple(circuit),
        found=sorted(order.found),
        kept=kept,
        **vars(evaluation),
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
        ),
        origin=Origin.of(subject.name, checkpoint_digest(subject.model), trial.halves.seen),
        edges=edges,
        attribution=or_skipped(
            lambda: logit_attribution.run(engine, held_out.examples, held_out.units, circuit)
        ),
        calibration=calibration(named, subject.expected) if subject.expected else None,
        graph=ScoredGraph(sizes=engine.sizes),
    )


def described(
    study: Study,
    options: SearchOptions,
    found: FoundCircuit,
    account: Account | None,
    progress: Progress,
) -> FoundCircuit:
    """With what its heads and MLPs hold, and how they formed over training."""
    subject, engine, method = study.subject, study.engine, options.ablation_method
    circuit = list(found.circuit)

    def swaps() -> Interchange:
        interchange.require_program(study.task)  # before a second model is built
        twin = make_engine(untrained_twin(subject.model, study.seed), engine.name == "plain")
        trained = not subject.pretrained if options.subspaces is None else options.subspaces
        return interchange.run(study, circuit, twin, trained, account)

    progress.step("interchange interventions", 0.3 * progress.rest)
    swapped = study.journal.step("swaps", Interchange | Skipped, lambda: or_skipped(swaps))
    progress.step("labelling", 0.1 * progress.rest)
    nodes = node_labels(study, circuit, ran(swapped))
    progress.step("snapshots", 0.2 * progress.rest)
    formed = study.journal.step(
        "snapshots",
        Formation | Skipped,
        lambda: or_skipped(lambda: formation.run(study, circuit, method, subject.folder)),
    )
    return found.model_copy(update={"interchange": swapped, "nodes": nodes, "formation": formed})


def _proposal(order: Order, numbers: Kept) -> Proposal:
    """`numbers` are those of the order's components."""
    total, kept = len(numbers), len(order.kept)
    spaced = np.geomspace(1, total, CURVE_POINTS).round() if total > 24 else np.arange(total + 1)
    near = range(max(order.size - 2, 0), min(order.size + 2, total) + 1)
    sizes = sorted({kept, *spaced.astype(int).tolist(), *near})
    return Proposal(numbers[: order.size], [numbers[:size] for size in sizes], numbers[:kept])
