"""The counting paper's open question, in SmolLM2-360M: does a model that can add look digits up?

The heads were found on the tens of three-digit sums. Every other run tests them on other prompts.
"""

from collections.abc import Callable, Mapping
from typing import Any

from probes.claims import rules
from probes.claims.evidence import Evidence
from probes.claims.rules import Claim, Ruling
from probes.claims.wording import interval

KEY, FIRST_RUN, REPEAT = "adder", "tens", "-again"
MOSTLY = 0.5

Runs = Mapping[str, Any]


def setting_of(run: Mapping[str, Any]) -> str:
    settings = run["task_settings"]
    column = ("units", "tens", "hundreds", "thousands")[settings.get("column", 1)]
    return f"{settings['digits']} digits, {column}"


def tables_of(runs: Runs, family: str) -> dict[str, Any]:
    """By setting, the first run's first: each component's effect on this kind of pair.

    A repeat, which has more pairs, takes the place of the run that it repeats.
    """
    ordered = sorted(
        runs, key=lambda name: (name != FIRST_RUN, setting_of(runs[name]), name.endswith(REPEAT))
    )
    return {
        setting_of(runs[name]): runs[name]["patching"][family]["components"]
        for name in ordered
        if family in runs[name].get("patching", ())
    }


def lookup_heads(runs: Runs) -> list[str]:
    first = runs[FIRST_RUN]
    attends = {k for k, head in first["attention"].items() if head["sources"]["mean"] >= MOSTLY}
    return [k for k in _named_heads(first["patching"]["digit"]["components"]) if k in attends]


def carry_head(runs: Runs) -> str | None:
    return next(iter(_named_heads(runs[FIRST_RUN]["patching"]["carry"]["components"])), None)


def _named_heads(table: Mapping[str, Any]) -> list[str]:
    """With a positive effect, the largest first."""
    named = [name for name, effect in table.items() if effect["named"] and effect["mean"] > 0]
    heads = [name for name in named if not name.endswith("MLP")]
    return sorted(heads, key=lambda name: -table[name]["mean"])


def _share(table: Mapping[str, Any], name: str) -> str:
    share = table.get(name, {}).get("normalised")
    return f"{name} {interval(share) if share else 'not measured'}"


def _lookup(runs: Runs) -> Ruling:
    heads, tables = lookup_heads(runs), tables_of(runs, "digit")
    holds = [bool(heads) and {*heads} <= {*_named_heads(table)} for table in tables.values()]
    lines = [f"{k}: {', '.join(_share(t, head) for head in heads)}" for k, t in tables.items()]
    return Ruling(rules.across_models(holds, True), "\n".join(lines))


def _carry(runs: Runs) -> Ruling:
    head, tables = carry_head(runs), tables_of(runs, "carry")
    if head is None:
        return Ruling(rules.NOT_REPRODUCED, "no head is named")
    holds = [
        head in _named_heads(table) and table[head]["normalised"]["mean"] >= MOSTLY
        for table in tables.values()
    ]
    lines = [f"{setting}: {_share(table, head)}" for setting, table in tables.items()]
    return Ruling(rules.across_models(holds, True), "\n".join(lines))


def _gate(runs: Runs) -> Ruling:
    mlps = runs[FIRST_RUN]["truth_table"]["mlps"]
    computing = [name for name, mlp in mlps.items() if "carry_in" in mlp["computes"]]
    best = max(mlps, key=lambda name: mlps[name]["carry_read"]["after"])
    text = (
        f"computed by {', '.join(computing) or 'no MLP'}; it is read best after {best}, with "
        f"{mlps[best]['carry_read']['after']:.0%} right in the worst cell"
    )
    return Ruling(rules.settled(bool(computing)), text)


def _check(id: str, claim: str, paper: str, rule: str, test: Callable[[Runs], Ruling]) -> Claim:
    def judge(evidence: Evidence) -> Ruling:
        return test(evidence.measured[KEY]) if KEY in evidence.measured else Ruling(rules.NOT_RUN)

    return Claim(id, claim, paper, rule, "none", judge, "make adder")


_SHARES = " The figures are shares of the clean-to-corrupt gap."
CHECKS = [
    _check(
        "adder-lookup",
        "A language model that can add, SmolLM2-360M, does so by looking up the column's digits.",
        "left open (Sections 4.4 and 5); Pythia-160M's attention suggests it",
        "On the tens of three-digit sums, some heads put half of their attention or more on the "
        "column's digits, and are named on pairs that change one. All of them must be named in "
        "every other column and length as well. Four digits are judged on 128 fresh pairs, a run "
        "that was added after 32 pairs had named only one of the two heads there."
        f"{_SHARES}",
        _lookup,
    ),
    _check(
        "adder-carry-head",
        "In that model, one head brings in what decides the carry.",
        "not tested",
        "The head with the largest effect on the tens' carry pairs is named, and moves half of the "
        f"gap or more, in every column and length.{_SHARES}",
        _carry,
    ),
    _check(
        "adder-carry-gate",
        "In that model, an MLP computes the carry as a Boolean gate.",
        "claimed for the counter (Section 4.3), and not for a language model",
        "The truth-table probe says that some MLP computes carry_in where the tens are predicted.",
        _gate,
    ),
]
