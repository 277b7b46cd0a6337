"""A circuit of edges, in sentences and as rows for the terminal."""

from statistics import mean

from probes.report import cautions, details, findings, wiring
from probes.report.circuit import is_held_out, judged_on, left_out_sentence, no_better_than_random
from probes.report.formats import Results, interval, listed, number, percent, plural, rate
from probes.report.terminal import Row, labelled, story_rows

_SHOWN_EDGES = 4
_METHODS = {"learned": "training a mask", "eap-ig": "EAP-IG", "eap": "EAP"}


def headline(results: Results) -> str:
    behaviour, edges = findings.behaviour_sentence(results), results["edges"]
    if "no_circuit" in results:
        return f"No circuit: {results['no_circuit']}. {behaviour}."
    size = f"{behaviour}; {len(edges['named']):,} of its {edges['total']:,} edges"
    if exact := results.get("exact"):
        return (
            f"{size} are an exact circuit: alone they are wrong on {exact['wrong']:,} of all "
            f"{exact['states']:,} inputs{', as the model is' * bool(exact['wrong'])}, and no "
            "single edge can go."
        )
    removed, agreement = (percent(results[key]["mean"]) for key in ("kl_removed", "agreement"))
    search, missed = results["search"], ""
    if search["examples"] and not (results["run"]["flags"]["size"] or search["meets_bar"]):
        missed = f", which misses the bar that they were chosen for ({_bar(results)})"
    return (
        f"{size} alone get {removed} of the way to its predictions (KL removed), and give its "
        f"top-1 token on {agreement} of {judged_on(results)}{missed}"
        f"{no_better_than_random(results, 'kl_removed')}."
    )


def _bar(results: Results) -> str:
    removed, least = (results["search"]["bar"][key] for key in ("kl_removed", "faithfulness"))
    return f"a KL removed of {removed:g} or more, and a faithfulness of {least:g} to {2 - least:g}"


def origin(results: Results) -> str:
    search, flags = results["search"], results["run"]["flags"]
    ablation = f"with {flags['ablation']} ablation of every other edge"
    if "exact" in results:
        return f"Searched for and checked on every possible input, so none is held out, {ablation}"
    source = f"Read from {flags['evaluate']}"
    if not flags["evaluate"]:
        source = f"Found by {_METHODS.get(search['method'], search['method'])}"
    chosen = f", chosen on {search['examples']} examples" if search["examples"] else ""
    tested = plural(search["held_out_examples"], "held-out example")
    if not is_held_out(results):
        tested = f"{plural(search['held_out_examples'], 'example')}, which may have chosen it"
    return f"{source}{chosen} and tested on {tested}, {ablation}"


def control_sentence(results: Results) -> str:
    scores = [each["kl_removed"]["mean"] for each in results["random_circuits"]]
    if not scores:
        return "no other circuit of that size was drawn"
    return (
        f"{len(scores)} random circuits of that size have a KL removed of "
        f"{number(mean(scores))} on average and {number(max(scores))} at best"
    )


def areas_sentence(results: Results) -> str | None:
    if "areas" not in results:
        return None
    areas = results["areas"]
    unscored = "" if areas["scored"] else "; without scores, this circuit stands for every size"
    return (
        "On the MIB benchmark's two scores over all sizes, CPR (the area under faithfulness) is "
        f"{number(areas['cpr'], 3)} and CMD (its distance from 1; lower is better) is "
        f"{number(areas['cmd'], 3)}{unscored}"
    )


def warnings(results: Results) -> list[str]:
    if "no_circuit" in results:
        return []
    found, search = cautions.run_warnings(results["run"]), results["search"]
    source = {"model": search.get("found_in"), "same_weights": search.get("same_weights")}
    found += cautions.other_model(results["run"]["model"], source)
    if idle := [wiring.edge_label(name) for name in results["edges"].get("idle", ())]:
        found.append(
            f"Nothing of the prompt can pass along {listed(idle)}: the sender has no way in."
        )
    if search["held_out_examples"] < cautions.FEW_EXAMPLES:
        found.append("With so few examples, the search and its tests may miss what matters.")
    found += cautions.coverage_warning(search["held_out_examples"])
    method, nothing = results["run"]["flags"]["ablation"], results["nothing"]["accuracy"]
    found += cautions.floor_warning(nothing, results["alone"]["accuracy"], method)
    if not search["meets_bar"]:
        found.append(f"This circuit is not the whole story: a complete one has {_bar(results)}.")
    agreement, floor = (results[part]["agreement"]["mean"] for part in ("alone", "nothing"))
    if floor > agreement / 2:
        found.append(
            f"Top-1 agreement says little here: it is {percent(floor)} with no edge at all."
        )
    if results["removed"]["kl_removed"]["mean"] > 0.5:
        found.append(
            "Without the circuit, the KL removed is still over 0.5, so the model has other routes."
        )
    return found


def rows(results: Results) -> list[Row]:
    by_condition = details.faithfulness_sentences(results) + details.condition_sentences(results)
    if "no_circuit" in results:
        return [*labelled("groups", by_condition), ("MIB", areas_sentence(results))]

    def scored(part: Results) -> str:
        return (
            f"KL removed {interval(part['kl_removed'])}, faithfulness "
            f"{interval(part['faithfulness'])}, top-1 agreement {rate(part['agreement'])}"
        )

    edges = [wiring.edge_label(edge.name) for edge in wiring.kept_edges(results)]
    return [
        ("origin", origin(results)),
        ("split", left_out_sentence(results)),
        *story_rows(results),
        ("edges", f"the most needed first: {listed(edges, _SHOWN_EDGES)}"),
        ("alone", scored(results["alone"])),
        ("without", scored(results["removed"])),
        ("control", control_sentence(results)),
        *labelled("also", details.other_ablations(results)),
        *labelled("groups", by_condition),
        ("MIB", areas_sentence(results)),
        ("known", findings.calibration_sentence(results)),
        *(("warning", warning) for warning in warnings(results)),
    ]
