"""Every table in any command's results, as tidy rows: one observation to a row."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from probes.graph.sites import Component
from probes.report.csv_table import component_rows, estimate_columns
from probes.report.formats import Results, measured, ran
from probes.results.migration import kind_of

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    generate: Callable[[Results], Iterator[Row]]
    needs: str
    """What to run in order to get it."""
    index: str | None = None

    def rows(self, results: Results) -> list[Row]:
        return list(self.generate(results))

    def frame(self, results: Results) -> DataFrame:
        from pandas import DataFrame

        frame = DataFrame(self.rows(results) or {self.index: []})
        return frame.set_index(self.index) if self.index else frame


def _figures(estimate: Results) -> Row:
    row = {
        key: estimate[key] for key in ("mean", "low", "high", "p", "q", "named") if key in estimate
    }
    for nested in ("normalised", "accuracy"):
        row |= estimate_columns(nested, estimate[nested]) if nested in estimate else {}
    return row


def _settings(results: Results) -> Iterator[tuple[Row, Results]]:
    """Each sweep of patching or ablation, with the columns that say which it is."""
    for family, found in (ran(results, "patching") or {}).get("families", {}).items():
        for direction in ("noising", "denoising"):
            if direction in found:
                yield (
                    {"probe": "patching", "setting": direction, "family": family},
                    found[direction],
                )
    for method, found in (ran(results, "ablation") or {}).get("methods", {}).items():
        family = next(iter(results["behaviour"]["pairs"])) if method == "corrupt" else None
        yield {"probe": "ablation", "setting": method, "family": family}, found


def _components(results: Results) -> Iterator[Row]:
    if kind_of(results) == "scan":
        columns, rows = component_rows(results)
        yield from ({column: row.get(column) for column in columns} for row in rows)
        return
    direct = (measured(results, "attribution") or {}).get("components", {})
    order = results.get("search", {}).get("order") or results.get("circuit", [])
    for component in sorted(map(Component.parse, order)):
        name = component.name
        yield {
            "component": name,
            "kind": component.kind,
            "layer": component.layer,
            "head": component.head,
            "in_circuit": name in results["circuit"],
            "kept_by_default": name in results.get("kept", ()),
            "rank": order.index(name) + 1,
        } | (estimate_columns("attribution", direct[name]) if name in direct else {})


def _effects(results: Results) -> Iterator[Row]:
    for labels, found in _settings(results):
        for name, effect in found["components"].items():
            yield labels | {"component": name} | _figures(effect)


def _positions(results: Results) -> Iterator[Row]:
    kinds = (("by_position", "positions", "distance"), ("by_span", "spans", "span"))
    for labels, found in _settings(results):
        for table, places, column in kinds:
            for cell, effect in found.get(table, {}).items():
                component, place = cell.split("@", 1)
                row = labels | {"component": component, "distance": None, "span": None}
                row[column] = int(place) if column == "distance" else place
                yield row | {"words": "|".join(found[places][place]["words"])} | _figures(effect)


def _residual(results: Results) -> Iterator[Row]:
    for labels, found in _settings(results):
        for cell, effect in found.get("residual", {}).get("cells", {}).items():
            layer, distance = map(int, cell[1:].split("@"))
            yield labels | {"layer": layer, "distance": distance} | _figures(effect)


def _neurons(results: Results) -> Iterator[Row]:
    for labels, found in _settings(results):
        for name, effect in found.get("neurons", {}).items():
            neuron = Component.parse(name)
            place = {"neuron": name, "layer": neuron.layer, "index": neuron.index}
            yield labels | place | _figures(effect)


def _neuron_gates(results: Results) -> Iterator[Row]:
    if table := ran(results, "truth_table"):
        every, named = table["neurons"]["all"], table["neurons"]["named"]
        for i, gate in enumerate(every["nearest_gate"]):
            name = "L{}N{}".format(*divmod(i, every["per_layer"]))
            for cell, label in enumerate(table["cells"]):
                yield {
                    "neuron": name,
                    "nearest_gate": gate,
                    "named": name in named,
                    "cell": label,
                    "activation": every["table"][cell][i],
                    "fidelity": every["fidelity"][cell][i],
                }


def _sets(results: Results) -> Iterator[Row]:
    by_method = {labels["setting"]: found.get("sets", {}) for labels, found in _settings(results)}
    under_corrupt = (ran(results, "ablation") or {}).get("sets_under_corrupt", {})
    for method, sets in ({"corrupt": under_corrupt} | by_method).items():
        for name, joint in sets.items():
            labels = {"ablation": method, "set": name, "members": ",".join(joint["members"])}
            yield labels | _figures(joint)


def _per_example(results: Results) -> Iterator[Row]:
    data = results.get("data", {})
    # A pair and its mirror image are one observation, which may then lie in two conditions.
    prompts, conditions = data.get("prompts"), dict[int, set[str]]()
    for unit, condition in zip(data.get("units", ()), data.get("conditions", ()), strict=False):
        conditions.setdefault(unit, set()).add(condition)
    for labels, found in _settings(results):
        family = labels["family"]
        texts = prompts and (prompts["pairs"][family] if family else prompts["examples"])
        for name, effect in found["components"].items():
            for unit, value in enumerate(effect["per_example"]):
                row = labels | {"component": name, "example": unit}
                row |= {"prompt": texts[unit]} if texts else {}
                row |= {"condition": " + ".join(sorted(conditions[unit]))} if conditions else {}
                yield row | {"effect": value}
    for name, effect in results.get("edges", {}).get("effects", {}).items():
        for unit, value in enumerate(effect.get("per_example", ())):
            yield {"edge": name, "example": unit, "effect": value}


def _edges(results: Results) -> Iterator[Row]:
    for name, effect in results.get("edges", {}).get("effects", {}).items():
        ends = {"sender": effect["from"], "receiver": effect["to"], "input": effect["into"]}
        row = {"edge": name} | ends | _figures(effect)
        if "kl" in effect:
            row |= estimate_columns("kl", effect["kl"])
        yield row


def _curve(results: Results) -> Iterator[Row]:
    for point in results.get("curve", ()):
        row = {"size": point["size"]}
        for key, value in point.items():
            row |= estimate_columns(key, value) if isinstance(value, dict) else {}
        yield row


def _conditions(results: Results) -> Iterator[Row]:
    found = results.get("conditions", {})
    compared = [(measure, None, each) for measure, each in found.get("behaviour", {}).items()]
    for setting, table in found.get("effects", {}).items():
        compared += [(setting, name, each) for name, each in table.items()]
    if faithfulness := measured(results, "faithfulness_by_condition"):
        compared.append(("faithfulness", None, faithfulness))
    for measure, component, each in compared:
        for condition, estimate in each["values"].items():
            row = {"measure": measure, "component": component, "condition": condition}
            difference = each["differences"].get(condition)
            yield (
                row
                | _figures(estimate)
                | (estimate_columns("difference", difference) if difference else {})
            )


def _other_metrics(results: Results) -> Iterator[Row]:
    for probe, by_metric in (measured(results, "other_metrics") or {}).items():
        for metric, found in by_metric.items():
            for name, effect in found["components"].items():
                labels = {"probe": probe, "metric": metric, "component": name}
                yield labels | _figures(effect) | {"holds": name in found["hold"]}


def _logit_lens(results: Results) -> Iterator[Row]:
    for place, reading in (measured(results, "logit_lens") or {}).get("after", {}).items():
        row = {"after": place}
        for key, estimate in reading.items():
            row |= estimate_columns(key, estimate)
        yield row


def _attribution(results: Results) -> Iterator[Row]:
    for name, estimate in (measured(results, "attribution") or {}).get("components", {}).items():
        yield {"component": name} | _figures(estimate)


def _strata(results: Results) -> Iterator[Row]:
    if kind_of(results) == "verify":
        for stratum, found in results.get("by_stratum", {"all": results}).items():
            yield {"stratum": stratum, "states": found["states"], "wrong": found["wrong"]}
    else:
        for stratum, found in results["behaviour"]["by_stratum"].items():
            yield {"stratum": stratum, "examples": found["n"]} | estimate_columns("accuracy", found)


_CAUSAL = "it needs a scan with patching or ablation"
TABLES = {
    "components": Table(_components, "it needs a scan of a transformer, or a circuit", "component"),
    "effects": Table(_effects, _CAUSAL),
    "positions": Table(_positions, "scan with by_position=True"),
    "residual": Table(_residual, "scan with residual=True"),
    "neurons": Table(_neurons, 'scan with neurons="L0N5", or "L0MLP" for all of an MLP'),
    "neuron_gates": Table(_neuron_gates, "it needs a scan with truth tables"),
    "sets": Table(_sets, "scan with sets or a circuit"),
    "per_example": Table(_per_example, _CAUSAL),
    "edges": Table(_edges, 'find a circuit with path_patching=True or level="edges"'),
    "curve": Table(_curve, "it needs a circuit"),
    "conditions": Table(_conditions, "give pairs, and group_by"),
    "other_metrics": Table(_other_metrics, "scan with compare_metrics=True"),
    "logit_lens": Table(_logit_lens, "it needs a scan of a transformer"),
    "attribution": Table(_attribution, "it needs a transformer, and answers of one token"),
    "strata": Table(_strata, "every result has it"),
}
