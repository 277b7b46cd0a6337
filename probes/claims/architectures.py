"""The counting paper's claims about which architectures learn the counter."""

from collections.abc import Callable
from typing import Any

from probes.claims import rules, wording
from probes.claims.evidence import ANY, TABLE_1, Evidence, SweptRun
from probes.claims.rules import Claim, Ruling

TRANSFORMER = "50,000 steps of batch 512, 5 seeds"
BASELINE = "100,000 steps of batch 512, 5 seeds"
RNNS, BASELINES = ("lstm", "gru"), ("lstm", "gru", "mamba", "mamba2")
PERFECT = 0.9995
PAPER_SIZES = {
    "transformer-64": 50_000,
    **{"lstm-64": 50_000, "lstm-256": 400_000, "lstm-1024": 1_200_000, "lstm-2048": 1_500_000},
    **{"gru-64": 40_000, "gru-2048": 1_200_000},
    **{"mamba-64": 50_000, "mamba-256": 400_000, "mamba-768": 1_500_000},
    **{"mamba2-64": 50_000, "mamba2-256": 400_000, "mamba2-768": 1_500_000},
}
_CEILING = (
    "Not reproduced if any run ends 10 points or more above the paper's figure on both test "
    "distributions. Reproduced only if none is over 2 points above it, with the paper's width and "
    "budget among them."
)
_REACH = (
    "Reproduced if every run reaches it on both test distributions{}. Runs at the paper's budget "
    "overrule smaller ones, and refute it if {}."
)
_STRATA = (
    "On the mean over those strata. Not reproduced at {:.0%} or more in any run. Reproduced only "
    "if none is over 2 points above the paper's figure, with its width and budget among them."
)


def _sizes(id: str, claim: str, paper: str, names: list[str]) -> Claim:
    def judge(evidence: Evidence) -> Ruling:
        if not (ours := evidence.measured.get("sizes")):
            return Ruling(rules.NOT_RUN)
        close = all(abs(ours[name] / PAPER_SIZES[name] - 1) <= 0.25 for name in names)
        lines = [f"{name}: {ours[name]:,} (paper: about {PAPER_SIZES[name]:,})" for name in names]
        return Ruling(rules.settled(close), "\n".join(lines))

    rule = "Reproduced if each model, built from the paper's sizes, is within 25% of its figure."
    return Claim(id, claim, paper, rule, "no training", judge)


def _ceiling(
    id: str, claim: str, paper: str, ceiling: float, widest: int, kind: Any, **settings: Any
) -> Claim:
    def judge(evidence: Evidence) -> Ruling:
        runs = [run for run in evidence.counters(kind, **settings) if run["width"] <= widest]
        verdict = rules.under(runs, lambda run: run.accuracy, ceiling, widest)
        return Ruling(verdict, wording.accuracies(runs), runs)

    return Claim(id, claim, paper, _CEILING, BASELINE, judge)


def reach(
    id: str, claim: str, paper: str, floor: float, choose: Callable[[Evidence], list[SweptRun]]
) -> Claim:
    perfect = floor == PERFECT

    def judge(evidence: Evidence) -> Ruling:
        runs = choose(evidence)
        lines, right = [wording.accuracies(runs)], {run.name: run.accuracy for run in runs}
        for run in evidence.probed(runs) if perfect else []:
            checked = evidence.measured[run.name]["verification"]
            lines.append(
                f"{run.name}: {checked['wrong']:,} wrong of {checked['states']:,} states verified"
            )
            right[run.name] = min(run.accuracy, 1 - checked["wrong"] / checked["states"])
        verdict = rules.can(runs, lambda run: right[run.name] >= floor, every_seed=perfect)
        return Ruling(verdict, "\n".join(lines), runs)

    terms = (" and in verification", "any misses") if perfect else ("", "all miss")
    rule = f"The bar is {floor:.2%}. {_REACH.format(*terms)}"
    return Claim(id, claim, paper, rule, TRANSFORMER, judge)


def _wide(evidence: Evidence) -> Ruling:
    runs = evidence.counters(BASELINES, width=(256, 512, 768, 1024, 2048))
    verdict = rules.under(runs, lambda run: run.accuracy, 0.058, 2048)
    return Ruling(verdict, wording.accuracies(runs), runs)


def _hierarchy(evidence: Evidence) -> Ruling:
    kinds = [evidence.counters(kind) for kind in ("transformer", "lstm", "mamba", "mamba2")]
    if not all(kinds):
        return Ruling(rules.NOT_RUN)
    best = [max(runs, key=lambda run: run.accuracy) for runs in kinds]
    scores, verdict = [run.accuracy for run in best], rules.INCONCLUSIVE
    if max(scores[1:]) >= 0.5:
        verdict = rules.NOT_REPRODUCED
    elif all(any(run.full for run in runs) for runs in kinds):
        verdict = rules.settled(scores[0] - 0.5 >= scores[1] > scores[2] > scores[3])
    return Ruling(verdict, wording.accuracies(best), best)


def _little_endian_helps(evidence: Evidence) -> Ruling:
    def twins(a: SweptRun, b: SweptRun) -> bool:
        return a.settings | {"endian": b["endian"]} == b.settings

    big, little = (evidence.counters(RNNS, endian=endian) for endian in ("big", "little"))
    pairs = [(a, b) for a in big for b in little if twins(a, b)]
    outcomes = [b.accuracy >= 2 * a.accuracy and b.accuracy > 0 for a, b in pairs]
    runs = [run for pair in pairs for run in pair]
    verdict = rules.across_models(outcomes, any(run.full for run in runs))
    return Ruling(verdict, wording.accuracies(runs), runs)


def _curriculum(evidence: Evidence) -> Ruling:
    runs = [run for run in evidence.counters(RNNS) if run["curriculum"]]
    verdict = rules.under(runs, lambda run: run.accuracy, 0.06, 2048)
    return Ruling(verdict, wording.accuracies(runs), runs)


def _no_grokking(evidence: Evidence) -> Ruling:
    runs = evidence.counters(BASELINES, numbers=2, curriculum=None)
    verdict = rules.cannot(runs, lambda run: run.learned, 2048)
    text = wording.each(runs, lambda seeds: ", ".join(run.dynamics for run in seeds))
    return Ruling(verdict, text, runs)


def _long_carries(kind: str, shortest: int, ceiling: float, widest: int) -> Callable:
    def judge(evidence: Evidence) -> Ruling:
        runs = evidence.counters(kind, endian=ANY, numbers=2, curriculum=None)
        verdict = rules.under(runs, lambda run: run.strata(shortest), ceiling, widest)
        text = wording.each(runs, lambda seeds: wording.spread([r.strata(shortest) for r in seeds]))
        return Ruling(verdict, text, runs)

    return judge


def _short_carries(evidence: Evidence) -> Ruling:
    runs = evidence.counters("lstm", numbers=2, curriculum=None, weight_decay=0)
    text = wording.each(runs, lambda seeds: wording.spread([r.strata(0, 1) for r in seeds]))
    return Ruling(rules.can(runs, lambda run: run.strata(0, 1) >= 0.85), text, runs)


def comparable(evidence: Evidence, **changes: Any) -> list[SweptRun]:
    """Every architecture's plain runs: without decay, or at the paper's budget."""
    plain = {"numbers": 2, "curriculum": None, "loss_on": None, "positions": ("rope", None)}
    runs = evidence.counters(("transformer", *BASELINES), **plain, **changes)
    return [run for run in runs if run["weight_decay"] == 0 or run.full]


def _succinctness(evidence: Evidence) -> Ruling:
    runs = comparable(evidence, bits=ANY)
    if len({run["bits"] for run in runs}) < 2:
        return Ruling(rules.NOT_RUN)
    lines = []
    for kind, bits in sorted({(run["kind"], run["bits"]) for run in runs}):
        tried = [run for run in runs if (run["kind"], run["bits"]) == (kind, bits)]
        widths = ", ".join(map(str, sorted({run["width"] for run in tried})))
        text = f"none learned in {max(run['steps'] for run in tried):,} steps"
        if learned := [run for run in tried if run.learned]:
            best = min(learned, key=lambda r: (r["width"], r.summary["dynamics"]["learned_at"]))
            size, step = best.summary["parameters"], best.summary["dynamics"]["learned_at"]
            text = f"width {best['width']} ({size:,} parameters) learned at step {step:,}"
        lines.append(f"{wording.NAMES[kind]}, n = {bits}: {text}; widths tried: {widths}")
    large = [run for run in runs if run["kind"] in RNNS and run["bits"] >= 20]
    return Ruling(rules.cannot(large, lambda run: run.learned, 2048), "\n".join(lines), runs)


CLAIMS = [
    _sizes(
        "transformer-size",
        "The 2-layer, width-64 transformer has about 50K parameters.",
        "about 50K (Section 3.1)",
        ["transformer-64"],
    ),
    _sizes(
        "baseline-sizes",
        "The largest baselines have 1.2M to 1.5M parameters.",
        "LSTM-2048 about 1.5M (Tables 4 and 6)",
        list(PAPER_SIZES)[1:],
    ),
    reach(
        "transformer-generalises",
        "The transformer generalises to held-out states.",
        "Figure 8",
        0.9,
        lambda evidence: evidence.select(TABLE_1),
    ),
    reach(
        "transformer-perfect",
        "The transformer reaches 100% in every stratum and at every seed.",
        "100.0% (Section 4.1, Table 2)",
        PERFECT,
        lambda evidence: evidence.select(TABLE_1),
    ),
    reach(
        "transformer-little-endian",
        "The transformer also reaches 100% in little-endian order.",
        "100.0% (Table 6)",
        PERFECT,
        lambda evidence: evidence.counters("transformer", endian="little"),
    ),
    _ceiling(
        "lstm", "No big-endian LSTM passes 6%.", "5.8% at best (Table 6)", 0.058, 2048, "lstm"
    ),
    _ceiling("gru", "No big-endian GRU passes 6%.", "4.2% at best (Table 6)", 0.042, 2048, "gru"),
    _ceiling(
        "narrow-rnns", "Big-endian RNNs of width 64 learn nothing.", "0.0% (Table 6)", 0, 64, RNNS
    ),
    _ceiling(
        "mamba", "Mamba stays near 0%.", "1.1% at best (Table 4)", 0.011, 768, "mamba", endian=ANY
    ),
    _ceiling(
        "mamba2",
        "Mamba-2 stays near 0%.",
        "0.6% at best (Table 4)",
        0.006,
        768,
        "mamba2",
        endian=ANY,
    ),
    Claim(
        "wide-baselines",
        "Baselines of width 256 to 2,048 stay under 6%.",
        "0.0% to 5.8% (Figure 8, Tables 4 and 6)",
        _CEILING,
        BASELINE,
        _wide,
    ),
    Claim(
        "hierarchy",
        "The transformer is far ahead of the LSTM, which beats Mamba, which beats Mamba-2.",
        "100%, 5.8%, 0.3%, 0.1% (Table 4)",
        "On each architecture's best run. Not reproduced if a baseline reaches 50%. Otherwise it "
        "takes the paper's budget for all four, a lead of 50 points and that order.",
        BASELINE,
        _hierarchy,
    ),
    Claim(
        "rnn-curriculum",
        "A curriculum does not lift an RNN past 6%.",
        "under 6% (Section 4.1)",
        _CEILING,
        BASELINE,
        _curriculum,
    ),
    Claim(
        "baselines-never-grok",
        "No RNN or SSM comes to generalise, at any weight decay.",
        "none groks (Section 4.2)",
        "The paper calls a stratum grokked once it generalises (Table 2), so this is not "
        "reproduced if any baseline reaches 90% on held-out states, with or without a delay. "
        "Reproduced only if none does at the paper's width and budget.",
        BASELINE,
        _no_grokking,
    ),
    Claim(
        "lstm-short-carries",
        "An LSTM handles carries of length 0 and 1.",
        "98% and 85% (Figure 9, Table 7)",
        "Reproduced if their mean is 85% or more in every big-endian run without weight decay. "
        "Runs at the paper's budget overrule smaller ones, and refute it if all miss.",
        BASELINE,
        _short_carries,
    ),
    Claim(
        "lstm-long-carries",
        "An LSTM fails on carries of length 5 or more, in either bit order.",
        "under 10% (Figure 9, Tables 5 and 7)",
        _STRATA.format(0.2),
        BASELINE,
        _long_carries("lstm", 5, 0.1, 2048),
    ),
    Claim(
        "mamba-long-carries",
        "Mamba fails on carries of length 2 or more.",
        "under 1% (Table 5)",
        _STRATA.format(0.11),
        BASELINE,
        _long_carries("mamba", 2, 0.01, 768),
    ),
    _ceiling(
        "rnn-little-endian",
        "In little-endian order, RNNs stay more than 84 points behind the transformer.",
        "15.4% at best (Table 6)",
        0.154,
        2048,
        RNNS,
        endian="little",
    ),
    Claim(
        "little-endian-helps",
        "Little-endian order about triples an RNN's accuracy.",
        "5.8% to 15.4% for the LSTM, 4.2% to 10.7% for the GRU (Table 6)",
        "On runs that differ only in bit order. Reproduced if it at least doubles in every pair, "
        "and not reproduced if in none, with the paper's budget among them.",
        BASELINE,
        _little_endian_helps,
    ),
    Claim(
        "succinctness-gap",
        "To learn the counter, an RNN needs a width that grows exponentially with n.",
        "width 2,048 fails at n = 20 (Section 4.1)",
        "Needs runs at two or more n. Not reproduced if an RNN reaches 90% on held-out states at "
        "n = 20 or more. Reproduced only if none does at the paper's width and budget.",
        BASELINE,
        _succinctness,
    ),
]
