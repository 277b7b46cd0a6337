"""`components.csv`: one row for each head and MLP."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from circuits.support.text import csv_text
from probes.graph.sites import Component
from probes.records import ran
from probes.results.scan import ScanResult
from probes.stats.estimates import Effect, Estimate

FORMAT = 1

Columns = dict[str, Any]


def components_csv(scan: ScanResult) -> str:
    columns, rows = component_rows(scan)
    return csv_text([row | {"format": FORMAT} for row in rows], [*columns, "format"])


def component_rows(scan: ScanResult) -> tuple[list[str], list[Columns]]:
    """The columns' names, and the rows."""
    sweeps = {f"{k.measure}_{k.name}": sweep for k, sweep in scan.probes.sweeps().items()}
    tables: dict[str, Mapping[Component, Estimate]] = {}
    if diagonal := ran(scan.probes.diagonal):
        tables["diagonal"] = diagonal.components or {}
        tables["s_diag"] = diagonal.s_diag.components
        tables["first_token"] = diagonal.first_token
    tables |= {label: sweep.components for label, sweep in sweeps.items()}

    rows: dict[Component, Columns] = defaultdict(dict)
    for label, table in tables.items():
        for part, estimate in table.items():
            rows[part] |= estimate_columns(label, estimate)
    for label, sweep in sweeps.items():
        for part, value in sweep.screen.estimates.items() if sweep.screen else ():
            rows[part][f"{label}_estimate"] = value
    if compared := ran(scan.attention_against_effect):
        for part, head in compared.heads.items():
            rows[part] |= {"sink": head.sink, "disagreement": head.flag}
    if truth := ran(scan.probes.truth_table):
        for part, mlp in truth.mlps.items():
            rows[part] |= {"gate": mlp.gate, "gate_role": mlp.role}
            rows[part]["gate_worst_cell"] = mlp.worst_cell

    columns = dict.fromkeys(column for row in rows.values() for column in row)
    ordered = [component_columns(part) | rows[part] for part in sorted(rows)]
    return ["component", "kind", "layer", "head", *columns], ordered


def component_columns(part: Component) -> Columns:
    return {"component": part.name, "kind": part.kind, "layer": part.layer, "head": part.head}


def estimate_columns(label: str, estimate: Estimate | None) -> Columns:
    """Its mean goes by the label itself."""
    if estimate is None:
        return {}
    figures = figure_columns(estimate).items()
    return {label if k == "mean" else f"{label}_{k}": x for k, x in figures if k != "p"}


def figure_columns(estimate: Estimate) -> Columns:
    own = vars(estimate)
    row: Columns = {
        key: own[key] for key in ("mean", "low", "high", "p", "q", "named") if key in own
    }
    if isinstance(estimate, Effect):
        row |= estimate_columns("normalised", estimate.normalised)
        row |= estimate_columns("accuracy", estimate.accuracy)
    return row
