"""A comparison as tidy rows. `comparison.csv` is the first of these tables."""

from collections.abc import Iterator

from circuits.support.text import csv_text
from probes.records import ran
from probes.report.comparison import words
from probes.report.csv_table import Columns, estimate_columns
from probes.report.tables import Table
from probes.results.comparison import BriefEffect, ComparedModel, ComparisonResult
from probes.results.study import Compared, Setting
from probes.stats.estimates import Estimate

FILE, FORMAT = "comparison.csv", 1

_ABOUT = ("measure", "setting", "condition", "level", "component", "role")
_FIGURES = ("mean", "low", "high", "q", "named")
_SHARES = ("normalised", "normalised_low", "normalised_high")
_OF_MODEL = ("name", "step", "parameters", "layers", "heads", "weights", "same_weights_as")


def comparison_csv(results: ComparisonResult) -> str:
    return csv_text([row | {"format": FORMAT} for row in _comparison(results)])


def _comparison(results: ComparisonResult) -> Iterator[Columns]:
    """One measurement of one model in each row: of all of it, of a component, or of a role."""
    for label, model in results.measured.items():
        roles = {part: player.role for part, player in model.players.items()}
        for about, figure in _measurements(model):
            row: Columns = {"model": label, "step": model.step, "copy_of": model.copy_of}
            row |= dict.fromkeys(_ABOUT) | {"level": "model"} | about
            if part := about.get("component"):
                row |= {"level": "component", "component": part.name, "role": roles.get(part)}
            elif role := about.get("role"):
                members = (part.name for part in roles if roles[part] == role)
                row |= {"level": "role", "component": " ".join(members)}
            row |= {key: vars(figure).get(key) for key in _FIGURES} | dict.fromkeys(_SHARES)
            share = figure.normalised if isinstance(figure, BriefEffect) else None
            yield row | estimate_columns("normalised", share)


def _measurements(model: ComparedModel) -> Iterator[tuple[Columns, Estimate]]:
    def under(setting: Setting) -> Columns:
        return {"measure": setting.measure, "setting": setting.name}

    yield from (({"measure": k}, x) for k, x in model.behaviour if isinstance(x, Estimate))
    for family, pairs in model.behaviour.pairs.items():
        yield {"measure": "gap", "setting": family}, pairs.gap
    for name, estimate in (model.edits or {}).items():
        yield {"measure": "change_rate", "setting": name}, estimate
    if circuit := ran(model.circuit):
        yield {"measure": "faithfulness"}, circuit.faithfulness
        yield {"measure": "circuit_accuracy"}, circuit.accuracy
        if circuit.level == "edges" and circuit.kl_removed and circuit.agreement:
            yield {"measure": "kl_removed"}, circuit.kl_removed
            yield {"measure": "agreement"}, circuit.agreement
    for part, mass in (model.attention or {}).items():
        yield {"measure": "attention", "setting": "sources", "component": part}, mass
    for setting, sweep in model.effects.items():
        for part in sorted(sweep.components):
            yield under(setting) | {"component": part}, sweep.components[part]
        for role, effect in sweep.roles.items():
            yield under(setting) | {"role": role}, effect
    if conditions := model.conditions:
        compared: list[tuple[Columns, Compared]]
        compared = [({"measure": key}, each) for key, each in conditions.behaviour]
        for setting, table in conditions.effects.items():
            compared += [(under(setting) | {"component": k}, x) for k, x in table.items()]
        for about, each in compared:
            yield from ((about | {"condition": k}, x) for k, x in each.values.items())


def _findings(results: ComparisonResult) -> Iterator[Columns]:
    for finding in results.findings:
        about: Columns = {"finding": words.statement(finding), "kind": finding.kind}
        about |= {"part": finding.part and str(finding.part), "in_all": finding.holds_in_all}
        about["differs"] = finding.differs
        yield from (about | {"model": k, "holds": x} for k, x in finding.by_model.items())


def _models(results: ComparisonResult) -> Iterator[Columns]:
    for label, model in results.models.items():
        row = {"model": label} | {key: vars(model).get(key) for key in (*_OF_MODEL, "failed")}
        yield row | {
            "verdict": model.behaviour.verdict if isinstance(model, ComparedModel) else None
        }


TABLES = {
    "comparison": Table({ComparisonResult: _comparison}, "every comparison has it"),
    "findings": Table({ComparisonResult: _findings}, "the probes found nothing in any model"),
    "models": Table({ComparisonResult: _models}, "every comparison has it", "model"),
}
