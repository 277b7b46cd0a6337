"""A circuit study in sentences and on one screen."""

from statistics import mean

from probes.report import details, findings
from probes.report.formats import (
    Results,
    gates_of,
    interval,
    listed,
    measured,
    number,
    percent,
    rate,
    settings_line,
)
from probes.report.terminal import Screen

_SHOWN_EDGES, _SHARP = 8, 0.3


def headline(results: Results) -> str:
    behaviour = findings.behaviour_sentence(results)
    if "no_circuit" in results:
        return f"No circuit: {results['no_circuit']}. {behaviour}."
    found, kept = found_and_kept(results)
    size = f"a circuit of {_count(found)}"
    if kept:
        size = f"the search found {_count(found)}; with {_count(kept)} kept by default, that"
    faithful = interval(results["faithfulness"])
    return f"{behaviour}; {size} has a faithfulness of {faithful} on held-out examples."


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


def other_ablations(results: Results) -> list[str]:
    sentences = []
    for method, found in results.get("by_ablation", {}).items():
        if "skipped" in found:
            sentences.append(f"under {method} ablation: not tested, as {found['skipped']}")
        elif method != results["run"]["flags"]["ablation"]:
            alone, removed = (
                interval(found[part]["faithfulness"]) for part in ("alone", "removed")
            )
            sentences.append(
                f"under {method} ablation: faithfulness {alone} alone, {removed} removed"
            )
    return sentences


def node_label(node: Results) -> list[str]:
    lines = []
    if node.get("sources", {}).get("named"):
        lines.append(f"source {number(node['sources']['mean'])}")
    if "offset" in node and node["offset"]["mass"] >= _SHARP and not node["sink"]:
        lines.append(f"{node['offset']['tokens_back']} back {number(node['offset']['mass'])}")
    computes, readable = gates_of(node)
    lines += ["first token"] * node.get("sink", False)
    lines += [*(f"computes {x}" for x in computes), *(f"can be read: {x}" for x in readable)][:2]
    return lines + [f"holds {name}" for name in node["variables"]]


def control_sentence(results: Results) -> str:
    scores = [each["faithfulness"]["mean"] for each in results["random_circuits"]]
    if not scores:
        return "no other circuit has as many heads and MLPs"
    return (
        f"{len(scores)} random circuits of that size have a faithfulness of "
        f"{number(mean(scores))} on average and {number(max(scores))} at best"
    )


def swap_sentence(name: str, found: Results) -> str:
    controls = (
        f"{label.replace('_', ' ')} {percent(control['accuracy']['mean'])}"
        for label, control in found["controls"].items()
    )
    verdicts = {True: "is held by", False: "is not found; best", None: "has too few swaps; best"}
    where = f"{verdicts[found['holds']]} {found['site']}"
    return f"{name} {where}: {rate(found['accuracy'])} of swaps right ({', '.join(controls)})"


def warnings(results: Results) -> list[str]:
    if "no_circuit" in results:
        return []
    found, target = [], results["run"]["flags"]["target"]
    if results["search"]["held_out_examples"] < findings.FEW_EXAMPLES:
        found.append("With so few examples, the search and the edges may miss what matters.")
    found += findings.coverage_warning(results["search"]["held_out_examples"])
    method, nothing = results["run"]["flags"]["ablation"], results["nothing"]["accuracy"]
    found += findings.floor_warning(nothing, results["alone"]["accuracy"], method)
    if results["faithfulness"]["high"] < target:
        found.append(f"Held-out faithfulness is below the {target:g} it was chosen for.")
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


def screen(results: Results) -> Screen:
    rows: list[tuple[str, str | None]] = [("settings", settings_line(results["run"]))]
    if "no_circuit" in results:
        rows.append(("accuracy", rate(results["behaviour"]["accuracy"])))
    else:
        rows += _rows(results) + [("warning", warning) for warning in warnings(results)]
    rows += [("condition", sentence) for sentence in details.condition_sentences(results)]
    return Screen(headline(results), rows)


def _rows(results: Results) -> list[tuple[str, str | None]]:
    found, kept = found_and_kept(results)

    def named(name: str) -> str:
        label = node_label(results["nodes"][name]) if len(found) <= 12 else []
        return f"{name} ({', '.join(label)})" if label else name

    def scored(part: Results) -> str:
        return f"faithfulness {interval(part['faithfulness'])}, accuracy {rate(part['accuracy'])}"

    edges, swaps = results["edges"], results["interchange"]
    wired = [f"{k} ({number(edges['effects'][k]['mean'], 1)})" for k in edges.get("named", [])]
    by_condition = measured(results, "faithfulness_by_condition") or {}
    method = f"{results['run']['flags']['ablation']} ablation of the rest"
    return [
        ("found" if kept else "circuit", ", ".join(map(named, found)) or "no head is needed"),
        ("kept", f"all {len(kept)} MLPs, which were not searched" if kept else None),
        ("alone", f"{scored(results['alone'])} ({method})"),
        ("removed", f"{scored(results['removed'])} (without {removed_label(results)})"),
        *(("also", sentence) for sentence in other_ablations(results)),
        *(("faithful", f"{k!r}: {interval(x)}") for k, x in by_condition.get("values", {}).items()),
        ("control", control_sentence(results)),
        ("edges", edges.get("skipped") or listed(wired, _SHOWN_EDGES) or "none passes the bar"),
        ("variables", swaps.get("skipped")),
        *(("variable", swap_sentence(*item)) for item in swaps.get("variables", {}).items()),
        ("known", findings.calibration_sentence(results)),
    ]
