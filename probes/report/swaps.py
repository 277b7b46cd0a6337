"""Interchange interventions, in sentences."""

import re

from probes.report.formats import Results, percent, plural, rate


def site_label(site: str) -> str:
    return re.sub(r"the stream into L(\d+)", r"the residual stream entering layer \1", site)


def swap_sentences(results: Results) -> list[str]:
    """For each of the task's variables: where the model holds it, if anywhere."""
    variables = results["interchange"].get("variables", {})
    return [_swap_sentence(name, found) for name, found in variables.items()]


def _swap_sentence(name: str, found: Results) -> str:
    trained = found.get("subspace", {})
    best, holds, where = found, found["holds"], f"one direction of {site_label(found['site'])}"
    if trained.get("verdict") == "holds":
        tokens = "every token" if trained["positions"] == "all" else "the scored token"
        size = plural(trained["dimensions"], "trained direction")
        best, holds, where = trained, True, f"{size} of {site_label(trained['site'])}, at {tokens}"
    verdicts = {
        True: f"The model holds the fact “{name}” in",
        False: f"The fact “{name}” was not located. The best candidate is",
        None: f"There are too few prompts to locate the fact “{name}”. The best candidate is",
    }
    untrained = percent(best["controls"]["untrained_model"]["accuracy"]["mean"])
    intact = found.get("intact", {}).get("accuracy")
    own = f"{percent(intact['mean'])} for the model's own answers and " if intact else ""
    sentence = (
        f"{verdicts[holds]} {where}: swapping it between prompts gives the expected answer "
        f"{rate(best['accuracy'])} of the time, against {own}{untrained} in an untrained model"
    )
    endings = {
        "not found": f". Trained directions reach {trained and rate(trained['accuracy'])}",
        "void": ". Trained directions show nothing, as they succeed in an untrained model too",
    }
    return sentence + endings.get(trained.get("verdict"), "")
