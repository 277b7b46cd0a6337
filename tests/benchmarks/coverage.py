"""How often does each kind of 95% interval hold the truth? Run it with `make coverage`.

An example's measurements do not depend on which others are in its study. So one large study serves
as the population, and small ones are drawn from it. Mean ablation is the exception: for it, every
seed is a whole study with its own references, and the truth is that of a far larger one.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import tyro

from circuits.models.loading.by_name import load_subject
from circuits.support.allocator import tune_memory
from probes.engine import Intervention, make_engine
from probes.engine.metrics import METRICS
from probes.graph.sites import Component
from probes.measures import diagonal
from probes.measures.ablation import SOME_REPEATS
from probes.stats.samples import Sample, Units
from probes.stats.statistics import mean_estimate, proportion, ratio_estimate
from probes.study.conditions import Conditions
from probes.study.scored_pairs import with_unseen
from probes.study.study import Study

COMPONENTS = {
    "counter": ("L1H1", "L1H3", "L1MLP"),
    "dyck": ("L0H0", "L0H1", "L0MLP", "L1H0", "L1H1", "L1MLP"),
}
TRUTH_SEED = 2**32


@dataclass(frozen=True)
class Flags:
    """Measure the coverage of every kind of interval, and print it as a Markdown table."""

    sizes: tuple[int, ...] = (8, 32, 256)
    population: int = 4096
    draws: int = 400
    """How many studies of each size are drawn from the population."""
    seeds: int = 100
    """How many whole studies of each size are run for mean ablation."""


def large_study(model, count):
    subject = load_subject(model, device="cpu")
    return Study.posed(make_engine(subject.model), subject.pose(), TRUTH_SEED, count)


def singles(model):
    return [Intervention((Component.parse(name),)) for name in COMPONENTS[model]]


def each(sample, estimate=mean_estimate):
    return [estimate(sample[i]) for i in range(len(sample.by_example))]


def drawn(sample, rows, unseen=0):
    """These examples of the population, of which some may be drawn twice."""
    return Sample(
        sample.by_example[..., rows], Units.of_draws(sample.units.labels[rows]), None, unseen
    )


def under_metric(study, interventions):
    """A function from the rows of a small study to its intervals, by kind."""
    pairs = study.first_family
    patched = pairs.noising.effects(interventions)
    ablator = study.ablator("resample", {c.tap for c in study.engine.components})
    lost = ablator.intact.metric - ablator.sweep(interventions, False).metric
    whole_gap, name = pairs.gap, f"`{study.metric.name}`"

    def intervals(rows):
        gap = with_unseen(drawn(whole_gap, rows), study.metric)
        effects = drawn(patched, rows, gap.unseen)
        return {
            f"Patching, {name}": each(effects),
            f"Patching as a share of the gap, {name}": each(
                effects, lambda effect: ratio_estimate(effect, gap)
            ),
            f"Resample ablation, {name}": each(drawn(lost, rows, gap.unseen)),
        }

    return intervals


def other_kinds(study, interventions):
    pairs, attention = study.first_family, diagonal.run(study).components
    masses = study.units.sample([attention[name].per_example for name in ("L0H0", "L1H1", "L1H3")])
    patched = pairs.noising.effects(interventions)
    ablator = study.ablator("zero", ())
    lost = ablator.intact.metric - ablator.sweep(interventions, False).metric

    def intervals(rows):
        alternating = Conditions(["a", "b"] * (len(rows) // 2))
        return {
            "Logit difference": [mean_estimate(drawn(ablator.intact.metric, rows))],
            "Pair gap": [mean_estimate(drawn(pairs.gap, rows))],
            "Attention on the sources": each(
                drawn(masses, rows), partial(mean_estimate, unit=True)
            ),
            "Patching, one difference between conditions": each(
                drawn(patched, rows), lambda x: alternating.compare(x).differences["b"]
            ),
            "Zero ablation": each(drawn(lost, rows)),
        }

    return intervals


def under_means(study, interventions):
    ablator = study.ablator("mean", {c.tap for c in study.engine.components})
    everything = Intervention(tuple(study.engine.components))
    scores = ablator.sweep([*interventions, everything], repeats=SOME_REPEATS)
    intact, ablated, floor = ablator.intact.metric, scores.metric[:-1], scores.metric[-1]
    lost = intact - ablated
    return {
        "Mean ablation": each(lost),
        "Accuracy under mean ablation": each(scores.right[:-1], proportion),
        "Faithfulness under mean ablation": each(
            ablated - floor, lambda top: ratio_estimate(top, intact - floor)
        ),
    }


def print_rows(model, truth, by_size):
    """`by_size` has the intervals of many studies for each size. One that is left out is None."""
    for kind, true in truth.items():
        cells = []
        for studies in by_size:
            held = [
                [
                    x.low <= t.mean <= x.high if x else np.nan
                    for x, t in zip(found[kind], true, strict=True)
                ]
                for found in studies
            ]
            shares = np.nanmean(np.array(held, float), 0)
            cells.append(f"{shares.mean():.0%}" + f" ({shares.min():.0%})" * (len(shares) > 1))
        print(f"| `{model}` | {kind} | " + " | ".join(cells) + " |", flush=True)


def main():
    flags, rng = tyro.cli(Flags), np.random.default_rng(0)
    tune_memory()
    print("| Model | Interval | " + " | ".join(f"n = {size}" for size in flags.sizes) + " |")
    print("| --- " * (2 + len(flags.sizes)) + "|")

    def by_drawing(model, intervals):
        draws = (rng.integers(flags.population, size=(flags.draws, size)) for size in flags.sizes)
        by_size = [list(map(intervals, rows)) for rows in draws]
        print_rows(model, intervals(np.arange(flags.population)), by_size)

    for model in ("dyck", "counter"):
        study, interventions = large_study(model, flags.population), singles(model)
        for metric in METRICS.values():
            by_drawing(model, under_metric(study.with_metric(metric), interventions))
    by_drawing(model, other_kinds(study, interventions))
    seeded = partial(Study, study.engine, study.task)
    by_size = [
        [under_means(seeded(seed, size), interventions) for seed in range(flags.seeds)]
        for size in flags.sizes
    ]
    print_rows(model, under_means(study, interventions), by_size)


if __name__ == "__main__":
    main()
