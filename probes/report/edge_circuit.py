"""An edge circuit in sentences and on one screen."""

from statistics import mean

from probes.report import findings
from probes.report.formats import Results, interval, listed, number, percent, rate, settings_line

_SHOWN_EDGES, _SHOWN_COMPONENTS = 6, 30


def headline(results: Results) -> str:
    behaviour = findings.behaviour_sentence(results)
    if "no_circuit" in results:
        return f"No circuit: {results['no_circuit']}. {behaviour}."
    edges = results["edges"]
    return (
        f"{behaviour}; {len(edges['named']):,} of its {edges['total']:,} edges remove "
        f"{percent(results['kl_removed']['mean'])} of the KL divergence and give its top-1 token "
        f"on {percent(results['agreement']['mean'])} of held-out examples."
    )


def origin(results: Results) -> str:
    search, flags = results["search"], results["run"]["flags"]
    source = (
        f"Read from {flags['evaluate']}"
        if flags["evaluate"]
        else f"Found by the {search['method']} method"
    )
    chosen = f", chosen on {search['examples']} examples" if search["examples"] else ""
    return (
        f"{source}{chosen} and tested on {search['held_out_examples']} held-out examples, with "
        f"{flags['ablation']} ablation of every other edge"
    )


def control_sentence(results: Results) -> str:
    scores = [each["kl_removed"]["mean"] for each in results["random_circuits"]]
    if not scores:
        return "no other circuit of that size was drawn"
    return (
        f"{len(scores)} random circuits of that size remove {number(mean(scores))} of the KL on "
        f"average and {number(max(scores))} at best"
    )


def stability_sentence(results: Results) -> str | None:
    if not (resamples := results["search"]["resamples"]):
        return None
    shares = [edge["chosen_again"] for edge in results["edges"]["effects"].values()]
    return (
        f"of the {len(shares):,} edges, {shares.count(1):,} are chosen again on each of "
        f"{resamples} random halves of the examples, and "
        f"{sum(share < 0.5 for share in shares):,} on fewer than half"
    )


def areas_sentence(results: Results) -> str | None:
    if "areas" not in results:
        return None
    areas = results["areas"]
    unscored = "" if areas["scored"] else "; without scores, this circuit stands for every size"
    return f"CPR {number(areas['cpr'], 3)}, CMD {number(areas['cmd'], 3)}{unscored}"


def by_effect(results: Results) -> list[str]:
    effects = results["edges"]["effects"]
    return sorted(effects, key=lambda name: -effects[name]["kl"]["mean"])


def warnings(results: Results) -> list[str]:
    if "no_circuit" in results:
        return []
    found, search = [], results["search"]
    if search["held_out_examples"] < findings.FEW_EXAMPLES:
        found.append("With so few examples, the search and its tests may miss what matters.")
    if not search["meets_bar"]:
        removed, least = search["bar"]["kl_removed"], search["bar"]["faithfulness"]
        found.append(
            f"On held-out examples, this circuit falls short of removing {percent(removed)} of the "
            f"KL with a faithfulness between {least:g} and {2 - least:g}."
        )
    if results["removed"]["kl_removed"]["mean"] > 0.5:
        found.append("The model keeps over half without the circuit, so it has other routes.")
    return found


def screen_rows(results: Results) -> list[tuple[str, str | None]]:
    rows: list[tuple[str, str | None]] = [("settings", settings_line(results["run"]))]
    if "no_circuit" in results:
        return [*rows, ("accuracy", rate(results["behaviour"]["accuracy"]))]

    def scored(part: Results) -> str:
        return (
            f"KL removed {interval(part['kl_removed'])}, faithfulness "
            f"{interval(part['faithfulness'])}, agreement {rate(part['agreement'])}"
        )

    effects = results["edges"]["effects"]
    edges = [f"{name} ({number(effects[name]['kl']['mean'])})" for name in by_effect(results)]
    return [
        *rows,
        ("origin", origin(results)),
        ("joins", listed(results["circuit"], _SHOWN_COMPONENTS)),
        ("alone", scored(results["alone"])),
        ("removed", scored(results["removed"])),
        ("control", control_sentence(results)),
        ("edges", f"by the KL that losing one adds: {listed(edges, _SHOWN_EDGES)}"),
        ("stability", stability_sentence(results)),
        ("MIB", areas_sentence(results)),
        ("known", findings.calibration_sentence(results)),
        *(("warning", warning) for warning in warnings(results)),
    ]
