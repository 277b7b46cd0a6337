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
    "adder": {
        "model": "HuggingFaceTB/SmolLM2-360M",
        "prompt_format": "compact",
        "flip": "digit,carry",
        "examples": 128,
    },
}


def unlimited(name, circuit):
    """In the adder only layer 24's heads are sought, since all 32 layers take too long."""
    if name != "adder":
        return {}
    digits = [f"{operand} {x}" for operand in ("first", "second") for x in ("units", "tens")]
    variables = [*digits, "carry_in", "sum_ge_9", "sum's tens"]
    senders = {edge.sender for edge in circuit.edges} & set(circuit.components)
    others = (x for x in sorted(senders) if (x.kind, x.layer) != ("head", 24))
    return {str(part): variables for part in others}


def keep(name, explanation, **more):
    account = explanation.model_dump_json()
    rounded = json.loads(account, parse_float=lambda text: round(float(text), 4))
    KEPT.mkdir(exist_ok=True)
    kept = {"steps": str(explanation).splitlines(), **more, "explanation": rounded}
    (KEPT / f"{name}.json").write_text(to_json(kept) + "\n")


def rebuild(name):
    study, circuit = Study(**STUDIES[name]), Circuit.load(CIRCUITS / f"{name}.json")
    run = timed(lambda: study.explain(circuit, carries=unlimited(name, circuit)))
    cost = {"seconds": round(run.seconds), "cpu_seconds": round(run.cpu_seconds)}
    keep(name, run.result, cost=cost | {"threads": torch.get_num_threads()})
    print(f"{name}: {cost}\n{run.result}", flush=True)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(STUDIES):
        sys.exit(f"unknown run {unknown.pop()}; there are {', '.join(STUDIES)}")
    for chosen in sys.argv[1:] or STUDIES:
        rebuild(chosen)
