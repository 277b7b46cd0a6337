"""What the results say, in sentences. The wording depends on whether the model does the task."""

from probes.records import Skipped, ran
from probes.report.formats import (
    by_effect,
    check_label,
    interval,
    largest,
    listed,
    number,
    percent,
    plural,
)
from probes.report.task_text import needed_tokens, when_predicting
from probes.results.scan import ScanResult
from probes.results.study import Calibration, Studied


def behaviour_score(results: Studied) -> str:
    """In parentheses."""
    behaviour = results.behaviour
    accuracy = behaviour.accuracy
    right = round(accuracy.mean * accuracy.n, 6)  # not whole if repeats are averaged in it
    share = f"{right:.0f}" if right.is_integer() else percent(accuracy.mean)
    score = f"{share} of {accuracy.n} examples right"
    if behaviour.verdict == "prefers":
        score = f"its top token in {share} of {accuracy.n} examples"
    elif behaviour.open_ended:
        score += f", the right answer preferred in {percent(behaviour.pairwise_accuracy.mean)}"
        if behaviour.verdict == "fails":
            beats_a_coin = behaviour.pairwise_accuracy.low > 0.5
            ignores_prompt = beats_a_coin and behaviour.pairwise_accuracy.mean >= 0.6
            score += (
                ", but not surely more than on the corrupt prompts"
                if ignores_prompt
                else ", where a coin flip gets 50%"
            )
    elif behaviour.verdict == "fails" and accuracy.mean >= 0.1:
        score += f", where guessing gets {percent(behaviour.chance)}"
    elif behaviour.verdict == "partial" and behaviour.token_accuracy != accuracy:
        score += f", and {percent(behaviour.token_accuracy.mean)} of scored tokens"
    return f"({score})"


def behaviour_sentence(results: Studied) -> str:
    run, behaviour = results.run, results.behaviour
    verb = {"solves": "solves", "partial": "partly solves", "fails": "does not solve"}
    if behaviour.open_ended and behaviour.pairwise_accuracy.mean > 0.5:
        verb["fails"] = "is not shown to solve"
    task = "the prompt pairs" if results.audit else f"the {run.task} task"
    if behaviour.verdict == "prefers":
        share, pairs = behaviour.pairwise_accuracy.mean, behaviour.first_family
        reads_prompt = pairs.gap_excludes_zero and pairs.gap.mean > 0
        return (
            f"{run.model} prefers the right answer on {percent(share)} of {task} "
            + behaviour_score(results)
            + ", though not surely more than on the corrupt prompts" * (not reads_prompt)
        )
    return f"{run.model} {verb[behaviour.verdict]} {task} {behaviour_score(results)}"


def headline(results: ScanResult) -> str:
    """The finding in one sentence."""
    names = listed(by_effect(results))
    if not results.probes.sweeps():
        rest = "no causal probe was run"
    elif not names:
        rest = "no single head or MLP has a clear effect on its answers"
    elif results.behaviour.verdict == "fails":
        rest = f"its scores depend on {names}, but that is no circuit for the task"
    else:
        rest = f"its answers depend on {names}"
    return f"{behaviour_sentence(results)}; {rest}."


def scope(results: ScanResult) -> str:
    behaviour = results.behaviour
    pairs = sum(found.pairs for found in behaviour.pairs.values())
    data = [plural(behaviour.examples, "example")] * (not results.audit)
    limit = " Parts were tested one at a time, so any that back each other up are missed."
    return (
        f"Measured on {listed([*data, plural(pairs, 'pair')])} in one prompt format."
        + limit * bool(results.probes.sweeps())
    )


def attention_sentence(results: ScanResult) -> str | None:
    diagonal = ran(results.probes.diagonal)
    if not diagonal or not diagonal.components:
        return None
    needed, heads = needed_tokens(results), diagonal.named
    when, shares = when_predicting(results), diagonal.components
    if not heads:
        (best,) = largest(shares, 1)
        most = percent(shares[best].mean)
        return f"No head clearly looks at {needed}; the most is {most} {when}, from {best}."
    masses = [shares[head].mean for head in heads]
    span = " to ".join(dict.fromkeys(map(percent, (min(masses), max(masses)))))
    sentence = f"{listed(heads)} look{'s' * (len(heads) == 1)} at {needed} ({span} {when})"
    compared = found.heads if (found := ran(results.attention_against_effect)) else {}
    idle = [name for name in heads if name in compared and not compared[name].effect.named]
    if idle:
        who = listed(idle, 3) if idle != heads else "it" if len(heads) == 1 else "they"
        sentence += f", but {who} {'has' if len(idle) == 1 else 'have'} no clear effect"
    return f"{sentence}."


def gate_sentence(results: ScanResult) -> str | None:
    table = ran(results.probes.truth_table)
    if not table:
        return None
    mlps, neurons = table.mlps, table.neurons
    computed = [f"{k} computes {listed(x.computes)}" for k, x in mlps.items() if x.computes]
    readable = [f"{listed(x.readable)} can be read from {k}" for k, x in mlps.items() if x.readable]
    holding = [k for k, x in mlps.items() if x.gate and not (x.computes or x.readable)]
    if not (table.enough_prompts or computed or readable or holding or neurons.named):
        return "Inconclusive: too few distinct prompts to tell a logic function from chance."
    parts = computed[:3] or ["No MLP is found to compute a logic function"]
    if len(computed) > 3:
        parts.append(f"{len(computed) - 3} more MLPs compute logic functions")
    if readable:
        parts.append(f"{listed(readable, 2)}, but the answer is not shown to depend on that")
    if holding:
        parts.append(
            f"a logic function can be read from {listed(holding, 3)}, but is not new there"
        )
    matched = len(neurons.named) or "none"
    return f"{'; '.join(parts)}; {matched} of {neurons.count:,} neurons follow a logic function."


def stability_sentence(results: ScanResult) -> str | None:
    found = ran(patching.stability) if (patching := ran(results.probes.patching)) else None
    if not found or found.top < 2 or not results.behaviour.open_ended:
        return None
    return (
        f"Two random halves of the pairs agree on {found.shared} of their "
        f"{found.top} strongest heads."
    )


def screen_sentence(results: ScanResult) -> str | None:
    """For `--screen`, of the first measurement that it applied to."""
    for screen in (x.screen for x in results.probes.sweeps().values() if x.screen):
        top, sampled, rest = len(screen.top), len(screen.sampled), screen.unmeasured
        return (
            f"Only {top + sampled} of {top + sampled + rest} parts were measured: the {top} that a "
            f"gradient picked, and {sampled} at random, whose largest effect is "
            f"{number(screen.largest_sampled)}. With 95% confidence, at most "
            f"{screen.missed_at_most} of the others have an effect large enough to matter."
        )
    return None


def control_sentence(results: ScanResult) -> str | None:
    control = results.control
    if control is None:
        return None
    if isinstance(control, Skipped):
        return f"Positive control skipped: {control.skipped}."
    best, mass = next(iter(control.heads.items()))
    patched = control.patching.top_heads
    opening = "passed: the probes do find" if control.passed else "FAILED: the probes do not find"
    return (
        f"Positive control {opening} this model's induction heads, which copy repeated text. The "
        f"best, {best}, gives {percent(mass.mean)} of its attention to the token to copy"
        f"{'' if control.attends else ' (too little)'}, and patching the best "
        f"{len(patched.members)} costs {interval(patched, 1)} logits"
        f"{'' if control.causal else ' (too small or not significant)'}."
    )


def calibration_sentence(calibration: Calibration | None) -> str | None:
    if not (calibration and (settings := calibration.settings)):
        return None
    known = "This model's circuit was built by hand"
    if wrong := [check_label(k) for k, setting in settings.items() if not setting.matches]:
        return f"{known}, and what is found DIFFERS from it in: {'; '.join(wrong)}."
    return f"{known}, and exactly that is found ({plural(len(settings), 'check')})."


def next_steps(results: Studied) -> list[str]:
    """For a model that fails its task."""
    behaviour = results.behaviour
    steps = [behaviour.advice or "Try a larger model, or one that was trained on this task."]
    if results.audit:
        steps.append(
            "Check in the token audit that the answers are read as you meant, spaces included."
        )
    else:
        steps.append("Or keep this model, and give it prompts that it can do, with --pairs FILE.")
    return steps
