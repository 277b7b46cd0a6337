"""When did the circuit form? The probes' scores for its components, at each snapshot of a run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from circuits.models.loading.subject import Subject
from circuits.support.errors import Unavailable
from probes.engine import Intervention, make_engine
from probes.engine.interventions import taps_of
from probes.graph.sites import Component
from probes.measures import diagonal, truth_table
from probes.records import or_skipped, ran
from probes.results.explanations import Formation, Snapshot
from probes.study import series
from probes.study.options import TruthTableOptions
from probes.study.series import Entry
from probes.study.study import Study

EXAMPLES, TABLE_PROMPTS = 64, 512


def run(main: Study, circuit: Sequence[Component], method: str, folder: Path | None) -> Formation:
    chosen = series.snapshots(folder.absolute()) if folder else []
    if len(chosen) < 2:
        raise Unavailable("it needs a run folder with snapshots (trainers.train --snapshot-every)")

    def at_snapshot(entry: Entry, subject: Subject) -> Snapshot:
        main.announce(f"step {entry.step}", 1 / len(chosen))
        engine = make_engine(subject.model, main.engine.name == "plain")
        study = Study.posed(engine, main.task, main.seed, EXAMPLES, main.metric)
        point = _measure(study, entry.step or 0, circuit, method)
        main.engine.on_progress(1)
        return point

    measured = series.measure_each(chosen, series.on_device(str(main.engine.device)), at_snapshot)
    return Formation(examples=EXAMPLES, snapshots=[point for _, point in measured])


def _measure(study: Study, step: int, circuit: Sequence[Component], method: str) -> Snapshot:
    engine = study.engine
    singles = [Intervention((c,)) for c in circuit]
    outside = Intervention(engine.outside(circuit))
    ablator = study.ablator(method, taps_of([*singles, outside]))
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
        attention={name: attention[name].mean for name in circuit if name in attention},
        patching=dict(zip(circuit, np.max(patched, 0).tolist(), strict=True)),
        ablation=dict(zip(circuit, lost.tolist(), strict=True)),
        gates={
            f"{name}: {gate}": min(cell.mean for cell in reading.after)
            for name, mlp in (tables.mlps.items() if tables else ())
            for gate, reading in mlp.gates.items()
            if name in circuit
        },
    )
