"""Rebuilds artifacts/edge-circuits: `python -m tests.benchmarks.edge_circuits [NAME ...]`.

Each run's whole folder goes under scans/edge-circuits. What is kept of it is its circuit.json with
the figures added, so `--evaluate` and `--circuit` accept the file. Run it from the checkout's root.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

from circuits.json_text import to_json
from probes import Results, circuit
from probes.graph.circuit_file import record_of_search
from tests.benchmarks.measuring import timed

KEPT, FOLDERS = Path("artifacts/edge-circuits"), Path("scans/edge-circuits")

IOI = "--model gpt2 --pairs artifacts/ioi.csv --level edges"
UNSEEN = "--model gpt2 --pairs artifacts/ioi-unseen.csv --evaluate"
RUNS = {
    "ioi-64": f"{IOI} --size 64",
    "ioi-162": f"{IOI} --size 162",
    "ioi-64-unseen": f"{UNSEEN} {KEPT}/ioi-64.json",
    "ioi-162-unseen": f"{UNSEEN} {KEPT}/ioi-162.json",
    "greater-than-64": "--model gpt2 --pairs artifacts/greater-than.jsonl --level edges --size 64",
    "agreement-64": "--model pythia-70m --pairs artifacts/agreement.csv --level edges --size 64",
    "ioi-smallest": IOI,
    "ioi-64-eap-ig": f"{IOI} --size 64 --method eap-ig",
    "ioi-64-eap": f"{IOI} --size 64 --method eap",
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

    found = {key: results[key] for key in HEADLINE} | {
        "accuracy": {part: results[part]["accuracy"]["mean"] for part in ("intact", "alone")},
        "held_out_examples": results["search"]["held_out_examples"],
        "removed": means(results["removed"]),
        "by_ablation": {
            method: means(found["alone"])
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
    if results.get("areas", {}).get("scored"):
        found["areas"] = results["areas"]
    for task in (task for task in PUBLISHED if name.startswith(task)):
        found["overlap"] = overlap(results["circuit"], PUBLISHED[task].split())
    return json.loads(json.dumps(found), parse_float=lambda text: round(float(text), 4))


def rebuild(name):
    started = time.process_time()
    run = timed(partial(circuit.main, [*RUNS[name].split(), "--out", str(FOLDERS / name)]))
    if run.result:
        sys.exit(run.result)
    cost = {"cpu_seconds": round(time.process_time() - started), "peak_bytes": run.peak_bytes}
    results = Results.load(FOLDERS / name)
    if "no_circuit" in results:
        sys.exit(f"{name}: no circuit to keep")
    kept = {"command": f"python -m probes.circuit {RUNS[name]}", "cost": cost}
    kept = record_of_search(results) | kept | {"figures": figures(name, results)}
    KEPT.mkdir(exist_ok=True)
    (KEPT / f"{name}.json").write_text(to_json(kept) + "\n")
    print(f"{name}: {run.seconds:.0f} s, {cost}", flush=True)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(RUNS):
        sys.exit(f"unknown run {unknown.pop()}; there are {', '.join(RUNS)}")
    for chosen in sys.argv[1:] or RUNS:
        rebuild(chosen)
