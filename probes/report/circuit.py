"""A circuit of heads and MLPs, in sentences and as rows for the terminal."""

from statistics import mean

from probes.report import cautions, details, findings, swaps, wiring
from probes.report.formats import (
    Results,
    interval,
    listed,
    number,
    percent,
    plural,
    rate,
)
from probes.report.terminal import Row, story_rows

_SHOWN_EDGES = 5


def headline(results: Results) -> str:
    behaviour = findings.behaviour_sentence(results)
    if "no_circuit" in results:
        return f"No circuit: {results['no_circuit']}. {behaviour}."
    found, kept = found_and_kept(results)
    size = f"a circuit of {_count(found)}" + f", beside its {_count(kept)}," * bool(kept)
    share = rate(results["faithfulness"])
    target, verdict = results["run"]["flags"]["target"], ""
    alone, intact = (results[part]["accuracy"]["mean"] for part in ("alone", "intact"))
    if results["faithfulness"]["mean"] < target:
        verdict = f", which misses the {percent(target)} that it was chosen for"
    elif results["search"]["kept_accuracy"] and alone < target * intact:
        verdict = f", but misses its bar on accuracy ({percent(alone)} against {percent(intact)})"
    verdict += no_better_than_random(results, "faithfulness")
    return f"{behaviour}; {size} keeps {share} of its performance on {judged_on(results)}{verdict}."


def is_held_out(results: Results) -> bool:
    return "split" in results and results["split"]["held_out"]


def judged_on(results: Results) -> str:
    return "held-out examples" if is_held_out(results) else "examples that may have chosen it"


def no_better_than_random(results: Results, figure: str) -> str:
    """A clause for the headline, unless the circuit clearly beats the random ones."""
    own, others = results[figure], [each[figure]["mean"] for each in results["random_circuits"]]
    if not others or (own["mean"] > max(others) and own["low"] > mean(others)):
        return ""
    return "; that is not clearly better than random circuits of its size"


def found_and_kept(results: Results) -> tuple[list[str], list[str]]:
    """What the search chose, and what stayed in without being searched."""
    kept = [x for x in results["circuit"] if results["search"]["kept_mlps"] and x.endswith("MLP")]
    return [name for name in results["circuit"] if name not in kept], kept


def removed_label(results: Results) -> str:
    """Results without `found` had the kept MLPs removed as well."""
    found, kept = found_and_kept(results)
    return f"the {_count(found)} found" if kept and "found" in results else "the circuit"


def _count(names: list[str]) -> str:
    mlps = sum(name.endswith("MLP") for name in names)
    counts = {"head": len(names) - mlps, "MLP": mlps}
    return listed([f"{n} {kind}{'s' * (n > 1)}" for kind, n in counts.items() if n]) or "no head"


def left_out_sentence(results: Results) -> str | None:
    if not (rows := results.get("split", {}).get("left_out")):
        return None
    count = plural(len(rows), "row" if "audit" in results else "example")
    return f"{count} left out, so that no prompt both chooses the circuit and tests it"


def control_sentence(results: Results) -> str:
    scores = [each["faithfulness"]["mean"] for each in results["random_circuits"]]
    if not scores:
        return "no other circuit has as many heads and MLPs"
    return (
        f"{len(scores)} random circuits of that size have a faithfulness of "
        f"{number(mean(scores))} on average and {number(max(scores))} at best"
    )


def warnings(results: Results) -> list[str]:
    if "no_circuit" in results:
        return []
    found, target = cautions.run_warnings(results["run"]), results["run"]["flags"]["target"]
    if results["search"]["held_out_examples"] < cautions.FEW_EXAMPLES:
        found.append("With so few examples, the search and the edges may miss what matters.")
    found += cautions.coverage_warning(results["search"]["held_out_examples"])
    method, nothing = results["run"]["flags"]["ablation"], results["nothing"]["accuracy"]
    found += cautions.floor_warning(nothing, results["alone"]["accuracy"], method)
    if results["faithfulness"]["low"] > 2 - target:
        found.append("The circuit overshoots the model: it leaves out parts that work against it.")
    alone, intact = (results[part]["accuracy"]["mean"] for part in ("alone", "intact"))
    if alone < intact / 2:
        found.append(
            f"The circuit keeps the preference between the two answers, but not the top-1 "
            f"accuracy ({percent(alone)} against {percent(intact)})."
        )
    if results["removed"]["faithfulness"]["mean"] > 0.5:
        found.append(
            f"The model keeps over half without {removed_label(results)}, so it has other routes."
        )
    return found


def rows(results: Results) -> list[Row]:
    groups: list[Row] = [("groups", x) for x in details.condition_sentences(results)]
    if "no_circuit" in results:
        return groups
    found, kept = found_and_kept(results)

    def scored(part: Results) -> str:
        return f"faithfulness {interval(part['faithfulness'])}, accuracy {rate(part['accuracy'])}"

    wired = [wiring.edge_label(edge.name) for edge in wiring.kept_edges(results)]
    method = f"{results['run']['flags']['ablation']} ablation of the rest"
    return [
        ("split", left_out_sentence(results)),
        ("circuit", ", ".join(found) or "no head is needed"),
        ("", f"and all {len(kept)} MLPs, which were kept without being searched" if kept else None),
        *story_rows(results),
        ("edges", results["edges"].get("skipped") or listed(wired, _SHOWN_EDGES) or "none matters"),
        ("alone", f"{scored(results['alone'])}, with {method}"),
        (
            "without",
            f"{scored(results['removed'])}, for the model without {removed_label(results)}",
        ),
        *(("also", sentence) for sentence in details.other_ablations(results)),
        ("control", control_sentence(results)),
        *(("groups", sentence) for sentence in details.faithfulness_sentences(results)),
        *groups,
        *(("swaps", sentence) for sentence in swaps.swap_sentences(results)),
        ("known", findings.calibration_sentence(results)),
        *(("warning", warning) for warning in warnings(results)),
    ]
