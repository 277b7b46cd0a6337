"""Rebuilds artifacts/explanations: `python -m tests.benchmarks.explanations [NAME ...]`.

Each explains the circuit of that name in artifacts/edge-circuits, on the prompts of its search,
and keeps the account with its steps and its cost. Run it from the checkout's root.
"""

import json
import sys
from pathlib import Path

import torch

from circuits.support.json_text import to_json
from probes import Circuit, Study
from tests.benchmarks.measuring import timed

CIRCUITS, KEPT = Path("artifacts/edge-circuits"), Path("artifacts/explanations")
STUDIES = {
    "ioi-384": {"model": "gpt2", "task": "ioi", "examples": 512},
    "ioi-256": {"model": "gpt2", "task": "ioi", "examples": 512},
    "agreement": {"model": "pythia-70m", "task": "agreement", "examples": 512},
    "brackets": {"model": "pythia-70m", "pairs": "artifacts/brackets.csv", "examples": 512},
}


def keep(name, explanation, **more):
    account = explanation.model_dump_json()
    rounded = json.loads(account, parse_float=lambda text: round(float(text), 4))
    KEPT.mkdir(exist_ok=True)
    kept = {"steps": str(explanation).splitlines(), **more, "explanation": rounded}
    (KEPT / f"{name}.json").write_text(to_json(kept) + "\n")


def rebuild(name):
    study, circuit = Study(**STUDIES[name]), Circuit.load(CIRCUITS / f"{name}.json")
    run = timed(lambda: study.explain(circuit))
    cost = {"seconds": round(run.seconds), "cpu_seconds": round(run.cpu_seconds)}
    keep(name, run.result, cost=cost | {"threads": torch.get_num_threads()})
    print(f"{name}: {cost}\n{run.result}", flush=True)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(STUDIES):
        sys.exit(f"unknown run {unknown.pop()}; there are {', '.join(STUDIES)}")
    for chosen in sys.argv[1:] or STUDIES:
        rebuild(chosen)
