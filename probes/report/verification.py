"""A verification's results as lines of text."""

from collections.abc import Mapping
from textwrap import wrap

from probes.report.cautions import other_model
from probes.report.formats import percent, plural
from probes.results.verification import Tally, VerificationResult
from probes.stats.estimates import Key

_EXAMPLES = 5


def verification_lines(results: VerificationResult) -> list[str]:
    run, share = results.run, results.wrong_share
    settings = ", ".join(f"{key} {value}" for key, value in run.task_settings.items())
    scope = "every state" if results.exhaustive else "a sample: there are too many to check all"
    lines = [
        f"{run.model}: {results.wrong:,} wrong of {results.states:,} ({scope})",
        f"task: {run.task}" + (f" ({settings})" if settings else ""),
    ]
    other_width = run.trained_at != run.task_settings
    if other_width:
        lines[-1] += f"; the model was trained at {run.trained_at['bits']} bits"
    if circuit := run.circuit:
        names = ", ".join(map(str, circuit.components))
        if edges := circuit.edges:
            names = f"{plural(len(edges), 'edge')} among {names}"
        lines.append(f"circuit: {names}, with {circuit.ablation} ablation of all the rest")
        if circuit.widened:
            lines.append("its edges have places, but here each was kept at every token")
        lines += other_model(run.model, circuit.model, circuit.same_weights)
    if not results.exhaustive:
        among = "all states" if results.space else "the task's prompts"
        among = "numbers of uniformly drawn length" if results.length_sweep else among
        lines.append(
            f"wrong among {among}: about {100 * share.mean:.3g}%, "
            f"and at most {100 * share.upper_bound:.3g}% with 95% confidence"
        )
    if sweep := results.length_sweep:
        lines.append(f"length sweep: {sweep.wrong:,} wrong of {sweep.states:,}")
        if results.wrong:
            lines.append(f"odd numbers called even: {results.odd_called_even:,}")
            lines += _tally("last digit", results.by_last_digit)
            lines += _tally("length", results.by_length)
    elif results.wrong and results.by_stratum:
        lines += _tally(results.stratum or "carry length", results.by_stratum)
    if results.by_position and (results.wrong or other_width):
        shares = [f"{at.bit}:{percent(at.accuracy)}" for at in results.by_position]
        lines += _wrapped("accuracy over all states, by bit", shares)
    lines += _examples(results)
    if results.by_position and results.wrong:
        lines.append("each of the model's bits is predicted from the right bits before it")
    return lines


def _tally(label: str, groups: Mapping[Key, Tally] | None) -> list[str]:
    counts = [f"{k}:{g.wrong:,}/{g.states:,}" for k, g in (groups or {}).items() if g.wrong]
    return _wrapped(f"wrong by {label}", counts)


def _wrapped(label: str, entries: list[str]) -> list[str]:
    return wrap(f"{label}:  " + "  ".join(entries), 80, subsequent_indent="  ")


def _examples(results: VerificationResult) -> list[str]:
    if results.examples is not None:
        ends = (f"...{x[-40:]}" if len(x) > 43 else x for x in results.examples[:_EXAMPLES])
        return [f"wrong on {end}" for end in ends]
    firsts = [group.examples[0] for group in (results.by_stratum or {}).values() if group.examples]
    lines = "wrong on {input}", "  right  {right}", "  model  {predicted}"
    return [line.format(**vars(each)) for each in firsts[:_EXAMPLES] for line in lines]
