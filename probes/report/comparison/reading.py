"""Views of a comparison's stored results."""

from probes.report.formats import Results


def measured_models(results: Results) -> dict[str, Results]:
    return {label: model for label, model in results["models"].items() if "failed" not in model}


def distinct_models(results: Results) -> dict[str, Results]:
    """Those that count in the findings: without the copies of an earlier one."""
    return {k: model for k, model in measured_models(results).items() if "copy_of" not in model}


def first_model(results: Results) -> Results:
    """Its `run` and `behaviour` are like a scan's, and stand for the task."""
    return next(iter(measured_models(results).values()))


def settings(results: Results) -> list[str]:
    """Every probe and setting under which some part has an effect."""
    return list(dict.fromkeys(key for part in results["parts"].values() for key in part["effects"]))


def holds_in_all(finding: Results) -> bool:
    """In every model in which it could be measured, if those are at least two."""
    return finding["holds_in"] == finding["measured_in"] > 1


def agreed(results: Results) -> list[Results]:
    return [finding for finding in results["findings"] if holds_in_all(finding)]


def differs(finding: Results) -> bool:
    """Whether some model falls significantly short of one in which it holds."""
    return "no" in finding["by_model"].values()


def disputed(results: Results) -> list[Results]:
    return [finding for finding in results["findings"] if differs(finding)]


def undecided(results: Results) -> list[Results]:
    """Those that were measured in one model only, or whose differences are not significant."""
    return [x for x in results["findings"] if not (holds_in_all(x) or differs(x))]


def members_in_circuit(results: Results, part: str, label: str) -> list[str]:
    members = results["models"][label]["circuit"]["members"]
    return [name for name in results["parts"][part]["members"].get(label, ()) if name in members]


def holds_from(results: Results, finding: Results) -> int | None:
    """The training step from which a finding holds in every later model that was measured."""
    step = None
    for label, status in reversed(finding["by_model"].items()):
        if status != "yes":
            break
        step = results["models"][label]["step"]
    return step


def conditions(results: Results) -> list[str]:
    """The values of `--group-by` among the rows that any of the models could take."""
    counts = (model["conditions"]["examples"] for model in distinct_models(results).values())
    return list(dict.fromkeys(condition for each in counts for condition in each))
