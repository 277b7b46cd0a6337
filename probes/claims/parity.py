"""The parity paper's claims, judged on its own recipe, with the shipped RoPE model beside it."""

from collections.abc import Callable
from typing import Any

from probes.claims import rules, wording
from probes.claims.evidence import PARITY_EPOCH, PARITY_PAPER, Evidence, SweptRun
from probes.claims.rules import Claim, Ruling
from probes.claims.wording import interval

BUDGET, SHIPPED = "60 epochs, 1 run and a rerun", "shipped parity"
Test = Callable[[Any], tuple[bool | None, str]]
"""Whether the measurements bear the claim out (None if they cannot tell), and their figures."""


def paper_runs(evidence: Evidence) -> list[SweptRun]:
    return evidence.select(PARITY_PAPER, steps=60 * PARITY_EPOCH)


def _in_models(id: str, claim: str, paper: str, rule: str, test: Test) -> Claim:
    """What is inside a model that never learned says nothing; its accuracy does."""

    def judge(evidence: Evidence) -> Ruling:
        runs = evidence.probed(paper_runs(evidence))
        found = {f"paper's recipe, seed {r['seed']}": test(evidence.measured[r.name]) for r in runs}
        outcomes = [
            holds
            for run, (holds, _) in zip(runs, found.values(), strict=True)
            if run.learned or test is _accuracy
        ]
        verdict = rules.across_runs(runs, outcomes)
        if SHIPPED in evidence.measured:
            found["RoPE, 4 epochs, not judged"] = test(evidence.measured[SHIPPED])
        return Ruling(verdict, "\n".join(f"{k}: {text}" for k, (_, text) in found.items()), runs)

    return Claim(id, claim, paper, rule, BUDGET, judge)


def _size(evidence: Evidence) -> Ruling:
    if not (sizes := evidence.measured.get("sizes")):
        return Ruling(rules.NOT_RUN)
    return Ruling(rules.settled(sizes["parity"] == 217_664), f"{sizes['parity']:,}")


def _accuracy(found: Any) -> tuple[bool, str]:
    parts = {"fresh": found["fresh"], "length sweep": found["length_sweep"]}
    parts["fixed prefixes"] = found["fixed_prefix"]
    text = ", ".join(f"{k} {x['wrong']:,} wrong of {x['states']:,}" for k, x in parts.items())
    return all(part["wrong"] <= part["states"] / 1000 for part in parts.values()), text


def _edits(found: Any) -> tuple[bool, str]:
    rates = {name: estimate["mean"] for name, estimate in found["change_rates"].items()}
    holds = all(abs(rate - (name == "last_digit_opposite")) <= 0.01 for name, rate in rates.items())
    shown = (f"{k.replace('_', ' ')} {interval(x, 4)}" for k, x in found["change_rates"].items())
    return holds, ", ".join(shown)


def _suffix(found: Any) -> tuple[bool, str]:
    last, three = (found["shares"][key] for key in ("last_over_digits", "last_three_over_digits"))
    holds = max(last["layers"]) <= 2 * last["uniform"]
    holds &= min(three["layers"][-2:]) >= 3 * three["uniform"]
    return holds, "; ".join(
        f"{label} {', '.join(f'{x:.3f}' for x in part['layers'])} (uniform {part['uniform']:.3f})"
        for label, part in (("last digit by layer", last), ("last three", three))
    )


def _errors(found: Any) -> tuple[bool | None, str]:
    wrong, odd = found["fresh"]["wrong"], found["fresh"]["odd_called_even"]
    text = f"{wrong:,} errors, of which {odd:,} call an odd number even"
    for label, key in (("last digit", "by_last_digit"), ("length", "by_length")) if wrong else ():
        counts = [f"{k}: {x['wrong']}" for k, x in found["fresh"][key].items() if x["wrong"]]
        text += f"; by {label} {', '.join(counts)}"
    return (odd >= 0.8 * wrong if wrong >= 10 else None), text


def _pointer(found: Any) -> tuple[bool, str]:
    head = max(found["top1_rate"], key=lambda name: found["top1_rate"][name]["mean"])
    return found["top1_rate"][head]["mean"] >= 0.5, f"{head}, {interval(found['top1_rate'][head])}"


def _shorter(evidence: Evidence) -> Ruling:
    short = [run for run in evidence.select(PARITY_PAPER) if run["steps"] <= 30 * PARITY_EPOCH]
    long = paper_runs(evidence)
    if not short or not long:
        return Ruling(rules.NOT_RUN)
    best = max(run.held_out["accuracy"] for run in short)
    fair = any(run["steps"] >= 15 * PARITY_EPOCH for run in short)
    holds = fair and best < 0.95 and all(run.learned for run in long)
    verdict = rules.settled(holds) if holds or best >= 0.99 else rules.INCONCLUSIVE
    lines = [
        f"{seeds[0]['steps'] / PARITY_EPOCH:g} epochs: validation accuracy "
        + wording.spread([run.held_out["accuracy"] for run in seeds], 2480)
        for seeds in wording.recipes(short + long).values()
    ]
    return Ruling(verdict, "\n".join(lines), short + long)


def _course(holds: Callable[[SweptRun], bool | None]) -> Callable[[Evidence], Ruling]:
    def judge(evidence: Evidence) -> Ruling:
        runs, lines = paper_runs(evidence), []
        for run in runs:
            gap = max(r["train"]["accuracy"] - r["held_out"]["accuracy"] for r in run.metrics)
            lines.append(
                f"seed {run['seed']}, {PARITY_EPOCH} steps an epoch: {wording.course([run])}; "
                f"training accuracy leads by at most {100 * gap:.0f} points"
            )
        if SHIPPED in evidence.measured:
            lines.append(f"RoPE, 4 epochs, not judged: {evidence.measured[SHIPPED]['dynamics']}")
        for run in evidence.select(PARITY_PAPER, positions="rope", steps=60 * PARITY_EPOCH):
            lines.append(f"RoPE, seed {run['seed']}, not judged: {wording.course([run])}")
        return Ruling(rules.across_runs(runs, map(holds, runs)), "\n".join(lines), runs)

    return judge


CLAIMS = [
    Claim(
        "parity-size",
        "The classifier has 217,664 parameters.",
        "217,664 (Section 2.1)",
        "Reproduced if ours, with learned positions, has exactly that many.",
        "no training",
        _size,
    ),
    _in_models(
        "parity-accuracy",
        "It is nearly perfect on fresh numbers, at every length and on fixed prefixes.",
        "99.97%, 99.99% and 100% (Table 1)",
        "Reproduced if all three are 99.9% or more.",
        _accuracy,
    ),
    _in_models(
        "parity-counterfactuals",
        "Only a change of the last digit's parity changes its prediction.",
        "change rates 0.0006, 0.0002, 0.9996 and 0 (Table 2)",
        "Reproduced if that change rate is 0.99 or more and the other three are 0.01 or less. We "
        "edit 1,000 numbers, and the paper 5,000.",
        _edits,
    ),
    _in_models(
        "parity-suffix",
        "Averaged over heads, no layer favours the last digit; late ones favour the last three.",
        "last digit 0.012 to 0.025; last three 0.23 and 0.26 in layers 2 and 3 (Table 3)",
        "Reproduced if the last digit gets at most twice the uniform share in every layer, and the "
        "last three at least three times theirs in the last two.",
        _suffix,
    ),
    _in_models(
        "parity-errors",
        "Its few errors are nearly all odd numbers called even.",
        "29 of 30 (Section 4.1)",
        "Needs 10 errors or more. Reproduced if at least 80% of them are of that kind.",
        _errors,
    ),
    _in_models(
        "parity-pointer",
        "One head often points at the last digit.",
        "L1H2, top digit in 73.8% of examples (Section 4.3)",
        "Reproduced if, for some head, it is the top digit in half of the examples or more.",
        _pointer,
    ),
    Claim(
        "parity-shorter",
        "Shorter schedules do substantially worse.",
        "no figure (Section 4.4)",
        "On schedules of 30 epochs or fewer. Not reproduced if one ends at 99% or more. Reproduced "
        "if all end under 95% while the 60-epoch run learns, and one has 15 epochs or more, which "
        "outlasts the paper's plateau.",
        BUDGET,
        _shorter,
    ),
    Claim(
        "parity-plateau",
        "Training shows a long plateau and then a jump.",
        "near chance for 12 epochs, 90% at epoch 17 (Section 4.4)",
        "Reproduced if the detector classes every 60-epoch run as plateau-then-jump, and not "
        "reproduced if none.",
        BUDGET,
        _course(lambda run: run.dynamics == "plateau-then-jump"),
    ),
    Claim(
        "parity-not-grokking",
        "That delay is not canonical grokking.",
        "suspected; training accuracy was not logged (Sections 4.4 and 6)",
        "On the 60-epoch runs that learned. Reproduced if none is classed as grokking, and not "
        "reproduced if all are.",
        BUDGET,
        _course(lambda run: run.dynamics != "grokking" if run.learned else None),
    ),
]
