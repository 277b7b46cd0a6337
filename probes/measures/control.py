"""The positive control: the same probes, on a task whose heads every language model has.

If they find induction heads here, an empty result on the real task is not a broken probe.
"""

from dataclasses import replace
from typing import Any

from circuits.errors import InputError
from circuits.tasks.induction import Induction
from probes.core import statistics
from probes.core.graph import Component
from probes.engine import Intervention
from probes.measures import diagonal
from probes.measures.patching import patch_table
from probes.measures.study import Study

EXAMPLES, HEADS, REQUIRED_MASS = 16, 5, 0.5


def run(main: Study) -> dict[str, Any]:
    try:
        # Without a BOS to rest on, induction heads are weaker, and in pythia-70m much weaker.
        task = Induction(main.task.encoding.with_bos())
        study = Study(main.engine, task, replace(main.settings, offset=None), EXAMPLES)
    except InputError as error:
        return {"skipped": str(error)}
    attention = diagonal.run(study)["components"]
    ranked = sorted(attention, key=lambda name: -attention[name]["mean"])
    size = max(1, min(HEADS, len(ranked) // 2))
    others = study.rng("control").permutation(ranked[size:] or ranked)[:size].tolist()
    groups = {"top_heads": ranked[:size], "random_heads": others}
    joint = {k: Intervention(tuple(map(Component.parse, names))) for k, names in groups.items()}
    pairs = study.first_family
    patched = patch_table(study.engine, pairs, joint, "noising")
    best, effect = attention[ranked[0]], patched["top_heads"]
    attends = best["named"] and best["mean"] >= REQUIRED_MASS
    causal = effect["named"] and effect["mean"] > 0
    return {
        "task": task.name,
        "examples": EXAMPLES,
        "passed": attends and causal,
        "attends": attends,
        "causal": causal,
        "bos": task.encoding.bos is not None,
        "token_accuracy": statistics.proportion(study.scores.share_right),
        "heads": {name: attention[name] for name in ranked[:size]},
        "gap": statistics.mean_estimate(pairs.gap),
        "patching": {name: patched[name] | {"members": groups[name]} for name in groups},
    }
