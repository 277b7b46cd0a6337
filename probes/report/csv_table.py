"""`components.csv`: one row for each head and MLP."""

from collections import defaultdict
from typing import Any

from circuits.text import csv_text
from probes.graph.sites import Component
from probes.report.formats import Results, ran

FORMAT = 1


def components_csv(results: Results) -> str:
    columns, rows = component_rows(results)
    return csv_text([row | {"format": FORMAT} for row in rows], [*columns, "format"])


def component_rows(results: Results) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns' names, and the rows."""
    rows: dict[str, dict[str, Any]] = defaultdict(dict)
    for label, table in _tables(results).items():
        for name, estimate in table.items():
            rows[name] |= estimate_columns(label, estimate)
    for label, found in _sweeps(results).items():
        for name, value in found.get("screen", {}).get("estimates", {}).items():
            rows[name][f"{label}_estimate"] = value
    for name, head in results["attention_against_effect"].get("heads", {}).items():
        rows[name] |= {"sink": head["sink"], "disagreement": head["flag"]}
    for name, mlp in (ran(results, "truth_table") or {}).get("mlps", {}).items():
        rows[name] |= {"gate": mlp["gate"], "gate_role": mlp["role"]}
        rows[name]["gate_worst_cell"] = mlp["worst_cell"]

    columns = dict.fromkeys(column for row in rows.values() for column in row)
    ordered = sorted(map(Component.parse, rows))
    return ["component", "kind", "layer", "head", *columns], [
        {"component": c.name, "kind": c.kind, "layer": c.layer, "head": c.head} | rows[c.name]
        for c in ordered
    ]


def _tables(results: Results) -> dict[str, Results]:
    tables = {}
    if diagonal := ran(results, "diagonal"):
        tables["diagonal"] = diagonal.get("components", {})
        tables["s_diag"] = diagonal["s_diag"]["components"]
        tables["first_token"] = diagonal["first_token"]
    return tables | {label: found["components"] for label, found in _sweeps(results).items()}


def _sweeps(results: Results) -> dict[str, Results]:
    sweeps = {}
    for family, found in (ran(results, "patching") or {}).get("families", {}).items():
        sweeps[f"patching_{family}"] = found["noising"]
        sweeps |= {f"denoising_{family}": found["denoising"]} if "denoising" in found else {}
    methods = (ran(results, "ablation") or {}).get("methods", {})
    return sweeps | {f"ablation_{method}": found for method, found in methods.items()}


def estimate_columns(label: str, estimate: Results) -> dict[str, Any]:
    columns = {label: estimate["mean"]}
    columns |= {f"{label}_{k}": estimate[k] for k in ("low", "high", "q", "named") if k in estimate}
    for nested in ("normalised", "accuracy"):
        if nested in estimate:
            columns |= estimate_columns(f"{label}_{nested}", estimate[nested])
    return columns
