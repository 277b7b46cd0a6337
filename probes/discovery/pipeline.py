"""A whole circuit study: from a loaded model to the contents of `results.json`."""

from collections.abc import Callable
from typing import Any

from circuits.errors import InputError, Unavailable
from circuits.models.architecture import untrained_twin
from circuits.models.subject import Subject
from circuits.pairs.task import PairTask
from circuits.progress import Progress
from probes.core import statistics
from probes.core.graph import EMBEDDING
from probes.core.storage import FORMAT
from probes.discovery import formation, interchange, wiring
from probes.discovery.evaluation import evaluate
from probes.discovery.halves import Half, split_rows
from probes.discovery.labels import node_findings
from probes.discovery.search import Search
from probes.discovery.settings import CircuitSettings
from probes.engine import Site, make_engine
from probes.measures import behaviour
from probes.measures.ablation import replacement_for
from probes.measures.comparison import calibration
from probes.measures.study import Study
from probes.pipeline import provenance

_PARTS = ("faithfulness", "edges", "attribution", "interchange", "formation")


def require_searchable(subject: Subject, study: Study) -> None:
    if study.engine.name == "opaque":
        raise InputError(
            f"{subject.name} is not a transformer, so it has no heads or MLPs to search"
        )
    split_rows(study)


def run_circuit(
    subject: Subject,
    study: Study,
    settings: CircuitSettings,
    command: str = "",
    progress: Progress | None = None,
) -> dict[str, Any]:
    progress = progress or Progress()
    study.announce, study.engine.on_progress = progress.detail, progress.update
    progress.step("behaviour", 0.01)
    results: dict[str, Any] = {
        "format": FORMAT,
        "run": provenance(subject, study, settings, command),
    }
    results["behaviour"] = behaviour.run(study)
    if isinstance(study.task, PairTask):
        results["audit"] = study.task.audited.report
    try:
        if results["behaviour"]["verdict"] == "fails":
            raise Unavailable("the model does not do the task")
        return results | _study(subject, study, settings, results["behaviour"], progress)
    except Unavailable as reason:
        skipped = {part: {"skipped": str(reason)} for part in _PARTS}
        return results | {"circuit": [], "no_circuit": str(reason), **skipped}


def _study(
    subject: Subject, study: Study, settings: CircuitSettings, does: Any, progress: Progress
) -> dict[str, Any]:
    engine, pretrained = study.engine, subject.pretrained
    with_edges = not pretrained if settings.edges is None else settings.edges
    keep_mlps = pretrained if settings.keep_mlps is None else settings.keep_mlps
    progress.step("ablating everything", 0.03)
    sites = {Site(c.kind, c.layer) for c in (EMBEDDING, *engine.components)}
    replacement, references = replacement_for(study, settings.ablation, sites)
    choosing, testing = (Half(study, rows, replacement) for rows in split_rows(study))
    for half in (choosing, testing):
        if half.at_stake.mean() <= 0 or not statistics.excludes_zero(half.at_stake):
            raise Unavailable(
                "ablating every head and MLP has no significant cost on these examples"
            )

    share = 0.35 if with_edges else 0.8
    progress.step("searching", share)
    fixed = [c for c in engine.components if keep_mlps and c.kind == "mlp"]
    keep_accuracy, total = does["verdict"] == "solves", len(engine.components)
    search = Search(choosing, settings.target, keep_accuracy and bool(choosing.right.any()), fixed)
    found = search.run(lambda left: progress.detail(f"{left} left", left / (5 * total)))
    circuit = sorted(found.circuit, key=engine.components.index)

    def step(name: str, cost: float, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        progress.step(name, cost)
        try:
            return measure()
        except Unavailable as reason:
            return {"skipped": str(reason)}

    def edges() -> dict[str, Any]:
        if not with_edges:
            raise Unavailable("path patching was not asked for; add --edges")
        return wiring.path_patching(testing, circuit)

    def swaps() -> dict[str, Any]:
        interchange.deciding_variables(study.task)  # before a second model is built
        twin = make_engine(untrained_twin(subject.model, settings.seed), settings.engine == "plain")
        return interchange.run(study, circuit, twin)

    results: dict[str, Any] = {"circuit": [c.name for c in circuit]}
    results |= step("testing it", 0.08, lambda: evaluate(testing, found, study.rng("random")))
    results["search"] = {
        "examples": len(choosing.margin),
        "held_out_examples": len(testing.margin),
        "references": references,
        "components": total,
        "kept_mlps": bool(fixed),
        "kept_accuracy": keep_accuracy,
        "exhaustive": found.exhaustive,
        "order": [c.name for c in found.order],
        "faithfulness": choosing.summaries([circuit])[0]["faithfulness"],
    }
    rest = 0.88 - share
    results["edges"] = step("path patching", rest / 2 * with_edges, edges)
    results["attribution"] = step("attribution", 0, lambda: wiring.attribution(testing, circuit))
    results["interchange"] = step("interchange interventions", rest / 4, swaps)
    results["nodes"] = step(
        "labelling", rest / 8, lambda: node_findings(study, circuit, results["interchange"])
    )
    results["formation"] = step(
        "snapshots",
        rest / 8,
        lambda: formation.run(study, circuit, settings.ablation, subject.folder),
    )
    if subject.expected:
        named = {f"circuit/{settings.ablation}": results["circuit"]}
        named |= {f"edges/{settings.ablation}": results["edges"]["named"]} if with_edges else {}
        results["calibration"] = calibration(named, subject.expected)
    return results
