"""How often does each kind of 95% interval hold the truth? Run it with `make coverage`.

Every seed is a whole study of the shipped counter, with its own prompts and its own references for
ablation. The truth is the same measurement in one study that is far larger.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import tyro

from circuits.allocator import keep_freed_memory
from circuits.models.loading import load_subject
from probes.core import statistics
from probes.core.graph import Component
from probes.core.metrics import METRICS
from probes.core.samples import Sample
from probes.discovery.nodes.scoring import CircuitScorer
from probes.engine import Intervention, make_engine
from probes.measures import diagonal
from probes.measures.ablation import SOME_REPEATS
from probes.measures.ablator import Ablator
from probes.measures.conditions import Conditions
from probes.measures.study import Study

COMPONENTS = [Component.parse(name) for name in ("L1H1", "L1H3", "L1MLP")]
SINGLES = [Intervention((component,)) for component in COMPONENTS]
TRUTH_SEED = 2**32


@dataclass(frozen=True)
class Flags:
    """Measure the coverage of every kind of interval, and print it as a Markdown table."""

    seeds: int = 200
    sizes: tuple[int, ...] = (8, 32, 256)
    truth_examples: int = 8192


def intervals(study):
    """By kind, an estimate for each of the three components, or None where none is reported."""

    def each(sample, estimate=statistics.mean_estimate):
        return [estimate(sample[i]) for i in range(len(COMPONENTS))]

    engine, pairs = study.engine, study.first_family
    patched = pairs.noising.effects(SINGLES)
    alternating = Conditions(["a", "b"] * (study.count // 2))
    attention = diagonal.run(study).components
    found = {
        "Logit difference": [statistics.mean_estimate(study.units.sample(study.scores.metric))],
        "Pair gap": [statistics.mean_estimate(pairs.gap)],
        "Attention on the sources": [attention[name].mass for name in ("L0H0", "L1H1", "L1H3")],
        "Patching": each(patched),
        "Patching, as a share of the gap": each(
            patched, lambda effect: statistics.ratio_estimate(effect, pairs.gap)
        ),
        "Patching, difference between conditions": each(
            patched, lambda effect: alternating.compare(effect).differences["b"]
        ),
    }
    for metric in ("logprob", "prob-diff", "kl"):
        under = study.with_metric(METRICS[metric]).first_family
        found[f"Patching under `{metric}`"] = each(under.noising.effects(SINGLES))
    for method in ("zero", "resample", "mean"):
        ablator = Ablator.for_study(study, method, {c.site for c in engine.components})
        ablated = ablator.sweep(SINGLES)
        found[f"Ablation, {method}"] = each(ablator.intact.metric - ablated.metric)
    lost = ablator.intact.metric - ablator.sweep(SINGLES, False, SOME_REPEATS).metric
    scorer = CircuitScorer(ablator)
    gained = ablated.metric - scorer.floor
    return found | {
        "Ablation, mean, in a long sweep": each(lost),
        "Ablation, mean, if the shared mean were ignored": each(
            Sample(lost.by_example, lost.units)
        ),
        "Accuracy under mean ablation": each(ablated.right, statistics.proportion),
        "Faithfulness under mean ablation": each(
            gained, lambda top: statistics.ratio_estimate(top, scorer.cost_of_everything)
        ),
    }


def coverage(sizes, seeds, truth_examples):
    """By kind and size, each component's share of intervals that hold the truth."""
    subject = load_subject("counter", device="cpu")
    engine, task = make_engine(subject.model), subject.pose()
    truth = intervals(Study(engine, task, TRUTH_SEED, truth_examples))
    held = defaultdict(lambda: defaultdict(list))
    for size in sizes:
        for seed in range(seeds):
            for kind, estimates in intervals(Study(engine, task, seed, size)).items():
                held[kind][size].append(
                    [
                        np.nan if found is None else found.low <= true.mean <= found.high
                        for found, true in zip(estimates, truth[kind], strict=True)
                    ]
                )
    return {
        kind: {size: np.nanmean(np.array(rows, float), 0) for size, rows in by_size.items()}
        for kind, by_size in held.items()
    }


def main():
    flags = tyro.cli(Flags)
    keep_freed_memory()
    print("| Interval | " + " | ".join(f"n = {size}" for size in flags.sizes) + " |")
    print("| --- " * (1 + len(flags.sizes)) + "|")
    for kind, by_size in coverage(flags.sizes, flags.seeds, flags.truth_examples).items():
        cells = [
            f"{shares.mean():.0%}" + (f" ({shares.min():.0%})" if len(shares) > 1 else "")
            for shares in by_size.values()
        ]
        print(f"| {kind} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
