"""A circuit study in sentences, on one screen and as a page."""

from pathlib import Path
from statistics import mean

from probes.report import circuit_figures, findings
from probes.report.formats import Results, interval, listed, number, percent, rate, settings_line
from probes.report.page import render
from probes.report.terminal import print_screen

_SHOWN_EDGES, _SHARP = 8, 0.3


def headline(results: Results) -> str:
    behaviour = findings.behaviour_sentence(results)
    if "no_circuit" in results:
        return f"No circuit: {results['no_circuit']}. {behaviour}."
    mlps = sum(name.endswith("MLP") for name in results["circuit"])
    counts = {"head": len(results["circuit"]) - mlps, "MLP": mlps}
    size = listed([f"{n} {kind}{'s' * (n > 1)}" for kind, n in counts.items() if n])
    kept = interval(results["faithfulness"])
    return f"{behaviour}; a circuit of {size} has a faithfulness of {kept} on held-out examples."


def node_label(node: Results) -> list[str]:
    lines = []
    if node.get("sources", {}).get("named"):
        lines.append(f"source {number(node['sources']['mean'])}")
    if "offset" in node and node["offset"]["mass"] >= _SHARP and not node["sink"]:
        lines.append(f"{node['offset']['tokens_back']} back {number(node['offset']['mass'])}")
    lines += ["first token"] * node.get("sink", False) + node.get("computes", [])[:2]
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
        found.append("The model keeps over half without the circuit, so it has other routes.")
    return found


def print_circuit(results: Results, out: Path) -> None:
    rows: list[tuple[str, str | None]] = [("settings", settings_line(results["run"]))]
    if "no_circuit" in results:
        rows.append(("accuracy", rate(results["behaviour"]["accuracy"])))
    else:
        rows += _rows(results) + [("warning", warning) for warning in warnings(results)]
    print_screen(headline(results), rows, out)


def _rows(results: Results) -> list[tuple[str, str | None]]:
    def named(name: str) -> str:
        label = node_label(results["nodes"][name]) if len(results["circuit"]) <= 12 else []
        return f"{name} ({', '.join(label)})" if label else name

    def scored(part: Results) -> str:
        return f"faithfulness {interval(part['faithfulness'])}, accuracy {rate(part['accuracy'])}"

    edges, swaps = results["edges"], results["interchange"]
    wired = [f"{k} ({number(edges['effects'][k]['mean'], 1)})" for k in edges.get("named", [])]
    method = f"{results['run']['flags']['ablation']} ablation of the rest"
    return [
        ("circuit", ", ".join(map(named, results["circuit"]))),
        ("alone", f"{scored(results['alone'])} ({method})"),
        ("removed", scored(results["removed"])),
        ("control", control_sentence(results)),
        ("edges", edges.get("skipped") or listed(wired, _SHOWN_EDGES) or "none passes the bar"),
        ("variables", swaps.get("skipped")),
        *(("variable", swap_sentence(*item)) for item in swaps.get("variables", {}).items()),
        ("known", findings.calibration_sentence(results)),
    ]


def render_circuit(results: Results) -> str:
    words = (headline, node_label, control_sentence, swap_sentence, warnings)
    say = {function.__name__: function for function in words}
    return render("circuit.html", results, draw=circuit_figures, say=say)
