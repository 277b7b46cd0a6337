"""The counting paper's claims about how the transformer learns."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from probes.claims import rules, wording
from probes.claims.architectures import TRANSFORMER, reach
from probes.claims.evidence import ANY, TABLE_1, Evidence, SweptRun
from probes.claims.rules import Claim, Ruling

PAST_THE_TRANSITION = 16_000
_RISE, _COLLAPSE, _WINDOW = 1.1, 0.8, 2000


def exact_runs(evidence: Evidence) -> list[SweptRun]:
    runs = evidence.select(TABLE_1, batch_size=512)
    return [run for run in runs if run["steps"] > PAST_THE_TRANSITION]


def _grokking(evidence: Evidence) -> Ruling:
    runs = exact_runs(evidence)
    outcomes = [run.dynamics == "grokking" for run in runs]
    verdict = rules.across_models(outcomes, all(run.learned or run.full for run in runs))
    return Ruling(verdict, wording.each(runs, wording.course), runs)


def _other_reading(evidence: Evidence) -> Ruling:
    runs = evidence.select(TABLE_1, numbers=ANY, loss_on=ANY)
    runs = [run for run in runs if run["numbers"] > 2 or run["loss_on"]]
    if any(run.dynamics == "grokking" for run in runs):
        verdict = rules.REPRODUCED
    else:
        verdict = rules.cannot(runs, lambda run: run.learned or run.full)
    return Ruling(verdict, wording.each(runs, wording.course), runs)


def _norm_collapse(evidence: Evidence) -> Ruling:
    runs, outcomes, lines = exact_runs(evidence), [], []
    for run in (run for run in runs if run.learned):
        norms = {row["step"]: row["weight_norm"] for row in run.metrics}
        learned = run.summary["dynamics"]["learned_at"]
        early = [norm for step, norm in norms.items() if step <= learned]
        rise = max(x / least for x, least in zip(early, accumulate(early, min), strict=True))
        low = min(norm for step, norm in norms.items() if learned <= step <= learned + _WINDOW)
        late = [norm for step, norm in norms.items() if 14_000 <= step <= PAST_THE_TRANSITION]
        outcomes.append(rise >= _RISE and low <= _COLLAPSE * max(early))
        lines.append(
            f"seed {run['seed']}: {early[0]:.1f} at the start and {early[-1]:.1f} on learning at "
            f"step {learned:,}, with a largest rise of {rise - 1:.0%} between; a low of {low:.1f} "
            f"in the {_WINDOW:,} steps after"
            + (f"; {min(late):.1f} to {max(late):.1f} around step 15,000" if late else "")
        )
    return Ruling(rules.across_runs(runs, outcomes), "\n".join(lines), runs)


def _never_learns(**settings: Any) -> Callable[[Evidence], Ruling]:
    def judge(evidence: Evidence) -> Ruling:
        runs = evidence.select(TABLE_1, **settings)
        return Ruling(rules.cannot(runs, lambda run: run.learned), wording.accuracies(runs), runs)

    return judge


def _control(evidence: Evidence) -> Ruling:
    runs = evidence.select(task="modular")
    verdict = rules.across_models([run.dynamics == "grokking" for run in runs], False)
    return Ruling(verdict, wording.each(runs, wording.course), runs)


def _small_sets(evidence: Evidence) -> Ruling:
    runs = evidence.select(TABLE_1, train_share=None)
    groks = any(run.dynamics == "grokking" for run in runs)
    verdict = rules.REPRODUCED if groks else rules.INCONCLUSIVE if runs else rules.NOT_RUN

    def text(seeds: list[SweptRun]) -> str:
        return f"{wording.course(seeds)}, ending at {wording.both_draws(seeds)}"

    return Ruling(verdict, wording.each(sorted(runs, key=lambda r: r["train_size"]), text), runs)


def _uniform(evidence: Evidence) -> Ruling:
    runs = evidence.select(TABLE_1, sampling="uniform")
    verdict = rules.under(runs, lambda run: run.strata(10), 0.003)
    if runs:
        budgets = {run.sequences for run in runs}
        runs = runs + [run for run in evidence.select(TABLE_1) if run.sequences in budgets]

    def text(seeds: list[SweptRun]) -> str:
        long = wording.spread([run.strata(10) for run in seeds])
        overall = wording.spread([run.held_out["uniform"] for run in seeds], wording.EVALUATED)
        return f"carries of 10 or more {long}, uniform states {overall}"

    return Ruling(verdict, wording.each(runs, text), runs)


def _common_strata(evidence: Evidence) -> Ruling:
    def count(run: SweptRun) -> int:
        return sum(share >= 0.9 for share in run.by_stratum.values())

    runs = evidence.select(TABLE_1, sampling="uniform")
    text = wording.each(runs, lambda seeds: f"{', '.join(str(count(r)) for r in seeds)} strata")
    return Ruling(rules.can(runs, lambda run: count(run) >= 8), text, runs)


_NEVER = "Not reproduced if any run has learned. Reproduced only if none has at the paper's budget."

CLAIMS = [
    Claim(
        "grokking",
        "The transformer memorises first, and generalises suddenly near step 15,000.",
        "training near 100% by step 2,000, test near 5% until 15,000 (Figure 3)",
        "On Table 1's exact recipe, past step 16,000. Reproduced if the detector classes every run "
        "as grokking, and not reproduced if every run learns without it.",
        TRANSFORMER,
        _grokking,
    ),
    Claim(
        "grokking-on-streams",
        "The same, if the paper meant longer streams or a loss on every token.",
        "as above (Figure 3)",
        "Reproduced if any such run groks. Otherwise not reproduced if one learns without it, or "
        "has the paper's budget.",
        TRANSFORMER,
        _other_reading,
    ),
    Claim(
        "norm-collapse",
        "The weight norm climbs, and then drops sharply as the transformer generalises.",
        "a long rise, then a sharp drop (Section 4.2, Figure 3)",
        "On the exact recipe. Reproduced if in every run the norm rises by 10% before learning and "
        "is 20% below its peak within 2,000 steps after, and not reproduced if in none. The rise "
        "was added to this rule after the `cpu` preset's run was seen. That run meets the fall "
        "alone, as its norm shrinks from step 0.",
        TRANSFORMER,
        _norm_collapse,
    ),
    Claim(
        "low-decay",
        "With weight decay of 0.01 or less, the transformer never generalises.",
        "it stays memorised (Figure 6)",
        _NEVER,
        TRANSFORMER,
        _never_learns(weight_decay=(0, 0.01)),
    ),
    reach(
        "middle-decay",
        "Weight decay of 0.3 is enough to generalise.",
        "95.7% (Section 4.2)",
        0.9,
        lambda evidence: evidence.select(TABLE_1, weight_decay=0.3),
    ),
    reach(
        "half-decay",
        "Weight decay of 0.5 is enough to generalise.",
        "99.2% (Section 4.2)",
        0.9,
        lambda evidence: evidence.select(TABLE_1, weight_decay=0.5),
    ),
    Claim(
        "high-decay",
        "With weight decay of 2, the transformer does not learn.",
        "it underfits (Figure 6)",
        _NEVER,
        TRANSFORMER,
        _never_learns(weight_decay=2),
    ),
    Claim(
        "uniform-common-strata",
        "Trained on uniform draws, the transformer still generalises on common carries.",
        "8 of 20 strata (Table 2)",
        "Reproduced if every run has 90% in 8 strata or more. Runs at the paper's budget overrule "
        "smaller ones, and refute it if all miss.",
        TRANSFORMER,
        _common_strata,
    ),
    Claim(
        "uniform-sampling",
        "Trained on uniform draws, the transformer fails on carries of length 10 or more.",
        "0.3% on those, 72.4% overall (Table 2)",
        "Not reproduced if any run gets 10 points more on those strata. Reproduced only if none "
        "gets over 2 points more, with the paper's budget among them.",
        TRANSFORMER,
        _uniform,
    ),
]
OUR_CHECKS = [
    Claim(
        "small-sets",
        "The counter can grok, on some training set smaller than the paper's.",
        "not tested; our search for the regime of Figure 3",
        "Reproduced if any run is classed as grokking. A search cannot refute it.",
        "none",
        _small_sets,
    ),
    Claim(
        "modular-control",
        "Positive control: this trainer and detector find grokking in modular addition.",
        "cited as known (Section 1)",
        "Reproduced if every run is classed as grokking.",
        "none",
        _control,
    ),
    Claim(
        "rope",
        "With learned positions in place of RoPE, the transformer does not learn the counter.",
        "not tested; it argues for RoPE (Section 3.1) and leaves learned positions to future work",
        f"{_NEVER} This says nothing of lengths other than the one trained on.",
        "none",
        _never_learns(positions="learned"),
    ),
]
