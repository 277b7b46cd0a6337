"""A verification's results in words, for the terminal and the page."""

from collections.abc import Mapping
from textwrap import wrap
from typing import Any

from probes.report.cautions import other_model
from probes.report.formats import only_neurons, percent, plural
from probes.results.verification import Tally, VerificationResult, WrongCount

_EXAMPLES, _COUNTS = 3, 2
"""How many wrong inputs the terminal shows, or how many of the counter's, at three lines each."""


def headline(results: VerificationResult) -> str:
    who = "The circuit alone, in " * bool(results.run.circuit) + results.run.model
    which = "every state" if results.exhaustive else "a sample: there are too many to check all"
    return f"{who}: {results.wrong:,} wrong of {results.states:,} ({which})"


def scope(results: VerificationResult) -> list[str]:
    """What was verified, and on what."""
    run = results.run
    settings = ", ".join(f"{key} {value}" for key, value in run.task_settings.items())
    lines = [f"task: {run.task}" + (f" ({settings})" if settings else "")]
    if run.trained_at != run.task_settings:
        lines[-1] += f"; the model was trained at {run.trained_at['bits']} bits"
    if circuit := run.circuit:
        names = ", ".join(map(str, circuit.components))
        if edges := circuit.edges:
            names = f"{plural(len(edges), 'edge')} among {names}"
        names += only_neurons(circuit.neurons)
        lines.append(f"circuit: {names}, with {circuit.ablation} ablation of all the rest")
        if circuit.widened:
            lines.append("its edges have places, but here each was kept at every token")
        lines += other_model(run.model, circuit.model, circuit.same_weights)
    if sweep := results.length_sweep:
        lines.append(f"length sweep: {sweep.wrong:,} wrong of {sweep.states:,}")
        if results.wrong:
            lines.append(f"odd numbers called even: {results.odd_called_even:,}")
    return lines


def population(results: VerificationResult) -> str:
    """What a sample was drawn from."""
    if results.length_sweep:
        return "numbers of uniformly drawn length"
    return "all states" if results.space else "the task's prompts"


def exact_percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def tallies(results: VerificationResult) -> dict[str, Mapping[Any, Tally]]:
    """The states in groups, by what tells the groups apart."""
    found: dict[str, Mapping[Any, Tally] | None] = {
        results.stratum or "carry length": results.by_stratum
    }
    if results.length_sweep:
        found = {"last digit": results.by_last_digit, "length": results.by_length}
    return {label: groups for label, groups in found.items() if groups}


def wrong_counts(results: VerificationResult) -> list[WrongCount]:
    """The counter's first wrong state of each carry length."""
    return [group.examples[0] for group in (results.by_stratum or {}).values() if group.examples]


def terminal_lines(results: VerificationResult) -> list[str]:
    lines, share = [headline(results), *scope(results)], results.wrong_share
    if not results.exhaustive:
        lines.append(
            f"wrong among {population(results)}: about {exact_percent(share.mean)}, "
            f"and at most {exact_percent(share.upper_bound)} with 95% confidence"
        )
    if not results.wrong:
        return lines
    for label, groups in tallies(results).items():
        counts = [f"{k}:{g.wrong:,}/{g.states:,}" for k, g in groups.items() if g.wrong]
        lines += _wrapped(f"wrong by {label}", counts)
    if results.by_position:
        shares = [f"{at.bit}:{percent(at.accuracy)}" for at in results.by_position]
        lines += _wrapped("accuracy over all states, by bit", shares)
    for text in (results.examples or [])[:_EXAMPLES]:
        lines.append(f"wrong on {f'...{text[-40:]}' if len(text) > 43 else text}")
    for each in wrong_counts(results)[:_COUNTS]:
        lines += [f"wrong on {each.input}", f"  right  {each.right}", f"  model  {each.predicted}"]
    if results.by_position:
        lines.append("each of the model's bits is predicted from the right bits before it")
    return lines


def _wrapped(label: str, entries: list[str]) -> list[str]:
    text = f"{label}:  " + "  ".join(entries)
    return wrap(text, 80, subsequent_indent="  ", max_lines=3, placeholder="  …")
