"""Condense the runs of `make adder` into the one small file that the claims and the figure read."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from circuits import InputError
from circuits.commands import run_command
from circuits.support.files import write_files
from circuits.support.json_text import to_json
from circuits.support.text import say
from probes import Results, ratio_estimate
from probes.claims.adder import REPEAT, Runs, setting_of
from probes.claims.evidence import read_json

FORMAT = 1
_OFFSETS = 9
_BULKY = {"per_example", "estimates", "members", "p"}
_OF_A_CIRCUIT = ("alone", "removed", "nothing", "search", "edges", "no_circuit")


@dataclass(frozen=True)
class RecordSettings:
    """Keep the figures that the study of a model that can add rests on."""

    runs: Path = Path("scans/adder")
    """A folder with the output folder of each run."""
    out: Path = Path("artifacts/adder.json")
    """The file to write. A run that it holds already stays, unless --runs has one of that name."""


def condense(settings: RecordSettings, command: str) -> None:
    given = {f.parent.name: _run(f) for f in sorted(settings.runs.glob("*/results.json"))}
    if not given:
        raise InputError(f"--runs {settings.runs} holds no results; make adder writes them")
    earlier = read_json(settings.out, FORMAT, "runs")["runs"] if settings.out.exists() else {}
    if not isinstance(earlier, dict):
        raise InputError(f"{settings.out} is damaged: its runs have no names")
    runs = dict(sorted((earlier | given).items()))
    _check_one_study(runs)
    text = to_json(_brief({"format": FORMAT, "runs": runs}))
    write_files(settings.out.parent, {settings.out.name: f"{text}\n".encode()})
    say(f"Recorded {len(given)} of the {len(runs)} runs in {settings.out}.")


def _check_one_study(runs: Runs) -> None:
    """The claims read one model's heads, and one run for each setting, or else its repeat."""
    first, *others = runs
    for name in others:
        if any(runs[name][key] != runs[first][key] for key in ("model", "revision")):
            raise InputError(
                f"the runs {first!r} and {name!r} are of different models or revisions; "
                "give another --out"
            )
    by_setting: dict[str, str] = {}
    for name, run in runs.items():
        if "patching" in run:
            other = by_setting.setdefault(setting_of(run), name)
            if name not in (other, other + REPEAT):
                raise InputError(
                    f"the runs {other!r} and {name!r} both measure {setting_of(run)}; "
                    f"keep one, or end a repeat's name with {REPEAT}"
                )


def _run(file: Path) -> dict[str, Any]:
    results = Results.load(file)
    causal = results.kind == "circuit" or "patching" in results.get("probes", ())
    if not causal or results["run"]["task"] != "addition":
        raise InputError(f"{file} is not a patching scan or a circuit of the addition task")
    run, behaviour = results["run"], results["behaviour"]
    found = {key: run[key] for key in ("model", "revision", "task_settings", "seed", "versions")}
    found |= {key: behaviour.get(key) for key in ("accuracy", "verdict", "formats", "pairs")}
    if results.kind == "circuit":
        for key in ("curve", "random_circuits"):
            found[key] = [[x["size"], x["kl_removed"]["mean"]] for x in results.get(key, [])]
        return found | {key: results[key] for key in _OF_A_CIRCUIT if key in results}
    probes = results["probes"]
    found["patching"] = {name: _family(results, name) for name in probes["patching"]["families"]}
    if "diagonal" in probes:  # the run with all five
        mean = probes["ablation"]["methods"]["mean"]
        found |= {
            "attention": _attention(results),
            "ablation": {key: mean[key] for key in ("components", "sets", "screen")},
            "sets_under_corrupt": probes["ablation"]["sets_under_corrupt"],
            "truth_table": _tables(probes["truth_table"]),
            "edits": probes["counterfactuals"]["families"],
            "control": {key: results["control"][key] for key in ("passed", "heads")},
        }
    return found


def _family(results: Results, family: str) -> dict[str, Any]:
    """Also split by the digit that each pair changes, which the token ids give away."""
    patched, pairs = (
        results["probes"]["patching"]["families"][family],
        results["data"]["pairs"][family],
    )
    table, gap = (
        patched["noising"],
        np.array(results["behaviour"]["pairs"][family]["gap"]["per_example"]),
    )
    change = np.array([np.subtract(pair["tokens"], pair["corrupt_tokens"]) for pair in pairs])
    in_first = np.abs(change).argmax(1) < [pair["sources"][0][1] for pair in pairs]
    by_operand = {
        name: [
            _share(np.array(table["components"][name]["per_example"])[rows], gap[rows])
            for rows in (in_first, ~in_first)
        ]
        for name in table["named"]
    }
    # This tokenizer numbers the ten digits in order, so ids differ by as much as the digits do.
    trend = spearmanr(np.abs(change).max(1), gap)
    return {
        "components": table["components"],
        "screen": table.get("screen"),
        "share_by_operand": by_operand,
        "gap_by_size_of_change": {"spearman": trend.statistic, "p_value": f"{trend.pvalue:.1g}"},
        "by_span": {name: effect["mean"] for name, effect in table.get("by_span", {}).items()},
    }


def _share(effects: np.ndarray, gap: np.ndarray) -> dict[str, float] | None:
    share = ratio_estimate(effects, gap)
    return None if share is None else {"mean": share.mean, "low": share.low, "high": share.high}


def _attention(results: Results) -> dict[str, Any]:
    """For each head that any probe names: its mass on the sources, and at each distance back."""
    diagonal = results["probes"]["diagonal"]
    profiles = diagonal["offset_profile"]["scored_queries"]["components"]
    named = (names for key, names in results["named"].items() if key != "diagonal/sinks")
    return {
        head: {"sources": diagonal["components"][head], "by_offset": profiles[head][:_OFFSETS]}
        for head in sorted({name for names in named for name in names} & set(profiles))
    }


def _tables(tables: Mapping[str, Any]) -> dict[str, Any]:
    def worst(cells: list[Mapping[str, float]]) -> float:
        return min(cell["mean"] for cell in cells)

    return {
        "required_fidelity": tables["required_fidelity"],
        "null": tables["null"],
        "neurons": tables["neurons"]["count"],
        "named_neurons": tables["neurons"]["named"],
        "mlps": {
            name: {
                "computes": mlp["computes"],
                "carry_read": {k: worst(mlp["gates"]["carry_in"][k]) for k in ("before", "after")},
            }
            for name, mlp in tables["mlps"].items()
        },
    }


def _brief(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _brief(member) for key, member in value.items() if key not in _BULKY}
    if isinstance(value, list):
        return [_brief(member) for member in value]
    return round(value, 4) if isinstance(value, float) else value


if __name__ == "__main__":
    sys.exit(run_command("probes.claims.adder_record", RecordSettings, condense, None))
