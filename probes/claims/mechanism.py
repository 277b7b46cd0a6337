"""The counting paper's claims about what is inside a trained counter, and inside Pythia-160M."""

from collections.abc import Callable
from typing import Any

from probes.claims import rules
from probes.claims.architectures import TRANSFORMER
from probes.claims.dynamics import exact_runs
from probes.claims.evidence import TABLE_1, Evidence
from probes.claims.measuring import AS_PROGRAM, TARGET_BITS
from probes.claims.rules import Claim, Ruling
from probes.claims.wording import interval

Test = Callable[[Any], tuple[bool, str]]
"""From measurements to whether they bear the claim out, and their figures."""

XOR, AND = "bit XOR carry", "bit AND carry"
_ACROSS = (
    " It is judged on every Table 1 model that learned: reproduced if it holds in all, and not "
    "reproduced if in none, the exact recipe among them."
)
_WRITTEN_OUT = (
    "The exact recipe's models are written out by probes.decompile, which never sees the task's "
    "answers. A program counts if it disagrees with its model on at most 1% of states. "
)


def _in_counters(id: str, claim: str, paper: str, rule: str, test: Test) -> Claim:
    def judge(evidence: Evidence) -> Ruling:
        runs = evidence.probed([run for run in evidence.select(TABLE_1) if run.learned])
        found = [test(evidence.measured[run.name]) for run in runs]
        decisive = any(run in runs for run in exact_runs(evidence))
        lines = [f"{run.name}: {text}" for run, (_, text) in zip(runs, found, strict=True)]
        verdict = rules.across_models([holds for holds, _ in found], decisive)
        return Ruling(verdict, "\n".join(lines), runs)

    return Claim(id, claim, paper, rule + _ACROSS, TRANSFORMER, judge)


def _in_programs(id: str, claim: str, paper: str, rule: str, test: Test) -> Claim:
    def judge(evidence: Evidence) -> Ruling:
        stored = ((x, evidence.measured.get(x.name + AS_PROGRAM)) for x in exact_runs(evidence))
        runs, outcomes, lines = [], list[bool | None](), []
        for run, found in ((run, found) for run, found in stored if found and run.learned):
            holds, text = test(found)
            runs.append(run)
            outcomes.append(holds if found["disagree"] <= 0.01 * found["states"] else None)
            lines.append(
                f"{run.name}: a program of {found['lines']} lines, which disagrees with the model "
                f"on {found['disagree']:,} of {found['states']:,} sampled states; {text}"
            )
        return Ruling(rules.across_runs(runs, outcomes), "\n".join(lines), runs)

    return Claim(id, claim, paper, _WRITTEN_OUT + rule, TRANSFORMER, judge)


def _counts(found: Any) -> tuple[bool, str]:
    wrong, numbers = found["miscounted"], found["numbers"]
    return wrong <= 0.01 * numbers, f"the program miscounts {wrong:,} of {numbers:,} numbers"


def _read_by_the_first_layer(found: Any) -> tuple[bool, str]:
    reads = found["reads"]
    text = "; ".join(
        f"{name} is set at {', '.join(x['parts'])}, and followed in {interval(x['follows'])}"
        for name, x in reads.items()
    )
    later = [part for x in reads.values() for part in x["parts"] if part.startswith("L1")]
    return bool(reads) and not later, text


def _lookup_head(found: Any) -> str:
    return max(found["attention"], key=lambda name: found["attention"][name]["mean"])


def _lookup(found: Any) -> tuple[bool, str]:
    head = _lookup_head(found)
    mass = found["attention"][head]
    return mass["mean"] >= 0.75, f"{head}, {interval(mass)}"


def _lookup_patched(found: Any) -> tuple[bool, str]:
    head = _lookup_head(found)
    carry, bit = ([found["patching"][str(k)][f][head] for k in TARGET_BITS] for f in _FAMILIES)
    shown = [" and ".join(interval(effect, 1) for effect in effects) for effects in (carry, bit)]
    holds = all(effect["named"] and effect["mean"] > 0 for effect in carry)
    return holds, f"{head} moves {shown[0]} logits; on pairs that flip its bit, {shown[1]}"


_FAMILIES = ("carry", "bit")


def _strongest(found: Any) -> tuple[bool, str]:
    tables = [found["patching"][str(k)]["carry"] for k in TARGET_BITS]
    tops = [max(table, key=lambda name: table[name]["mean"]) for table in tables]
    parts = [
        f"bit {k}: {top} leads with {table[top]['mean']:.1f}, L0MLP {interval(table['L0MLP'], 1)}"
        for k, top, table in zip(TARGET_BITS, tops, tables, strict=True)
    ]
    return set(tops) == {"L0MLP"}, "; ".join(parts)


def _gate(gate: str) -> Test:
    def test(found: Any) -> tuple[bool, str]:
        first = found["mlps"]["L0MLP"]
        before, after = (first["worst_cell"][gate][view] for view in ("before", "after"))
        where = [name for name, mlp in found["mlps"].items() if gate in mlp["computes"]]
        readable = [name for name, mlp in found["mlps"].items() if gate in mlp["readable"]]
        text = f"worst cell {before:.0%} before L0MLP and {after:.0%} after; "
        text += f"can be read from {', '.join(readable)}; " if readable else ""
        return "L0MLP" in where, f"{text}computed by {', '.join(where) or 'no MLP'}"

    return test


def _longer(found: Any) -> tuple[bool, str]:
    first, last = (sum(part) / 20 for part in (found["wider"][:20], found["wider"][-20:]))
    return max(first, last) > 0.99, f"{first:.1%} on the first 20 bits, {last:.1%} on the last 20"


def _in_pythia(id: str, claim: str, paper: str, rule: str, test: Test) -> Claim:
    def judge(evidence: Evidence) -> Ruling:
        if "pythia" not in evidence.measured:
            return Ruling(rules.NOT_RUN)
        holds, text = test(evidence.measured["pythia"])
        return Ruling(rules.settled(holds), text)

    return Claim(id, claim, paper, rule, "no training", judge)


def _operands(found: Any) -> tuple[bool, str]:
    heads = found["delimited"]["attention"]
    ranked = sorted(heads, key=lambda name: -heads[name]["mean"])
    text = (
        f"L8H5 {interval(heads['L8H5'], 3)}, rank {ranked.index('L8H5') + 1} of {len(heads)}\n"
        f"the best head, {ranked[0]}: {interval(heads[ranked[0]], 3)}\n"
        f"sums that the model gets right: {found['delimited']['accuracy']['mean']:.0%}"
    )
    return heads["L8H5"]["mean"] >= 0.25, text


def _s_diag(head: str) -> Test:
    def test(found: Any) -> tuple[bool, str]:
        best = found["delimited"]["best_offset"][head]
        return best["s_diag"] > 0.9, f"at most {best['s_diag']:.2f}, at offset {best['offset']}"

    return test


def _sparse(found: Any) -> tuple[bool, str]:
    usual, best = found["delimited"]["s_diag"], found["delimited"]["best_offset"].values()
    low = sum(score < 0.2 for score in usual["heads"].values()) / len(usual["heads"])
    anywhere = sum(head["s_diag"] < 0.2 for head in best) / len(best)
    return low > 0.95, f"{low:.1%} at offset {usual['offset']}; {anywhere:.1%} at every offset"


def _barrier(found: Any) -> tuple[bool, str]:
    spaced, joined = (found[form]["digits_with_own_token"] for form in ("delimited", "undelimited"))
    text = f"{spaced:.0%} of the digits have a token of their own with spaces, {joined:.0%} without"
    return spaced == 1 and joined < 0.5, text


COUNTER_CLAIMS = [
    _in_counters(
        "lookup-head",
        "One head puts the vast majority of its attention on the same bit of the last number.",
        "L0H2 (Figure 4)",
        "Some head has a mass of 0.75 or more on that bit.",
        _lookup,
    ),
    _in_counters(
        "lookup-patching",
        "Patching that head, on pairs that differ in the last bit, breaks the prediction.",
        "a pronounced drop at bits 10 and 15 (Figure 4, Appendix C.2)",
        "The head with most attention on the bit is named, with a positive effect, at both bits.",
        _lookup_patched,
    ),
    _in_counters(
        "patching-map",
        "The first MLP has the strongest patching effect.",
        "L0MLP, at bits 10 and 15 (Figure 4, Appendix C.2)",
        "L0MLP has the largest effect of any component at both bits.",
        _strongest,
    ),
    _in_counters(
        "xor-mlp",
        "The first MLP computes the XOR of bit and carry.",
        "Section 4.3",
        "The truth-table probe says that L0MLP computes it, which needs causal support.",
        _gate(XOR),
    ),
    _in_counters(
        "and-mlp",
        "The first MLP computes the AND of bit and carry.",
        "Section 4.3",
        "The truth-table probe says that L0MLP computes it, which needs causal support.",
        _gate(AND),
    ),
    _in_programs(
        "short-program",
        "The trained model approximates a short program for the ripple carry.",
        "Algorithm 1 (Appendix A.2)",
        "That program is run on 100 draws of each carry length, and on every number with at most "
        "two zeros. Reproduced if it miscounts at most 1% of those numbers. That bar was set with "
        "the count in view; a bar of none would not be met.",
        _counts,
    ),
    _in_programs(
        "program-in-first-layer",
        "That program's lookup and carry are done in the first layer, by a head and the MLP.",
        "lines 3-4 by L0H2, and lines 7-9 by L0MLP (Appendix A.2)",
        "The first MLP sees only what first-layer heads have read. Reproduced if no variable that "
        "reads the prompt needs a part of the second layer to be set.",
        _read_by_the_first_layer,
    ),
    _in_counters(
        "length-generalisation",
        "Trained at 20 bits and tested at 25, the model stays right on 20 of the bits.",
        "over 99%, then chance (Figure 10)",
        "Mean accuracy is over 99% on the first 20 bits or on the last 20.",
        _longer,
    ),
]
PYTHIA_CLAIMS = [
    _in_pythia(
        "pythia-operands",
        "L8H5 attends to the matching digit of both operands.",
        "its mass concentrates there (Figure 5)",
        "Reproduced if its mass on those two tokens is 0.25 or more.",
        _operands,
    ),
    *(
        _in_pythia(
            f"pythia-{head.lower()}",
            f"{head} has a diagonal score above 0.9.",
            "above 0.9 (Figure 7)",
            "The paper's offset is defined for the counter, so any offset counts.",
            _s_diag(head),
        )
        for head in ("L8H5", "L0H2")
    ),
    _in_pythia(
        "pythia-sparse",
        "Nearly all heads have a diagonal score under 0.2.",
        "over 95% (Figure 7)",
        "Reproduced if over 95% do, at the commonest distance from a query to a source digit.",
        _sparse,
    ),
    _in_pythia(
        "tokenizer-barrier",
        "Without spaces the tokenizer merges digits, and with them it does not.",
        "Table 3",
        "Reproduced if every digit has its own token with spaces, and under half do without.",
        _barrier,
    ),
]
