"""Every table of a scan, a search or a verification, as tidy rows: one observation to a row."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from probes.graph.sites import Component
from probes.records import Record, ran
from probes.report.csv_table import (
    Columns,
    component_columns,
    component_rows,
    estimate_columns,
    figure_columns,
)
from probes.report.wiring import edge_columns
from probes.results.circuit import CircuitResult, EdgeEffect, SearchResult
from probes.results.explanations import Words
from probes.results.scan import ScanResult
from probes.results.study import Compared, Result, Studied
from probes.results.sweeps import PatchingSweep, Sweep
from probes.results.verification import Tally, VerificationResult
from probes.stats.estimates import Effect, Estimate

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Table:
    sources: Mapping[Any, Callable[[Any], Iterator[Columns]]]
    """What gives its rows, by the type of the results."""
    needs: str
    """What to run in order to get it."""
    index: str | None = None

    def rows(self, results: Result) -> list[Columns]:
        own = (rows for kind, rows in self.sources.items() if isinstance(results, kind))
        return [row for rows in own for row in rows(results)]

    def frame(self, results: Result) -> "DataFrame":
        from pandas import DataFrame

        frame = DataFrame(self.rows(results) or {self.index: []})
        return frame.set_index(self.index) if self.index else frame


def _settings(scan: ScanResult) -> Iterator[tuple[Columns, Sweep]]:
    """Each sweep of patching or ablation, with the columns that say which it is."""
    for (kind, name), sweep in scan.probes.sweeps().items():
        if kind == "ablation":
            family = next(iter(scan.behaviour.pairs)) if name == "corrupt" else None
            yield {"probe": "ablation", "setting": name, "family": family}, sweep
        else:
            yield {"probe": "patching", "setting": kind, "family": name}, sweep


def _patchings(scan: ScanResult) -> Iterator[tuple[Columns, PatchingSweep]]:
    return ((labels, x) for labels, x in _settings(scan) if isinstance(x, PatchingSweep))


def _scanned_components(scan: ScanResult) -> Iterator[Columns]:
    columns, rows = component_rows(scan)
    return ({column: row.get(column) for column in columns} for row in rows)


def _searched_components(found: CircuitResult) -> Iterator[Columns]:
    direct = written.components if (written := ran(found.attribution)) else {}
    order = found.search.order or found.circuit
    for part in sorted(order):
        row = component_columns(part) | {"in_circuit": part in found.circuit}
        row |= {"kept_by_default": part in (found.kept or ()), "rank": order.index(part) + 1}
        yield row | estimate_columns("attribution", direct.get(part))


def _effects(scan: ScanResult) -> Iterator[Columns]:
    for labels, sweep in _settings(scan):
        for part, effect in sweep.components.items():
            yield labels | {"component": part.name} | figure_columns(effect)


def _positions(scan: ScanResult) -> Iterator[Columns]:
    def rows(
        column: str, cells: Mapping[Component, Mapping[Any, Effect]], places: Mapping[Any, Words]
    ) -> Iterator[Columns]:
        for part, effects in cells.items():
            for place, effect in effects.items():
                row = {"component": part.name, "distance": None, "span": None, column: place}
                yield row | {"words": "|".join(places[place].words)} | figure_columns(effect)

    for labels, x in _patchings(scan):
        yield from (labels | k for k in rows("distance", x.by_position or {}, x.positions or {}))
        yield from (labels | k for k in rows("span", x.by_span or {}, x.spans or {}))


def _residual(scan: ScanResult) -> Iterator[Columns]:
    for labels, sweep in _patchings(scan):
        for layer, effects in sweep.residual.cells.items() if sweep.residual else ():
            for distance, effect in effects.items():
                yield labels | {"layer": layer, "distance": distance} | figure_columns(effect)


def _neurons(scan: ScanResult) -> Iterator[Columns]:
    for labels, sweep in _settings(scan):
        for neuron, effect in (sweep.neurons or {}).items():
            place = {"neuron": neuron.name, "layer": neuron.layer, "index": neuron.index}
            yield labels | place | figure_columns(effect)


def _neuron_gates(scan: ScanResult) -> Iterator[Columns]:
    if table := ran(scan.probes.truth_table):
        every = table.neurons.all
        for i, gate in enumerate(every.nearest_gate):
            neuron = Component("neuron", *divmod(i, every.per_layer))
            for cell, label in enumerate(table.cells):
                yield {
                    "neuron": neuron.name,
                    "nearest_gate": gate,
                    "named": neuron in table.neurons.named,
                    "cell": label,
                    "activation": every.table[cell][i],
                    "fidelity": every.fidelity[cell][i],
                }


def _sets(scan: ScanResult) -> Iterator[Columns]:
    ablation = ran(scan.probes.ablation)
    for method, sets in ablation.sets_by_method().items() if ablation else ():
        for name, joint in sets.items():
            members = ",".join(map(str, joint.members))
            yield {"ablation": method, "set": name, "members": members} | figure_columns(joint)


def _per_example(scan: ScanResult) -> Iterator[Columns]:
    # A pair and its mirror image are one observation, which may then lie in two conditions.
    prompts, conditions = scan.data.prompts, dict[int, set[str]]()
    for unit, condition in zip(scan.data.units, scan.data.conditions or (), strict=False):
        conditions.setdefault(unit, set()).add(condition)
    for labels, sweep in _settings(scan):
        family = labels["family"]
        texts = (prompts.pairs[family] if family else prompts.examples) if prompts else None
        for part, effect in sweep.components.items():
            for unit, value in enumerate(effect.per_example):
                row = labels | {"component": part.name, "example": unit}
                row |= {"prompt": texts[unit]} if texts else {}
                row |= {"condition": " + ".join(sorted(conditions[unit]))} if conditions else {}
                yield row | {"effect": value}


def _edges_per_example(found: CircuitResult) -> Iterator[Columns]:
    for edge, effect in edges.effects.items() if (edges := ran(found.edges)) else ():
        for unit, value in enumerate(effect.per_example):
            yield {"edge": edge.name, "example": unit, "effect": value}


def _edges(found: CircuitResult) -> Iterator[Columns]:
    for edge, effect in edges.effects.items() if (edges := ran(found.edges)) else ():
        row = {"edge": edge.name} | edge_columns(edge) | figure_columns(effect)
        yield row | estimate_columns("kl", effect.kl if isinstance(effect, EdgeEffect) else None)


def _each_estimate(record: Record) -> Columns:
    estimates = (estimate_columns(key, x) for key, x in record if isinstance(x, Estimate))
    return {column: value for columns in estimates for column, value in columns.items()}


def _curve(found: SearchResult) -> Iterator[Columns]:
    return ({"size": point.size} | _each_estimate(point) for point in found.curve)


def _conditions(results: Studied) -> Iterator[Columns]:
    compared: list[tuple[str, str | None, Compared]] = []
    if found := results.conditions:
        compared += [(measure, None, each) for measure, each in found.behaviour]
        for setting, table in found.effects.items():
            compared += [(setting.key, part.name, each) for part, each in table.items()]
    if isinstance(results, CircuitResult) and (own := ran(results.faithfulness_by_condition)):
        compared.append(("faithfulness", None, own))
    for measure, component, each in compared:
        for condition, estimate in each.values.items():
            row = {"measure": measure, "component": component, "condition": condition}
            difference = estimate_columns("difference", each.differences.get(condition))
            yield row | figure_columns(estimate) | difference


def _other_metrics(scan: ScanResult) -> Iterator[Columns]:
    for probe, by_metric in (ran(scan.other_metrics) or {}).items():
        for metric, found in by_metric.items():
            for part, effect in found.components.items():
                labels = {"probe": probe, "metric": metric, "component": part.name}
                yield labels | figure_columns(effect) | {"holds": part in found.hold}


def _logit_lens(scan: ScanResult) -> Iterator[Columns]:
    for place, reading in lens.after.items() if (lens := ran(scan.logit_lens)) else ():
        yield {"after": place} | _each_estimate(reading)


def _attribution(results: ScanResult | CircuitResult) -> Iterator[Columns]:
    for part, estimate in found.components.items() if (found := ran(results.attribution)) else ():
        yield {"component": str(part)} | figure_columns(estimate)


def _wrong_by_stratum(found: VerificationResult) -> Iterator[Columns]:
    strata: Mapping[Any, Tally] = found.by_stratum or {"all": found}
    return ({"stratum": str(k), "states": x.states, "wrong": x.wrong} for k, x in strata.items())


def _accuracy_by_stratum(results: Studied) -> Iterator[Columns]:
    for stratum, found in results.behaviour.by_stratum.items():
        yield {"stratum": str(stratum), "examples": found.n} | estimate_columns("accuracy", found)


_CAUSAL = "it needs a scan with patching or ablation"
TABLES = {
    "components": Table(
        {ScanResult: _scanned_components, CircuitResult: _searched_components},
        "it needs a scan of a transformer, or a circuit",
        "component",
    ),
    "effects": Table({ScanResult: _effects}, _CAUSAL),
    "positions": Table({ScanResult: _positions}, "scan with by_position=True"),
    "residual": Table({ScanResult: _residual}, "scan with residual=True"),
    "neurons": Table(
        {ScanResult: _neurons}, 'scan with neurons="L0N5", or "L0MLP" for all of an MLP'
    ),
    "neuron_gates": Table({ScanResult: _neuron_gates}, "it needs a scan with truth tables"),
    "sets": Table({ScanResult: _sets}, "scan with sets or a circuit"),
    "per_example": Table({ScanResult: _per_example, CircuitResult: _edges_per_example}, _CAUSAL),
    "edges": Table(
        {CircuitResult: _edges}, 'find a circuit with path_patching=True or level="edges"'
    ),
    "curve": Table({SearchResult: _curve}, "it needs a circuit"),
    "conditions": Table({Studied: _conditions}, "give pairs, and group_by"),
    "other_metrics": Table({ScanResult: _other_metrics}, "scan with compare_metrics=True"),
    "logit_lens": Table({ScanResult: _logit_lens}, "it needs a scan of a transformer"),
    "attribution": Table(
        {ScanResult | CircuitResult: _attribution},
        "it needs a transformer, and answers of one token",
    ),
    "strata": Table(
        {Studied: _accuracy_by_stratum, VerificationResult: _wrong_by_stratum},
        "every result has it",
    ),
}
