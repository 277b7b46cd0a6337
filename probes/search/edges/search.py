"""From the examples that choose a circuit to that circuit, by any of the methods."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from circuits.progress import Progress
from probes.engine.edges.scoring import EdgeScorer
from probes.graph.edge_graph import EdgeIds
from probes.results.circuit import Bar, FullPerformance
from probes.search.edges.attribution import IG_STEPS, integrated_gradients, mean_gradients
from probes.search.edges.learning import ROUNDS, LearnedMask
from probes.search.edges.mask import EdgeScores
from probes.search.edges.ranking import Ranking
from probes.search.edges.sizing import largest_size, pruned, smallest_prefix
from probes.search.options import Method
from probes.study.journal import Journal
from probes.study.judge import EdgeJudge


@dataclass(frozen=True)
class Chosen:
    edges: EdgeIds | None
    """The best first. None if no size was given and no circuit suffices."""
    ranking: Ranking
    scores: EdgeScores | None = None
    """For every edge of the graph."""
    for_larger: Ranking | None = None
    """Training for one size spoils a ranking for larger ones. This is it from before that."""


def search(
    judge: EdgeJudge,
    method: Method,
    size: int | None,
    bar: Bar,
    rng: Generator,
    progress: Progress,
    journal: Journal,
) -> Chosen:
    """A circuit of at most `size` edges or, without a size, the smallest found to meet the bar."""
    runner, stage = judge.runner, partial(journal.step, rng=rng)
    progress.detail("attribution", 0.1 if method == "learned" else 1)
    scores = stage("attribution", EdgeScores, lambda: _attribute(judge, method, rng))
    ranking = Ranking.by_magnitude(scores)
    if size is not None and size >= len(runner.graph):  # there is nothing to choose
        return Chosen(runner.connected(ranking.edges), ranking, scores)
    if method == "learned":
        ranking, for_larger, edges = _learn(judge, ranking, size, bar, rng, progress, journal)
        scores = 1 / (1 + np.argsort(ranking.edges))
    else:
        for_larger, edges = (
            None,
            stage("cut", EdgeIds | None, lambda: cut(judge, ranking, size, bar)),
        )
    return Chosen(edges, ranking, scores, for_larger)


def cut(judge: EdgeJudge, ranking: Ranking, size: int | None, bar: Bar) -> EdgeIds | None:
    """The ranking's best edges: `size` of them at most, or else the fewest that meet the bar."""
    if size is None:
        return smallest_prefix(judge, ranking, bar.is_surely_met, bar.is_met)
    return ranking.circuit(judge.runner, size)


def _attribute(judge: EdgeJudge, method: Method, rng: Generator) -> EdgeScores:
    if method != "eap":
        return integrated_gradients(judge.runner, rng, IG_STEPS if method == "eap-ig" else 1)
    # The KL has no gradient at the intact model, so this differentiates the logit difference.
    scorer = EdgeScorer(judge.ablator.engine, judge.ablator.examples, judge.ablator.replacement)
    intact = np.ones((1, len(scorer.owners)))
    return mean_gradients(scorer.runner, scorer.linearised_metric(), intact)


def _learn(
    judge: EdgeJudge,
    proposed: Ranking,
    size: int | None,
    bar: Bar,
    rng: Generator,
    progress: Progress,
    journal: Journal,
) -> tuple[Ranking, Ranking, EdgeIds | None]:
    """The last ranking, the broad one, and the circuit."""
    runner, stage = judge.runner, partial(journal.step, rng=rng)

    def broad(sizes: tuple[float, float]) -> LearnedMask:
        return stage(
            "broad mask", LearnedMask, lambda: LearnedMask.broad(runner, proposed, sizes, rng)
        )

    def focused(mask: LearnedMask, size: int, share: float) -> Ranking:
        for number, how in enumerate(ROUNDS, 1):
            progress.detail(f"training it for {size} edges, round {number}", share / len(ROUNDS))
            mask = stage(
                f"focused mask {number}", LearnedMask, partial(mask.focused, runner, size, how, rng)
            )
        return mask.ranking

    if size is not None:
        progress.detail("training the mask", 0.34)
        mask = broad((size / 2, size * 4))
        ranking = focused(mask, size, 0.56)
        edges = ranking.circuit(runner, size)
        return ranking.led_by(edges), mask.ranking, edges

    def nearly(found: FullPerformance) -> bool:
        return found.kl_removed.mean >= bar.kl_removed

    rough = stage(
        "rough cut", EdgeIds | None, lambda: smallest_prefix(judge, proposed, nearly, precision=1)
    )
    most = largest_size(len(runner.graph)) if rough is None else len(rough)
    progress.detail("training the mask", 0.31)
    mask = broad((most / 8, most))
    if (
        first := stage("first cut", EdgeIds | None, lambda: cut(judge, mask.ranking, None, bar))
    ) is None:
        return mask.ranking, mask.ranking, None
    ranking = focused(mask, len(first), 0.44)
    second = stage("second cut", EdgeIds | None, lambda: cut(judge, ranking, None, bar))
    if second is None or len(second) > len(first):
        ranking, second = mask.ranking, first
    progress.detail("dropping the edges that are not missed", 0.15)
    sure = bar.is_surely_met(judge.performances([second])[0])
    edges = stage(
        "pruning",
        EdgeIds,
        partial(pruned, judge, second, bar.is_surely_met if sure else bar.is_met),
    )
    return ranking.led_by(edges), mask.ranking, edges
