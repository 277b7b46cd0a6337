"""The counting paper's claims about which architectures learn the counter."""

from collections.abc import Callable
from typing import Any

from probes.claims import rules, wording
from probes.claims.evidence import ANY, TABLE_1, Evidence, Run
from probes.claims.rules import MARGIN, Claim, Finding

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
    "distributions. Reproduced only if none does, with the paper's width and budget among them."
)
_REACH = (
    "Reproduced if every run reaches it on both test distributions. A run at the paper's budget "
    "overrules smaller ones, and only such a run can refute it."
)


def _sizes(id: str, claim: str, paper: str, names: list[str]) -> Claim:
    def judge(evidence: Evidence) -> Finding:
        if not (ours := evidence.measured.get("sizes")):
            return Finding(rules.NOT_RUN)
        close = all(abs(ours[name] / PAPER_SIZES[name] - 1) <= 0.25 for name in names)
        lines = [f"{name}: {ours[name]:,} (paper: about {PAPER_SIZES[name]:,})" for name in names]
        return Finding(rules.settled(close), "\n".join(lines))

    rule = "Reproduced if each model, built from the paper's sizes, is within 25% of its figure."
    return Claim(id, claim, paper, rule, "no training", judge)


def _ceiling(
    id: str, claim: str, paper: str, ceiling: float, widest: int, kind: Any, **settings: Any
) -> Claim:
    def judge(evidence: Evidence) -> Finding:
        runs = [run for run in evidence.counters(kind, **settings) if run["width"] <= widest]
        verdict = rules.cannot(runs, lambda run: run.accuracy >= ceiling + MARGIN, widest)
        return Finding(verdict, wording.accuracies(runs), runs)

    return Claim(id, claim, paper, _CEILING, BASELINE, judge)


def reach(
    id: str, claim: str, paper: str, floor: float, choose: Callable[[Evidence], list[Run]]
) -> Claim:
    def judge(evidence: Evidence) -> Finding:
        runs = choose(evidence)
        lines = [wording.accuracies(runs)]
        for run in evidence.probed(runs) if floor == PERFECT else []:
            checked = evidence.measured[run.name]["verification"]
            lines.append(
                f"{run.name}: {checked['wrong']:,} wrong of {checked['states']:,} states verified"
            )
        return Finding(rules.can(runs, lambda run: run.accuracy >= floor), "\n".join(lines), runs)

    return Claim(id, claim, paper, f"The bar is {floor:.2%}. {_REACH}", TRANSFORMER, judge)


def _wide(evidence: Evidence) -> Finding:
    runs = evidence.counters(BASELINES, width=(256, 512, 768, 1024, 2048))
    verdict = rules.cannot(runs, lambda run: run.accuracy >= 0.058 + MARGIN, 2048)
    return Finding(verdict, wording.accuracies(runs), runs)


def _hierarchy(evidence: Evidence) -> Finding:
    kinds = [evidence.counters(kind) for kind in ("transformer", "lstm", "mamba", "mamba2")]
    if not all(kinds):
        return Finding(rules.NOT_RUN)
    best = [max(runs, key=lambda run: run.accuracy) for runs in kinds]
    scores, verdict = [run.accuracy for run in best], rules.INCONCLUSIVE
    if max(scores[1:]) >= 0.5:
        verdict = rules.NOT_REPRODUCED
    elif all(any(run.full for run in runs) for runs in kinds):
        verdict = rules.settled(scores[0] - 0.5 >= scores[1] > scores[2] > scores[3])
    return Finding(verdict, wording.accuracies(best), best)


def _curriculum(evidence: Evidence) -> Finding:
    runs = [run for run in evidence.counters(RNNS) if run["curriculum"]]
    verdict = rules.cannot(runs, lambda run: run.accuracy >= 0.06 + MARGIN, 2048)
    return Finding(verdict, wording.accuracies(runs), runs)


def _no_grokking(evidence: Evidence) -> Finding:
    runs = evidence.counters(BASELINES, numbers=2, curriculum=None)
    verdict = rules.cannot(runs, lambda run: run.learned, 2048)
    text = wording.each(runs, lambda seeds: ", ".join(run.dynamics for run in seeds))
    return Finding(verdict, text, runs)


def _long_carries(kind: str, shortest: int, ceiling: float, widest: int) -> Callable:
    def judge(evidence: Evidence) -> Finding:
        runs = evidence.counters(kind, endian=ANY, numbers=2, curriculum=None, weight_decay=0)
        verdict = rules.cannot(runs, lambda run: run.strata(shortest) >= ceiling + MARGIN, widest)
        text = wording.each(runs, lambda seeds: wording.spread([r.strata(shortest) for r in seeds]))
        return Finding(verdict, text, runs)

    return judge


def _succinctness(evidence: Evidence) -> Finding:
    runs = evidence.counters(("transformer", *RNNS), bits=ANY, numbers=2, curriculum=None)
    runs = [run for run in runs if run["weight_decay"] == 0 or run.full]
    if len({run["bits"] for run in runs}) < 2:
        return Finding(rules.NOT_RUN)
    lines = []
    for kind, bits in sorted({(run["kind"], run["bits"]) for run in runs}):
        tried = [run for run in runs if (run["kind"], run["bits"]) == (kind, bits)]
        widths = ", ".join(map(str, sorted({run["width"] for run in tried})))
        text = "none learned"
        if learned := [run for run in tried if run.learned]:
            best = min(learned, key=lambda r: (r["width"], r.summary["dynamics"]["learned_at"]))
            size, step = best.summary["parameters"], best.summary["dynamics"]["learned_at"]
            text = f"width {best['width']} ({size:,} parameters) learned at step {step:,}"
        lines.append(f"{wording.NAMES[kind]}, n = {bits}: {text}; widths tried: {widths}")
    large = [run for run in runs if run["kind"] in RNNS and run["bits"] >= 20]
    return Finding(rules.cannot(large, lambda run: run.learned, 2048), "\n".join(lines), runs)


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
        "100.0% (Section 4.1, Table 5)",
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
    _ceiling("lstm", "No LSTM passes 6%.", "5.8% at best (Table 6)", 0.058, 2048, "lstm"),
    _ceiling("gru", "No GRU passes 6%.", "4.2% at best (Table 6)", 0.042, 2048, "gru"),
    _ceiling("narrow-rnns", "RNNs of width 64 learn nothing.", "0.0% (Table 6)", 0, 64, RNNS),
    _ceiling("mamba", "Mamba fails.", "1.1% at best (Table 4)", 0.011, 768, "mamba", endian=ANY),
    _ceiling(
        "mamba2", "Mamba-2 fails.", "0.6% at best (Table 4)", 0.006, 768, "mamba2", endian=ANY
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
        "No RNN or SSM groks at any weight decay: only the transformer comes to generalise.",
        "none (Section 4.2)",
        "The paper calls a stratum grokked once it generalises (Table 2), so this is not "
        "reproduced if any baseline reaches 90% on held-out states, with or without a delay. "
        "Reproduced only if none does at the paper's width and budget.",
        BASELINE,
        _no_grokking,
    ),
    Claim(
        "lstm-long-carries",
        "An LSTM fails on carries of length 5 or more, in either bit order.",
        "under 10% (Figure 9, Tables 5 and 7)",
        "On the mean over those strata. Not reproduced at 20% or more in any run. Reproduced "
        "only if no run gets there, with the paper's width and budget among them.",
        BASELINE,
        _long_carries("lstm", 5, 0.1, 2048),
    ),
    Claim(
        "mamba-long-carries",
        "Mamba fails on carries of length 2 or more.",
        "under 1% (Table 5)",
        "On the mean over those strata. Not reproduced at 11% or more in any run. Reproduced "
        "only if no run gets there, with the paper's width and budget among them.",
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
        "succinctness-gap",
        "To learn the counter, an RNN needs a width that grows exponentially with n.",
        "width 2,048 fails at n = 20 (Section 4.1)",
        "Needs runs at two or more n. Not reproduced if an RNN reaches 90% on held-out states at "
        "n = 20 or more. Reproduced only if none does at the paper's width and budget.",
        BASELINE,
        _succinctness,
    ),
]
