"""When did the circuit form? The probes' scores for its components, at each snapshot of a run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from circuits import runs
from circuits.errors import Unavailable
from circuits.models.loading import load_subject
from probes.core.graph import Component
from probes.engine import Intervention, make_engine
from probes.engine.interventions import sites_of
from probes.measures import diagonal, truth_table
from probes.measures.ablation import replacement_for
from probes.measures.patching import patch_effects
from probes.measures.study import Study

MOST_SNAPSHOTS, EXAMPLES = 24, 64


def snapshots(folder: Path | None) -> dict[int, Path]:
    """Evenly thinned, with the first and the last."""
    found = runs.by_step(folder.glob("snapshots/step-*")) if folder else {}
    steps = [step for step, path in found.items() if (path / runs.CONFIG).is_file()]
    if len(steps) < 2:
        raise Unavailable("it needs a run folder with snapshots (trainers.train --snapshot-every)")
    picks = np.linspace(0, len(steps) - 1, min(len(steps), MOST_SNAPSHOTS)).round().astype(int)
    return {steps[i]: found[steps[i]] for i in picks}


def run(
    main: Study, circuit: Sequence[Component], method: str, folder: Path | None
) -> dict[str, Any]:
    chosen, points = snapshots(folder), []
    for step, path in chosen.items():
        main.announce(f"step {step}", 1 / len(chosen))
        model = load_subject(str(path.absolute()), device=str(main.engine.device)).model
        engine = make_engine(model, main.settings.engine == "plain")
        study = Study(engine, main.task, replace(main.settings, table_prompts=512), EXAMPLES)
        norm = sum(float(w.detach().square().sum()) for w in model.parameters()) ** 0.5
        points.append({"step": step, "weight_norm": norm, **_measure(study, circuit, method)})
        main.engine.on_progress(1)
    return {"examples": EXAMPLES, "snapshots": points}


def _measure(study: Study, circuit: Sequence[Component], method: str) -> dict[str, Any]:
    engine, names = study.engine, [c.name for c in circuit]
    singles = [Intervention((c,)) for c in circuit]
    rest = Intervention(tuple(c for c in engine.components if c not in circuit))
    replacement, _ = replacement_for(study, method, sites_of([*singles, rest]))
    ablated = engine.sweep(study.examples, [*singles, rest], replacement, top1=True)
    patched = [
        patch_effects(engine, x, singles, "noising").mean(1) for x in study.families.values()
    ]
    attention, gates = diagonal.run(study).get("components", {}), {}
    with suppress(Unavailable):
        for name, mlp in truth_table.run(study)["mlps"].items():
            for gate, views in mlp["gates"].items() if name in names else ():
                gates[f"{name}: {gate}"] = min(cell["mean"] for cell in views["after"])
    lost = (study.scores.margin - ablated.margin[:-1]).mean(1)
    return {
        "accuracy": float(study.scores.right.mean()),
        "accuracy_alone": float(ablated.right[-1].mean()),
        "attention": {name: attention[name]["mean"] for name in names if name in attention},
        "patching": dict(zip(names, np.max(patched, 0).tolist(), strict=True)),
        "ablation": dict(zip(names, lost.tolist(), strict=True)),
        "gates": gates,
    }
