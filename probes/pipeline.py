"""A whole scan: from a loaded model to the contents of `results.json`."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from circuits import TextTask
from circuits.errors import InputError, Unavailable
from circuits.models.subject import Subject
from circuits.pairs.source import PairSource
from circuits.pairs.task import PairTask
from circuits.progress import Progress
from circuits.tasks.examples import Example
from probes.core.storage import FORMAT, versions
from probes.engine import make_engine
from probes.measures import (
    ablation,
    behaviour,
    control,
    counterfactuals,
    diagonal,
    patching,
    truth_table,
)
from probes.measures.attention_views import attention_views
from probes.measures.comparison import attention_against_effect, calibration, named_sets
from probes.measures.study import Study
from probes.posing import pose
from probes.settings import ScanSettings, StudySettings

PROBES: dict[str, Callable[[Study], dict[str, Any]]] = {
    "diagonal": diagonal.run,
    "patching": patching.run,
    "ablation": ablation.run,
    "truth_table": truth_table.run,
    "counterfactuals": counterfactuals.run,
}


def prepare(
    subject: Subject, settings: ScanSettings, given: PairSource | TextTask | None = None
) -> Study:
    """Everything that can be refused is refused here, before any long work."""
    task, count = pose(subject, settings, given)
    engine = make_engine(subject.model, plain=settings.engine == "plain")
    ablation.joint_sets(settings, engine)
    study = Study(engine, task, settings, count)
    longest = max(len(example.tokens) for example in study.examples)
    if settings.offset is not None and settings.offset >= longest:
        raise InputError(f"--offset {settings.offset} reaches past prompts of {longest} tokens")
    return study


def run_scan(
    subject: Subject,
    study: Study,
    command: str = "",
    progress: Progress | None = None,
    control_too: bool = True,
) -> dict[str, Any]:
    progress = progress or Progress()
    study.announce, study.engine.on_progress = progress.detail, progress.update
    chosen = study.settings.chosen_probes()
    steps = {"behaviour": behaviour.run} | {name: PROBES[name] for name in chosen}
    if subject.pretrained and control_too:
        steps["control"] = control.run
    found, costs = {}, _costs(study)
    for number, (name, measure) in enumerate(steps.items(), 1):
        progress.step(
            f"[{number}/{len(steps)}] {name}", costs[name] / sum(map(costs.__getitem__, steps))
        )
        try:
            found[name] = measure(study)
        except Unavailable as reason:
            found[name] = {"skipped": str(reason)}

    progress.step("writing the report", 0)
    probes = {name: found.pop(name) for name in chosen}
    if isinstance(study.task, PairTask):
        found["audit"] = study.task.audited.report
    if subject.expected:
        found["calibration"] = calibration(named_sets(probes), subject.expected)
    return {
        "format": FORMAT,
        "run": provenance(subject, study, study.settings, command),
        **found,
        "probes": probes,
        "attention_against_effect": attention_against_effect(probes),
        "attention_views": attention_views(study, probes),
        "data": _data(study),
    }


def _costs(study: Study) -> dict[str, float]:
    """Each step's rough cost, for the time left: as on Pythia, where one patching sweep is 1."""
    settings = study.settings
    sweeps = len(study.pairs) * (1 + settings.denoise) * (1 + settings.residual)
    return defaultdict(
        lambda: 0.3,
        behaviour=0.1,
        diagonal=0.1,
        patching=sweeps,
        ablation=2 * len(settings.ablation_methods()),
        truth_table=1.2,
    )


def provenance(
    subject: Subject, study: Study, settings: StudySettings, command: str
) -> dict[str, Any]:
    dtype = next(subject.model.parameters()).dtype
    return {
        "model": subject.name,
        "revision": subject.revision,
        "dtype": str(dtype).removeprefix("torch."),
        "bos": study.task.encoding.bos is not None,
        "weight_processing": subject.weight_processing,
        "task": study.task.name,
        "task_settings": study.task.settings(),
        "seed": settings.seed,
        "device": str(study.engine.device),
        "engine": study.engine.name,
        "versions": versions(),
        "command": command,
        "flags": {
            name: str(value) if isinstance(value, Path) else value
            for name, value in asdict(settings).items()
            if name != "out"
        },
    }


def _data(study: Study) -> dict[str, Any]:
    """The token ids behind every per-example figure, so that it can be checked elsewhere."""

    def record(example: Example) -> dict[str, Any]:
        return {
            "tokens": list(example.tokens),
            "queries": [target.query for target in example.targets],
            "answers": [target.answer for target in example.targets],
            "rivals": [target.rival for target in example.targets],
            "sources": [list(target.sources) for target in example.targets],
        } | ({"choices": [c._asdict() for c in example.choices]} if example.choices else {})

    return {
        "units": study.units.labels.tolist(),
        "examples": [record(example) for example in study.examples],
        "pairs": {
            name: [
                record(clean) | {"corrupt_tokens": list(corrupt.tokens)}
                for clean, corrupt in zip(pairs.clean, pairs.corrupt, strict=True)
            ]
            for name, pairs in study.families.items()
        },
    }
