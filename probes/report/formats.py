"""Numbers and names as text, the same in the terminal and on the page."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

Results = Mapping[str, Any]

_SETTINGS = {
    "diagonal/sources": "attention on the needed tokens",
    "diagonal/sinks": "attention on the first token",
    "truth_table/computes": "logic functions of MLPs",
    "truth_table/neurons": "logic functions of neurons",
}


def number(value: float, digits: int = 2) -> str:
    return f"{round(value, digits) + 0.0:.{digits}f}"  # adding 0.0 turns -0.0 into 0.0


def percent(share: float) -> str:
    """Never rounds to 0% or 100% unless it is exactly that."""
    if 0.005 <= share < 0.995 or round(share, 9) in (0, 1) or not 0 < share < 1:
        return f"{number(100 * share, 0)}%"
    return "<0.1%" if share < 0.0005 else ">99.9%" if share >= 0.9995 else f"{share:.1%}"


def interval(estimate: Results, digits: int = 2) -> str:
    """Small figures, as probabilities often are, get another digit."""
    digits += digits == 2 and 0.0005 <= max(abs(estimate["low"]), abs(estimate["high"])) < 0.05
    mean, low, high = (number(estimate[key], digits) for key in ("mean", "low", "high"))
    return f"{mean} [{low}, {high}]"


def rate(estimate: Results) -> str:
    return f"{percent(estimate['mean'])} [{percent(estimate['low'])}, {percent(estimate['high'])}]"


def listed(names: Sequence[str], most: int = 5) -> str:
    shown = [*names[:most], f"{len(names) - most} more"] if len(names) > most + 1 else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def largest(table: Results, count: int) -> list[str]:
    """Named entries first, then by size."""
    return sorted(table, key=lambda k: (not table[k].get("named"), -abs(table[k]["mean"])))[:count]


def ran(results: Results, probe: str) -> Results | None:
    """A probe's results, unless it was skipped or not asked for."""
    return measured(results.get("probes", {}), probe)


def measured(results: Results, key: str) -> Results | None:
    """A part of the results, unless it was skipped or is absent."""
    found = results.get(key)
    return None if found is None or "skipped" in found else found


def metric_of(results: Results) -> Results:
    """Results that name no metric are in logit differences."""
    usual = {"name": "logit-diff", "label": "logit difference", "unit": "logits", "floor": 0.05}
    return results["run"].get("metric", usual)


def gates_of(mlp: Results) -> tuple[list[str], list[str]]:
    """The gates that an MLP computes, and those that can only be read from it.

    Results without `readable` had no causal test, so theirs are all of the second kind.
    """
    return (
        (mlp["computes"], mlp["readable"]) if "readable" in mlp else ([], mlp.get("computes", []))
    )


def causal_tables(results: Results) -> dict[str, Results]:
    """Every table of effects on heads and MLPs, by a label that says how it was measured."""
    tables, families = {}, (ran(results, "patching") or {}).get("families", {})
    for family, found in families.items():
        which = f", {family.replace('_', ' ')} pairs" * (len(families) > 1)
        tables[f"patching{which}"] = found["noising"]
        if "denoising" in found:
            tables[f"denoising{which}"] = found["denoising"]
    for method, found in (ran(results, "ablation") or {}).get("methods", {}).items():
        tables[f"{method} ablation"] = found
    return tables


def by_effect(results: Results) -> list[str]:
    """The heads and MLPs that matter by any causal measure, the largest effect first."""
    sizes: dict[str, float] = {}
    for table in causal_tables(results).values():
        for name in table["named"]:
            sizes[name] = max(sizes.get(name, 0), abs(table["components"][name]["mean"]))
    return sorted(sizes, key=lambda name: -round(sizes[name], 2))


def setting_label(setting: str) -> str:
    """A key of the results such as `patching/carry/noising`, in words."""
    probe, *rest = setting.split("/")
    if probe == "patching":
        family = "" if rest[0] == "given" else f", {rest[0].replace('_', ' ')} pairs"
        return ("denoising" if "denoising" in rest else "patching") + family
    if probe in ("ablation", "circuit", "edges"):
        return f"the {probe}, under " * (probe != "ablation") + f"{rest[0]} ablation"
    return _SETTINGS.get(setting, setting)


def threshold_of(results: Results) -> float:
    """The smallest effect that can matter."""
    return next(iter(results["behaviour"]["pairs"].values()))["threshold"]


def on_edges(results: Results) -> bool:
    return results.get("level") == "edges"


def settings_line(run: Results) -> str:
    task = ", ".join(f"{k.replace('_', ' ')} {v}" for k, v in run["task_settings"].items())
    revision = re.sub(r"^([0-9a-f]{8})[0-9a-f]{32}$", r"revision \1", run["revision"] or "")
    task = re.sub(r"endian (\w+)", r"\1-endian", task)
    first = "EOS in place of BOS" if run.get("first_token") == "EOS" else "BOS"
    lora = run.get("lora") and f"LoRA adapter {run['lora']['adapter']}"
    metric = run.get("metric", {}).get("name", "logit-diff")
    parts = [task, lora, f"metric {metric}" * (metric != "logit-diff")]
    parts += [first if run["bos"] else "no BOS", run["dtype"], run["device"]]
    parts += [f"seed {run['seed']}", revision]
    return ", ".join(filter(None, parts))
