"""Rebuilds artifacts/edge-circuits: `python -m tests.benchmarks.edge_circuits [NAME ...]`.

Each run's whole folder goes under scans/edge-circuits. What is kept of it is its circuit.json with
the figures added, so `--evaluate` and `--circuit` accept the file, and its explanation.
Run it from the checkout's root.
"""

import json
import sys
from functools import partial
from pathlib import Path

import torch

from circuits.support.json_text import to_json
from probes import Explanation, Results, circuit
from probes.graph.circuit_file import record_of_search
from tests.benchmarks import explanations
from tests.benchmarks.measuring import timed

KEPT, FOLDERS = Path("artifacts/edge-circuits"), Path("scans/edge-circuits")

MIB = "--model gpt2 --pairs artifacts/ioi.csv --ablation corrupt --no-places"
ADDER = "--model HuggingFaceTB/SmolLM2-360M --prompt-format compact"
RUNS = {
    "ioi-384": "--model gpt2 --task ioi --size 384",
    "ioi-256": "--model gpt2 --task ioi --size 256",
    "greater-than": "--model gpt2 --task greater-than",
    "agreement": "--model pythia-70m --task agreement",
    "brackets": "--model pythia-70m --pairs artifacts/brackets.csv",
    "adder": f"{ADDER} --flip digit,carry --ablation mean --size 256 --examples 128",
    "ioi-64": f"{MIB} --size 64",
    "ioi-162": f"{MIB} --size 162",
}

# Both as ACDC's code (Conmy et al., 2023) lists them.
PUBLISHED = {
    "ioi": (  # Wang et al. (2023), who name no MLP
        "L0H1 L0H10 L2H2 L3H0 L4H11 L5H5 L5H8 L5H9 L6H9 L7H3 L7H9 L8H6 L8H10 L9H0 L9H6 L9H7 L9H9 "
        "L10H0 L10H1 L10H2 L10H6 L10H7 L10H10 L11H2 L11H9 L11H10"
    ),
    "greater-than": (  # Hanna et al. (2023)
        "L0H1 L0H3 L0H5 L5H5 L6H1 L6H9 L7H10 L8H11 L9H1 "
        "L0MLP L1MLP L2MLP L3MLP L8MLP L9MLP L10MLP L11MLP"
    ),
}
HEADLINE = ("kl_removed", "agreement", "faithfulness")


def overlap(components, published):
    return {
        "both": [name for name in components if name in published],
        "only_ours": [name for name in components if name not in published],
        "only_published": [name for name in published if name not in components],
    }


def figures(name, results):
    def means(point):
        return {key: point[key]["mean"] for key in HEADLINE}

    def three(point):
        return {key: point[key] for key in HEADLINE}

    found = three(results) | {
        "accuracy": {part: results[part]["accuracy"]["mean"] for part in ("intact", "alone")},
        "held_out_examples": results["search"]["held_out_examples"],
        "removed": means(results["removed"]),
        "meets_bar": results["search"]["meets_bar"],
        "by_ablation": {
            method: {part: three(found[part]) for part in ("alone", "nothing")}
            for method, found in results["by_ablation"].items()
            if "alone" in found
        },
        "best_random": max(each["kl_removed"]["mean"] for each in results["random_circuits"]),
        "curve": [
            {"size": point["size"]} | means(point) for point in results["curve"] if "edges" in point
        ],
        "effects": {
            edge: {"kl": each["kl"]["mean"], "metric": each["mean"]}
            for edge, each in results["edges"]["effects"].items()
        },
    }
    if "unseen" in results:
        found["unseen"] = three(results["unseen"]) | {"examples": results["unseen"]["examples"]}
    for task in (task for task in PUBLISHED if name.startswith(task)):
        found["overlap"] = overlap(results["circuit"], PUBLISHED[task].split())
    return json.loads(json.dumps(found), parse_float=lambda text: round(float(text), 4))


def rebuild(name):
    run = timed(partial(circuit.main, [*RUNS[name].split(), "--out", str(FOLDERS / name)]))
    if run.result:
        sys.exit(run.result)
    cost = {"cpu_seconds": round(run.cpu_seconds), "peak_bytes": run.peak_bytes}
    cost |= {"seconds": round(run.seconds), "threads": torch.get_num_threads()}
    keep(name, Results.load(FOLDERS / name), cost)
    print(f"{name}: {cost}", flush=True)


def keep(name, results, cost):
    if "no_circuit" in results:
        sys.exit(f"{name}: no circuit to keep")
    kept = {"command": f"python -m probes.circuit {RUNS[name]}", "cost": cost}
    kept = record_of_search(results) | kept | {"figures": figures(name, results)}
    KEPT.mkdir(exist_ok=True)
    (KEPT / f"{name}.json").write_text(to_json(kept) + "\n")
    if "parts" in results["explanation"]:
        explanations.keep(name, Explanation(**vars(results.typed.explanation)))


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(RUNS):
        sys.exit(f"unknown run {unknown.pop()}; there are {', '.join(RUNS)}")
    for chosen in sys.argv[1:] or RUNS:
        rebuild(chosen)
