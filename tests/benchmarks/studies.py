"""The searches of the studies in docs/results, each kept as one compact file under artifacts/.

Such a file is the search's circuit.json with its figures added, so `--evaluate` accepts it.
"""

import json
import sys
from functools import partial
from pathlib import Path

import torch

from circuits.support.json_text import to_json
from probes import Explanation, Results, circuit
from probes.graph.circuit_file import record_of_search
from tests.benchmarks.edge_circuits import figures
from tests.benchmarks.measuring import timed

BULKY = ("curve", "effects")


def search(flags, name):
    """Into artifacts/NAME.json, unless that is there. The whole folder goes to scans/NAME."""
    file, folder = Path("artifacts", f"{name}.json"), Path("scans", name)
    if file.exists():
        return file
    resumed = any(folder.glob(".unfinished-*"))
    run = timed(partial(circuit.main, [*flags.split(), "--out", str(folder)]))
    if run.result:
        sys.exit(run.result)
    cost = {"cpu_seconds": round(run.cpu_seconds), "seconds": round(run.seconds)}
    cost |= {"peak_bytes": run.peak_bytes, "threads": torch.get_num_threads(), "resumed": resumed}
    keep_search(file, flags, cost, Results.load(folder))
    return file


def keep_search(file, flags, cost, results):
    if "no_circuit" in results:
        sys.exit(f"{file.stem}: {results['no_circuit']}")
    kept = record_of_search(results) | {"command": f"circuit-probes circuit {flags}", "cost": cost}
    kept["figures"] = {k: x for k, x in figures("", results).items() if k not in BULKY}
    if "parts" in results["explanation"]:
        kept["steps"] = str(Explanation(**vars(results.typed.explanation))).splitlines()
    keep(file, kept | {"explanation": compact(results["explanation"])})


def compact(explanation):
    """Its figures, and what each part carries, looks for and writes."""
    if "skipped" in explanation:
        return explanation

    def claims(part):
        found = {"carries": part["carries"], "holds": part["output"]["holds"]}
        found["at_stake"] = part["output"]["at_stake"]["mean"]
        if part.get("looks", {}).get("holds"):
            found["looks_for"] = part["looks"]["rule"]
        if "writes" in part:
            found[part["writes"]["does"]] = part["writes"]["direct_effect"]["mean"]
        return found

    keys = ("holds", "kl_removed", "circuit", "shuffled", "examples")
    parts = {name: claims(part) for name, part in explanation["parts"].items()}
    return {key: explanation[key] for key in keys} | {"parts": parts}


def interval(estimate):
    return {key: getattr(estimate, key) for key in ("mean", "low", "high")}


def keep(file, record):
    rounded = json.loads(to_json(record), parse_float=lambda text: round(float(text), 4))
    file.parent.mkdir(exist_ok=True)
    file.write_text(to_json(rounded) + "\n")
