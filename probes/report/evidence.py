"""The tests behind what is said of one part, for its step and for its panel alike."""

from collections.abc import Iterator
from typing import NamedTuple

from probes.report.formats import interval, listed, percent, plural, quoted, rate
from probes.report.steps import looking_label, part_label, variables_label
from probes.report.wiring import rule_label
from probes.results.account import (
    Account,
    Dependence,
    Looking,
    Neuron,
    Opening,
    PartAccount,
    Writing,
)

CLAIMS = "Claim", "Holds", "Loss without it", "Loss with only it"
NEURONS = "Neuron", "What it responds to"
_NOTHING = "nothing that varies"


class Evidence(NamedTuple):
    title: str
    claims: list[list[str]]
    """Rows under `CLAIMS`."""
    notes: list[str]
    neurons: list[list[str]]
    """Rows under `NEURONS`."""


def of(part: PartAccount, account: Account) -> Evidence:
    claims = [
        [claim, "yes" if test.holds else "no", interval(test.at_stake, 3), interval(test.lost, 3)]
        for claim, test in _claims(part)
    ]
    neurons = [[str(x.site), _response(x)] for x in part.opened.neurons] if part.opened else []
    return Evidence(part_label(part), claims, [*_notes(part, account)], neurons)


def _claims(part: PartAccount) -> Iterator[tuple[str, Dependence | Looking | Opening]]:
    yield f"It passes on {variables_label(part.carries) or _NOTHING}", part.output
    if part.mainly:
        yield f"It passes on mainly {variables_label(part.mainly.variables)}", part.mainly
    if part.looks:
        yield f"It {looking_label(part.looks.rule)}", part.looks
    for port, test in {"queries": part.queries, "keys": part.keys}.items():
        if test:
            yield f"Its {port} bring {variables_label(test.variables) or _NOTHING}", test
    if part.opened:
        yield f"Its work is done by {plural(len(part.opened.neurons), 'neuron')}", part.opened


def _notes(part: PartAccount, account: Account) -> Iterator[str]:
    if looks := part.looks:
        share = rate(looks.attention)
        yield f"Unforced, it gives {share} of its attention to {rule_label(looks.rule)}"
        if looks.same_as:
            others = listed(map(rule_label, looks.same_as))
            yield f"These prompts cannot tell that rule from looking at {others}"
    tests = filter(None, (part.output, part.queries, part.keys))
    for name in dict.fromkeys(name for test in tests for name in test.variables):
        if same := account.variables.get(name):
            yield f"These prompts cannot tell “{name}” from {variables_label(same)}"
    if part.writes:
        yield f"Its direct effect on the logit difference is {interval(part.writes.direct_effect)}"
        yield from _written(part, part.writes)


def _written(part: PartAccount, writes: Writing) -> Iterator[str]:
    if writes.how_often:
        moves = "raises" if writes.does == "copies" else "lowers"
        yield (
            f"It {writes.does} the token that it reads: in {rate(writes.how_often)} of the "
            f"prompts, that is among the few whose logits it {moves} most"
        )
    promoted = "; ".join(
        listed(map(quoted, tokens)) + f" for {quoted(value)}" * bool(value)
        for value, tokens in writes.promoted.items()
    )
    if promoted:
        names = variables_label((part.mainly or part.output).variables)
        by = f"By {names}, it" if any(writes.promoted) else "It"
        yield f"{by} promotes these of the plausible tokens: {promoted}"


def _response(neuron: Neuron) -> str:
    if neuron.gate:
        return f"It is on if “{neuron.gate}”, and otherwise off"
    if not (response := neuron.responds_to):
        return "No one variable or token accounts for it"
    cause = f"“{response.variable}”" if response.variable else "The token"
    return (
        f"{cause} accounts for {percent(response.explained)} of its variance; it is most active "
        f"for {listed(map(quoted, response.values))}"
    )
