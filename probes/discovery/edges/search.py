"""From the examples that choose a circuit to that circuit, by any of the methods."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Float, Int
from numpy.random import Generator

from circuits.progress import Progress
from probes.core.edge_graph import EdgeIds
from probes.core.journal import Journal
from probes.discovery.edges.attribution import IG_STEPS, integrated_gradients, mean_gradients
from probes.discovery.edges.judging import Judge, Performance
from probes.discovery.edges.learning import ROUNDS, SHORTLIST, LearnedMask, relearned
from probes.discovery.edges.mask import Scores, Subsets
from probes.discovery.edges.ranking import Ranking
from probes.discovery.edges.sizing import Bar, largest_size, pruned, smallest_prefix
from probes.discovery.options import Method
from probes.engine.edges.scoring import EdgeScorer

RESAMPLES: dict[Method, int] = {"learned": 5, "eap-ig": 20, "eap": 20}
"""How many random halves of the examples choose again. For attribution alone, they cost nothing."""


@dataclass(frozen=True)
class Choice:
    edges: EdgeIds | None
    """The best first. None if no size was given and no circuit suffices."""
    ranking: Ranking
    scores: Float[np.ndarray, "graph_edge"] | None = None
    """For every edge of the graph."""
    resamples: int = 0
    chosen_again: Int[np.ndarray, "edge"] | None = None
    """For each of `edges`, in how many resamples' circuits of the same size it is."""
    for_larger: Ranking | None = None
    """Training for one size spoils a ranking for larger ones. This is it from before that."""


def search(
    judge: Judge,
    method: Method,
    size: int | None,
    bar: Bar,
    rng: Generator,
    progress: Progress,
    journal: Journal,
) -> Choice:
    """A circuit of at most `size` edges or, without a size, the smallest found to meet the bar."""
    runner, stage = judge.runner, partial(journal.step, rng=rng)
    halves = _random_halves(judge, RESAMPLES[method], rng)
    progress.detail("attribution", 0.08 if method == "learned" else 0.8)
    subsets = np.vstack([np.ones_like(halves[0]), halves])
    attributions = stage("attribution", lambda: _attribute(judge, method, subsets, rng))
    scores, ranking = attributions[0], Ranking.by_magnitude(attributions[0])
    if size is not None and size >= len(runner.graph):  # there is nothing to choose
        return Choice(runner.connected(ranking.edges), ranking, scores)
    if method == "learned":
        ranking, for_larger, edges = _learn(judge, ranking, size, bar, rng, progress, journal)
        scores = 1 / (1 + np.argsort(ranking.edges))
    else:
        for_larger, edges = None, stage("cut", lambda: cut(judge, ranking, size, bar))
    if edges is None or not len(edges):
        return Choice(edges, ranking, scores)

    progress.detail("choosing again on resampled examples", 0.2)
    if method == "learned":
        shortlist = ranking.edges[: SHORTLIST * len(edges)]
        rows = halves[:, judge.scorer.owners]
        relearn = partial(relearned, runner, shortlist, attributions[1:], rows, len(edges), rng)
        again = stage("resampled masks", relearn)
    else:
        again = [Ranking.by_magnitude(each) for each in attributions[1:]]
    counts = np.sum([np.isin(edges, each.circuit(runner, len(edges))) for each in again], 0)
    return Choice(edges, ranking, scores, len(halves), counts, for_larger)


def cut(judge: Judge, ranking: Ranking, size: int | None, bar: Bar) -> EdgeIds | None:
    """The ranking's best edges: `size` of them at most, or else the fewest that meet the bar."""
    if size is None:
        return smallest_prefix(judge, ranking, bar.is_surely_met, bar.is_met)
    return ranking.circuit(judge.runner, size)


def _attribute(judge: Judge, method: Method, subsets: Subsets, rng: Generator) -> Scores:
    if method != "eap":
        steps = IG_STEPS if method == "eap-ig" else 1
        return integrated_gradients(judge.runner, rng, steps, subsets[:, judge.scorer.owners])
    # The KL has no gradient at the intact model, so this differentiates the logit difference.
    scorer = EdgeScorer(judge.ablator.engine, judge.ablator.examples, judge.ablator.replacement)
    intact, rows = np.ones((1, len(scorer.owners))), subsets[:, scorer.owners]
    return mean_gradients(scorer.runner, scorer.linearised_metric(), intact, rows)


def _learn(
    judge: Judge,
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
        return stage("broad mask", lambda: LearnedMask.broad(runner, proposed, sizes, rng))

    def focused(mask: LearnedMask, size: int, share: float) -> Ranking:
        for number, how in enumerate(ROUNDS, 1):
            progress.detail(f"training it for {size} edges, round {number}", share / len(ROUNDS))
            mask = stage(f"focused mask {number}", partial(mask.focused, runner, size, how, rng))
        return mask.ranking

    if size is not None:
        progress.detail("training the mask", 0.27)
        mask = broad((size / 2, size * 4))
        ranking = focused(mask, size, 0.45)
        edges = ranking.circuit(runner, size)
        return ranking.led_by(edges), mask.ranking, edges

    def nearly(found: Performance) -> bool:
        return found.kl_removed.mean >= bar.kl_removed

    rough = stage("rough cut", lambda: smallest_prefix(judge, proposed, nearly, precision=1))
    most = largest_size(len(runner.graph)) if rough is None else len(rough)
    progress.detail("training the mask", 0.25)
    mask = broad((most / 8, most))
    if (first := stage("first cut", lambda: cut(judge, mask.ranking, None, bar))) is None:
        return mask.ranking, mask.ranking, None
    ranking = focused(mask, len(first), 0.35)
    second = stage("second cut", lambda: cut(judge, ranking, None, bar))
    if second is None or len(second) > len(first):
        ranking, second = mask.ranking, first
    progress.detail("dropping the edges that are not missed", 0.12)
    sure = bar.is_surely_met(judge.performances([second])[0])
    edges = stage(
        "pruning", partial(pruned, judge, second, bar.is_surely_met if sure else bar.is_met)
    )
    return ranking.led_by(edges), mask.ranking, edges


def _random_halves(judge: Judge, count: int, rng: Generator) -> Subsets:
    """Examples that count as one observation stay together."""
    units = judge.ablator.units
    places = np.stack([rng.permutation(len(units)) for _ in range(count)])
    return (places < len(units) / 2)[:, units.labels]
