"""Interchange interventions, in sentences."""

from probes.report.formats import percent, plural, rate
from probes.results.explanations import Interchange, Located, Subspace, Swapped

_VERDICTS = {
    True: "The model holds the fact “{}” in",
    False: "The fact “{}” was not located. The best candidate is",
    None: "There are too few prompts to locate the fact “{}”. The best candidate is",
}


def site_label(site: Swapped) -> str:
    if site[0].kind == "resid":
        return f"the residual stream entering layer {site[0].layer}"
    return "+".join(map(str, site))


def swap_sentences(found: Interchange | None) -> list[str]:
    """For each of the task's variables: where the model holds it, if anywhere."""
    return [_swap_sentence(*each) for each in found.variables.items()] if found else []


def _swap_sentence(name: str, found: Located) -> str:
    best: Located | Subspace = found
    holds, where, ending = found.holds, f"one direction of {site_label(found.site)}", ""
    match found.subspace:
        case Subspace(verdict="holds") as best:
            tokens = "every token" if best.positions == "all" else "the scored token"
            size = plural(best.dimensions, "trained direction")
            holds, where = True, f"{size} of {site_label(best.site)}, at {tokens}"
        case Subspace(verdict="not found", accuracy=reached):
            ending = f". Trained directions reach {rate(reached)}"
        case Subspace(verdict="void"):
            ending = ". Trained directions show nothing, as they succeed in an untrained model too"
    against = f"{percent(best.controls.untrained_model.accuracy.mean)} in an untrained model"
    if found.intact:
        against = f"{percent(found.intact.accuracy.mean)} for the model's own answers and {against}"
    return (
        f"{_VERDICTS[holds].format(name)} {where}: swapping it between prompts gives the expected "
        f"answer {rate(best.accuracy)} of the time, against {against}{ending}"
    )
