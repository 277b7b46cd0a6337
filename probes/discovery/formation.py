"""When did the circuit form? The probes' scores for its components, at each snapshot of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from circuits import runs
from circuits.errors import Unavailable
from circuits.models.loading import load_subject
from probes.core.graph import Component
from probes.core.options import TruthTableOptions
from probes.core.records import or_skipped
from probes.engine import Intervention, make_engine
from probes.engine.interventions import sites_of
from probes.measures import diagonal, truth_table
from probes.measures.ablator import Ablator
from probes.measures.findings import ran
from probes.measures.study import Study

MOST_SNAPSHOTS, EXAMPLES, TABLE_PROMPTS = 24, 64, 512


@dataclass(frozen=True)
class Snapshot:
    step: int
    weight_norm: float
    accuracy: float
    accuracy_alone: float
    attention: dict[str, float]
    patching: dict[str, float]
    """The larger of the pair families' effects."""
    ablation: dict[str, float]
    gates: dict[str, float]
    """How well each gate is read after each MLP, in its worst cell."""


@dataclass(frozen=True)
class Formation:
    examples: int
    snapshots: list[Snapshot]


def snapshots(folder: Path | None) -> dict[int, Path]:
    """Evenly thinned, with the first and the last."""
    found = runs.by_step(folder.glob("snapshots/step-*")) if folder else {}
    steps = [step for step, path in found.items() if (path / runs.CONFIG).is_file()]
    if len(steps) < 2:
        raise Unavailable("it needs a run folder with snapshots (trainers.train --snapshot-every)")
    picks = np.linspace(0, len(steps) - 1, min(len(steps), MOST_SNAPSHOTS)).round().astype(int)
    return {steps[i]: found[steps[i]] for i in picks}


def run(main: Study, circuit: Sequence[Component], method: str, folder: Path | None) -> Formation:
    chosen, points = snapshots(folder), []
    for step, path in chosen.items():
        main.announce(f"step {step}", 1 / len(chosen))
        model = load_subject(str(path.absolute()), device=str(main.engine.device)).model
        engine = make_engine(model, main.engine.name == "plain")
        study = Study(engine, main.task, main.seed, EXAMPLES, main.metric)
        points.append(_measure(study, step, circuit, method))
        main.engine.on_progress(1)
    return Formation(EXAMPLES, points)


def _measure(study: Study, step: int, circuit: Sequence[Component], method: str) -> Snapshot:
    engine, names = study.engine, [c.name for c in circuit]
    singles = [Intervention((c,)) for c in circuit]
    outside = Intervention(tuple(c for c in engine.components if c not in circuit))
    ablator = Ablator.for_study(study, method, sites_of([*singles, outside]))
    ablated = ablator.sweep([*singles, outside], repeats=0)
    lost = (ablator.intact.metric - ablated.metric[:-1]).mean
    patched = [pairs.noising.effects(singles).mean for pairs in study.families.values()]
    attention = diagonal.run(study).components or {}
    tables = ran(or_skipped(lambda: truth_table.run(study, TruthTableOptions(TABLE_PROMPTS))))
    return Snapshot(
        step=step,
        weight_norm=sum(float(w.detach().square().sum()) for w in engine.model.parameters()) ** 0.5,
        accuracy=float(study.scores.right.mean()),
        accuracy_alone=float(ablated.right[-1].mean),
        attention={name: attention[name].mass.mean for name in names if name in attention},
        patching=dict(zip(names, np.max(patched, 0).tolist(), strict=True)),
        ablation=dict(zip(names, lost.tolist(), strict=True)),
        gates={
            f"{name}: {gate}": min(cell.mean for cell in reading.after)
            for name, mlp in (tables.mlps.items() if tables else ())
            for gate, reading in mlp.gates.items()
            if name in names
        },
    )
