"""A comparison as tidy rows. `comparison.csv` is the first of these tables."""

from collections.abc import Iterator

from circuits.text import csv_text
from probes.graph.sites import Component
from probes.report.comparison import words
from probes.report.comparison.reading import differs, holds_in_all, measured_models
from probes.report.formats import Results, measured
from probes.report.tables import Row, Table

FILE, FORMAT = "comparison.csv", 1

_FIGURES = ("mean", "low", "high", "q", "named")


def comparison_csv(results: Results) -> str:
    return csv_text([row | {"format": FORMAT} for row in _comparison(results)])


def _comparison(results: Results) -> Iterator[Row]:
    """One measurement of one model in each row: of all of it, of a component, or of a role."""
    for label, model in measured_models(results).items():
        roles = {name: player["role"] for name, player in model["players"].items()}
        for about, figure in _measurements(model):
            row = {"model": label, "step": model.get("step"), "copy_of": model.get("copy_of")}
            row |= dict.fromkeys(("measure", "setting", "condition", "level", "component", "role"))
            row |= {"level": "model"} | about
            if name := about.get("component"):
                row |= {"level": "component", "role": roles.get(name)}
            elif role := about.get("role"):
                row |= {"level": "role"}
                row["component"] = " ".join(name for name in roles if roles[name] == role)
            row |= {key: figure.get(key) for key in _FIGURES}
            shares = figure.get("normalised", {})
            yield row | {
                f"normalised{end}": shares.get(key)
                for key, end in (("mean", ""), ("low", "_low"), ("high", "_high"))
            }


def _measurements(model: Results) -> Iterator[tuple[Row, Results]]:
    behaviour = model["behaviour"]
    for key in ("accuracy", "token_accuracy", "pairwise_accuracy", "logit_difference"):
        yield {"measure": key}, behaviour[key]
    for family, pairs in behaviour["pairs"].items():
        yield {"measure": "gap", "setting": family}, pairs["gap"]
    for name, estimate in model.get("edits", {}).items():
        yield {"measure": "change_rate", "setting": name}, estimate
    if circuit := measured(model, "circuit"):
        yield {"measure": "faithfulness"}, circuit["faithfulness"]
        yield {"measure": "circuit_accuracy"}, circuit["accuracy"]
    for name, mass in model.get("attention", {}).items():
        yield {"measure": "attention", "setting": "sources", "component": name}, mass
    for key, effects in model["effects"].items():
        about = _probe_and_setting(key)
        for name in sorted(effects["components"], key=Component.parse):
            yield about | {"component": name}, effects["components"][name]
        for role, figure in effects["roles"].items():
            yield about | {"role": role}, figure
    conditions = model.get("conditions", {})
    compared = [({"measure": key}, each) for key, each in conditions.get("behaviour", {}).items()]
    for key, table in conditions.get("effects", {}).items():
        compared += [(_probe_and_setting(key) | {"component": k}, x) for k, x in table.items()]
    for about, each in compared:
        yield from ((about | {"condition": k}, x) for k, x in each["values"].items())


def _probe_and_setting(key: str) -> Row:
    probe, _, setting = key.partition("/")
    if probe == "patching":
        setting, _, direction = setting.rpartition("/")
        probe = "denoising" if direction == "denoising" else probe
    return {"measure": probe, "setting": setting}


def _findings(results: Results) -> Iterator[Row]:
    for finding in results["findings"]:
        about = {"finding": words.statement(finding), "kind": finding["kind"]}
        about |= {"part": finding.get("part"), "in_all": holds_in_all(finding)}
        about["differs"] = differs(finding)
        yield from (about | {"model": k, "holds": x} for k, x in finding["by_model"].items())


def _models(results: Results) -> Iterator[Row]:
    keys = ("name", "step", "parameters", "layers", "heads", "weights", "same_weights_as", "failed")
    for label, model in results["models"].items():
        verdict = model.get("behaviour", {}).get("verdict")
        yield {"model": label} | {key: model.get(key) for key in keys} | {"verdict": verdict}


TABLES = {
    "comparison": Table(_comparison, "every comparison has it"),
    "findings": Table(_findings, "the probes found nothing in any of the models"),
    "models": Table(_models, "every comparison has it", "model"),
}
