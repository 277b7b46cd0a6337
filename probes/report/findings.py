"""What the results say, in sentences. The wording depends on whether the model does the task."""

from probes.report.formats import (
    Results,
    causal_tables,
    gates_of,
    interval,
    largest,
    listed,
    percent,
    ran,
    rate,
)

FEW_EXAMPLES = 12
FULL_COVERAGE = 32
"""Below this many examples, some intervals cover under 92%; see docs/statistics.md."""


def behaviour_sentence(results: Results) -> str:
    run, behaviour = results["run"], results["behaviour"]
    accuracy = behaviour["accuracy"]
    score = f"{round(accuracy['mean'] * accuracy['n'], 1):g} of {accuracy['n']} examples right"
    if behaviour["open_ended"]:
        score += (
            f", the right answer preferred in {percent(behaviour['pairwise_accuracy']['mean'])}"
        )
        score += ", where a coin flip gets 50%" * (behaviour["verdict"] == "fails")
    elif behaviour["verdict"] == "fails" and accuracy["mean"] >= 0.1:
        score += f", where guessing gets {percent(behaviour['chance'])}"
    elif behaviour["verdict"] == "partial" and behaviour["token_accuracy"] != accuracy:
        score += f", and {percent(behaviour['token_accuracy']['mean'])} of scored tokens"
    verb = {"solves": "solves", "partial": "partly solves", "fails": "does not solve"}
    if behaviour["open_ended"] and behaviour["pairwise_accuracy"]["mean"] > 0.5:
        verb["fails"] = "is not shown to solve"
    task = "the prompt pairs" if "audit" in results else f"the {run['task']} task"
    return f"{run['model']} {verb[behaviour['verdict']]} {task} ({score})"


def headline(results: Results) -> str:
    """The finding in one sentence."""
    tables = causal_tables(results)
    sizes: dict[str, float] = {}
    for table in tables.values():
        for name in table["named"]:
            sizes[name] = max(sizes.get(name, 0), abs(table["components"][name]["mean"]))
    names = listed(sorted(sizes, key=lambda name: -round(sizes[name], 2)))
    if not tables:
        rest = "no causal probe was run"
    elif not sizes:
        rest = "no single head or MLP passes the bar for a causal effect on its answers"
    elif results["behaviour"]["verdict"] == "fails":
        rest = f"its logits depend on {names}, but that is no circuit for the task"
    else:
        rest = f"its answers depend on {names}"
    return f"{behaviour_sentence(results)}; {rest}."


def scope(results: Results) -> str:
    families = results["behaviour"]["pairs"]
    counts = [f"{found['pairs']} {name} pairs" for name, found in families.items()]
    data = listed([f"{results['behaviour']['examples']} examples", *counts])
    limit = " Components were tested one at a time, so any that back each other up are missed."
    return f"Measured on {data} in one prompt format." + (limit if causal_tables(results) else "")


def attention_sentence(results: Results) -> str | None:
    diagonal = ran(results, "diagonal")
    if not diagonal or "named" not in diagonal:
        return None
    if not diagonal["named"]:
        (best,) = largest(diagonal["components"], 1)
        mass = interval(diagonal["components"][best])
        return (
            f"No head passes the bar for attention to the sources; the highest is {best}, {mass}."
        )
    heads = listed(diagonal["named"])
    verb = "attends" if len(diagonal["named"]) == 1 else "attend"
    return f"{heads} {verb} to the source tokens well above the uniform baseline."


def gate_sentence(results: Results) -> str | None:
    table = ran(results, "truth_table")
    if not table:
        return None
    mlps, neurons = table["mlps"], table["neurons"]
    gates = {name: gates_of(mlp) for name, mlp in mlps.items()}
    computed = [f"{name} computes {listed(found)}" for name, (found, _) in gates.items() if found]
    readable = [f"{listed(found)} can be read from {k}" for k, (_, found) in gates.items() if found]
    holding = [name for name, mlp in mlps.items() if mlp["gate"] and not any(gates[name])]
    if not (table["enough_prompts"] or computed or readable or holding or neurons["named"]):
        return "Inconclusive: too few distinct prompts to tell a gate from chance."
    parts = computed[:3] or ["No MLP is found to compute a gate"]
    if len(computed) > 3:
        parts.append(f"{len(computed) - 3} more MLPs compute gates")
    if readable:
        parts.append(f"{listed(readable, 2)}, without causal support")
    if holding:
        parts.append(f"a gate is readable from {listed(holding, 3)} without being new there")
    matched = len(neurons["named"]) or "none"
    return f"{'; '.join(parts)}; {matched} of {neurons['count']:,} neurons match one."


def stability_sentence(results: Results) -> str | None:
    found = (ran(results, "patching") or {}).get("stability", {})
    if "top" not in found:
        return None
    ranks = (
        "" if found["spearman"] is None else f" (Spearman {found['spearman']:.2f} over all heads)"
    )
    return (
        f"Two halves of the pairs share {found['shared']} of their top {found['top']} heads{ranks}."
    )


def control_sentence(results: Results) -> str | None:
    control = results.get("control")
    if control is None:
        return None
    if "skipped" in control:
        return f"Positive control skipped: {control['skipped']}."
    best, mass = next(iter(control["heads"].items()))
    patched = control["patching"]["top_heads"]
    return (
        f"Positive control {'passed' if control['passed'] else 'FAILED'}: best induction head "
        f"{best}, attention {mass['mean']:.2f}{'' if control['attends'] else ' (too little)'}; "
        f"patching the top {len(patched['members'])} costs {interval(patched, 1)} logits"
        f"{'' if control['causal'] else ' (too small or not significant)'}."
    )


def calibration_sentence(results: Results) -> str | None:
    settings = results.get("calibration", {}).get("settings")
    if not settings:
        return None
    wrong = [name for name, setting in settings.items() if not setting["matches"]]
    if wrong:
        return f"Calibration: the named components differ from the built ones in {listed(wrong)}."
    return f"Calibration: exactly what was built is named (settings checked: {len(settings)})."


def other_model(model: str, circuit: Results | None) -> list[str]:
    source = circuit and circuit["model"]
    return (
        [f"The circuit was found in {source}, not {model}."] if source not in (None, model) else []
    )


def coverage_warning(examples: int) -> list[str]:
    if not 1 < examples < FULL_COVERAGE:
        return []
    return [
        f"With {examples} examples, a 95% interval of a skewed effect holds the truth less often "
        f"than that; use {FULL_COVERAGE} or more."
    ]


def floor_warning(nothing: Results | None, accuracy: Results, method: str) -> list[str]:
    """An accuracy that survives ablating every head and MLP is no sign that any is needed."""
    if not nothing or not nothing["mean"]:
        return []
    if not accuracy["mean"] or nothing["mean"] < 0.9 * accuracy["mean"]:
        return []
    return [
        f"Accuracy is about as high with everything ablated ({percent(nothing['mean'])} under "
        f"{method} ablation, against {percent(accuracy['mean'])}), so it says nothing about which "
        "parts matter."
    ]


def warnings(results: Results) -> list[str]:
    behaviour, found = results["behaviour"], []
    if behaviour["verdict"] == "fails":
        found.append(
            f"Accuracy is {rate(behaviour['accuracy'])}, so nothing here explains the task."
        )
    for family, pairs in behaviour["pairs"].items():
        if pairs["pairs"] == 1:
            found.append(f"One {family} pair gives no interval: normalised effects are left out.")
        elif not pairs["gap_excludes_zero"]:
            found.append(f"The {family} gap may be zero, so normalised effects are left out.")
        elif pairs["gap"]["mean"] < 0:
            found.append(f"On the {family} pairs, the model moves towards the wrong answer.")
    if behaviour["examples"] < FEW_EXAMPLES:
        found.append("With so few examples, even a large effect may not be significant.")
    found += coverage_warning(behaviour["examples"])
    ablation = ran(results, "ablation")
    for method, each in ablation["methods"].items() if ablation else ():
        intact = behaviour["accuracy"]
        if method == "corrupt":
            intact = next(iter(behaviour["pairs"].values()))["top1_accuracy"]
        found += floor_warning(each.get("accuracy_with_everything_ablated"), intact, method)
    alone = behaviour["digits_with_own_token"]
    if alone is not None and alone < 1:
        found.append(
            f"Tokenizer barrier: {percent(alone)} of the input digits have a token of their own, "
            "so a token holds several columns, and any edit may change the scored one."
        )
    if (ran(results, "truth_table") or {}).get("enough_prompts") is False:
        found.append("The truth tables rest on so few distinct prompts that they may miss a gate.")
    if results["run"]["dtype"] not in ("float32", "float64"):
        found.append(
            f"The model ran in {results['run']['dtype']}, which rounds small effects away."
        )
    found += other_model(results["run"]["model"], (ran(results, "ablation") or {}).get("circuit"))
    control = results.get("control", {})
    if control.get("passed") is False:
        found.append("The positive control failed, so an empty result here says little.")
    skipped: dict[str, list[str]] = {}
    for name, probe in results["probes"].items():
        if "skipped" in probe:
            skipped.setdefault(probe["skipped"], []).append(name)
    return found + [f"Skipped {listed(names)}: {reason}." for reason, names in skipped.items()]
