"""The study of docs/results/tuning.md: `python -m tests.benchmarks.tuning [agreement] [ioi]`.

It goes on from whatever artifacts/tuning already holds.
"""

import json
import sys
from pathlib import Path

import torch

from probes import Circuit, Study
from probes.explain import together
from probes.explain.bench import Bench, Side
from probes.explain.hypotheses import Hypotheses
from probes.study.halves import unseen_rows
from probes.study.options import THREE_WAYS
from tests.benchmarks.edge_circuits import HEADLINE
from tests.benchmarks.studies import interval, keep, search

MODELS = {"base": "HuggingFaceTB/SmolLM2-135M", "tuned": "HuggingFaceTB/SmolLM2-135M-Instruct"}
TASKS = {"agreement": "agreement", "ioi": "docs/examples/short-ioi.toml"}
SIZES = {"agreement": 192, "ioi": 320}
SEARCH = "--no-bos --examples 128"
"""The two models have different BOS tokens. Without one, they read the very same tokens."""
FRESH_PROMPTS = 64


def found_in(name, label):
    flags = f"--model {MODELS[name]} --task {TASKS[label]} {SEARCH} --size {SIZES[label]}"
    return search(flags, f"tuning/{label}-{name}")


def fresh_study(model, task, circuits):
    """On prompts that had no say in either circuit."""
    study = Study(model, task, bos=False, seed=1, examples=FRESH_PROMPTS)
    seen = frozenset().union(*(each.stored.origin.seen for each in circuits.values()))
    rows = unseen_rows(study, "corrupt", seen, range(study.count))
    return study.of_pairs(study.task.of_rows(rows))


def with_claims(study, circuit, parts):
    """Under means: the KL that the circuit leaves with each part limited to what it carries."""
    bench = Bench(study, circuit)
    claims, _ = Hypotheses({name: part["carries"] for name, part in parts.items()}).for_parts(bench)
    side = Side(bench, list(range(study.count)), "testing")
    bench.mean.cover(bench.prompts.marked)
    (left,) = together.divergences(side, [claims])
    return side, left


@torch.no_grad()
def judged_in(model, task, files):
    """Both circuits in one model, and the base model's less the tuned one's, prompt by prompt."""
    circuits = {name: Circuit.load(file) for name, file in files.items()}
    study = fresh_study(model, task, circuits)
    found = {"examples": study.count, "logit_difference": interval(study.intact)}
    for ablation in THREE_WAYS:
        scores = {name: study.score(each, ablation=ablation) for name, each in circuits.items()}
        scores["base - tuned"] = scores["base"] - scores["tuned"]
        found[ablation] = {
            name: {key: interval(getattr(score, key)) for key in HEADLINE}
            for name, score in scores.items()
        }
    found["claims"], left = {}, {}
    for name, file in files.items():
        parts = json.loads(file.read_text())["explanation"]["parts"]
        side, left[name] = with_claims(study, circuits[name], parts)
        found["claims"][name] = interval(side.kl_removed(left[name]))
    gained = left["tuned"] - left["base"]
    found["claims"]["base - tuned"] = interval(side.kl_removed(side.empty - gained))
    return found


def shared(files):
    """What the two circuits, and their explanations, have in common."""
    base, tuned = (json.loads(file.read_text()) for file in files.values())
    parts = [each["explanation"]["parts"] for each in (base, tuned)]
    both = [name for name in parts[0] if name in parts[1]]

    def counts(of_base, of_tuned):
        return {"base": len(of_base), "tuned": len(of_tuned), "both": len({*of_base} & {*of_tuned})}

    return {
        "edges": counts(base["edges"], tuned["edges"]),
        "components": counts(base["circuit"], tuned["circuit"]),
        "parts": counts(*parts),
        "same_claim": sum(parts[0][x]["carries"] == parts[1][x]["carries"] for x in both),
    }


if __name__ == "__main__":
    for label in sys.argv[1:] or TASKS:
        task = TASKS[label]
        files = {name: found_in(name, label) for name in MODELS}
        if not (file := Path(f"artifacts/tuning/{label}.json")).exists():
            judged = {f"in {name}": judged_in(model, task, files) for name, model in MODELS.items()}
            keep(file, judged | {"shared": shared(files)})
        print(file, flush=True)
