"""From the examples that choose a circuit to that circuit, by any of the methods."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

from circuits.support.progress import Progress
from probes.engine.edges.scoring import EdgeScorer
from probes.graph.edge_graph import EdgeIds
from probes.results.circuit import Bar, FullPerformance
from probes.search.edges.attribution import IG_STEPS, integrated_gradients, mean_gradients
from probes.search.edges.costs import Costs
from probes.search.edges.learning import ROUNDS, LearnedMask
from probes.search.edges.mask import EdgeScores, Teachers
from probes.search.edges.ranking import Ranking
from probes.search.edges.sizing import cut, largest_size, pruned, smallest_prefix
from probes.search.options import Method
from probes.study.journal import Journal
from probes.study.judge import EdgeJudge
from probes.study.panel import Panel

Result = TypeVar("Result")

_WORTH_OF_ATTRIBUTION = 2
"""Under several ablations, the loss falls by this times the share of all attribution that the mask
keeps. Without it, a head that works against the answer is dropped together with some that work for
it, which gives the same output from a circuit that is not the model's."""
_RESIZING = 0.75, 1.33
"""The least and the most by which a size is multiplied from one round to the next."""
_COUNTING = "counting the edges needed"
_BROADEST = 1500
"""Without a size, no mask is trained for more edges. Its ranking can still be cut further down."""


@dataclass(frozen=True)
class Chosen:
    edges: EdgeIds
    """The best first."""
    ranking: Ranking
    scores: EdgeScores | None = None
    """For every edge of the graph."""
    for_larger: Ranking | None = None
    """Training for one size spoils a ranking for larger ones. This is it from before that."""


@dataclass(frozen=True)
class Search:
    choosers: Panel[EdgeJudge]
    """A mask is trained on all of their examples."""
    few: Panel[EdgeJudge]
    """Perhaps on fewer examples. These propose the edges and settle the size."""
    bar: Bar
    rng: Generator
    progress: Progress
    journal: Journal
    costs: Costs

    def run(self, method: Method, size: int | None) -> Chosen:
        """A circuit of at most `size` edges or, without one, the smallest found to meet the bar."""
        runner = self.few.lead.runner
        attribute = partial(self._attribute, method)
        scores = self._stage("attribution", "attribution", EdgeScores, attribute)
        ranking = Ranking.by_magnitude(scores)
        if size is not None and size >= len(runner.graph):  # there is nothing to choose
            return Chosen(runner.connected(ranking.edges), ranking, scores)
        if method != "learned":
            return Chosen(self._cut("cut", ranking, size), ranking, scores)
        teachers = self._teachers(scores)
        if size is None:
            edges, ranking, broad = self._learn_fewest(teachers, ranking)
        else:
            broad = self._broad(teachers, ranking, (size / 2, size * 4))
            mask = broad
            for number in range(len(ROUNDS)):
                mask = self._round(teachers, mask, size, number)
            ranking = mask.ranking
            edges = ranking.circuit(runner, size)
        ranking = ranking.led_by(edges)
        return Chosen(edges, ranking, 1 / (1 + np.argsort(ranking.edges)), broad.ranking)

    def _attribute(self, method: Method) -> EdgeScores:
        """Under several ablations each has the same say, and none can cancel another's."""
        found = [_gradients(judge, method, self.rng) for judge in self.few.judges.values()]
        if len(found) == 1:
            return found[0]
        sizes = np.abs(found) / np.abs(found).sum(1, keepdims=True).clip(np.finfo(float).tiny)
        return np.copysign(sizes.mean(0), np.sum(found, 0))

    def _learn_fewest(
        self, teachers: Teachers, proposed: Ranking
    ) -> tuple[EdgeIds, Ranking, LearnedMask]:
        """The circuit, the ranking that it was cut from, and the broad mask."""
        few, bar = self.few, self.bar

        def nearly(found: FullPerformance) -> bool:
            return found.kl_removed.mean >= bar.kl_removed

        measure = partial(smallest_prefix, few, proposed, nearly, precision=1)
        rough = self._stage("rough cut", _COUNTING, EdgeIds | None, measure)
        most = largest_size(few.lead.graph) if rough is None else len(rough)
        broad = self._broad(teachers, proposed, (min(most, _BROADEST) / 8, min(most, _BROADEST)))
        if not len(first := self._cut("first cut", broad.ranking, None)):
            return first, broad.ranking, broad
        ranking = self._closing_in(teachers, broad, min(len(first), _BROADEST))
        second = self._cut("second cut", ranking, None)

        def merit(option: tuple[EdgeIds, Ranking, FullPerformance]) -> tuple[bool, float]:
            edges, _, found = option
            return bar.is_met(found), -len(edges) if bar.is_met(found) else found.kl_removed.mean

        cuts, rankings = [second, first], [ranking, broad.ranking]
        edges, ranking, found = max(
            zip(cuts, rankings, few.performances(cuts), strict=True), key=merit
        )
        if bar.is_met(found):
            test = bar.is_surely_met if bar.is_surely_met(found) else bar.is_met
            label = "dropping the edges that are not missed"
            edges = self._stage("pruning", label, EdgeIds, partial(pruned, few, edges, test))
        return edges, ranking, broad

    def _broad(
        self, teachers: Teachers, proposed: Ranking, sizes: tuple[float, float]
    ) -> LearnedMask:
        train = partial(LearnedMask.broad, teachers, proposed, sizes, self.rng)
        return self._stage("broad mask", "training the mask", LearnedMask, train)

    def _closing_in(self, teachers: Teachers, mask: LearnedMask, most: int) -> Ranking:
        """A mask is good only near the size that it was trained for, so each round adjusts that.

        The KL that a circuit leaves is taken to be in inverse proportion to its size.
        """
        adjusts = self.bar.faithfulness is None  # which need not improve with size
        size = ceil(most * _RESIZING[0]) if adjusts else most
        for number in range(len(ROUNDS)):
            mask = self._round(teachers, mask, size, number)
            if adjusts and number < len(ROUNDS) - 1:
                (found,) = self.few.performances([mask.ranking.circuit(self.few.lead.runner, size)])
                excess = (1 - found.kl_removed.low) / (1 - self.bar.kl_removed)
                size = min(ceil(size * np.clip(excess, *_RESIZING)), most)
        return mask.ranking

    def _round(self, teachers: Teachers, mask: LearnedMask, size: int, number: int) -> LearnedMask:
        label = f"training it for {size} edges, round {number + 1}"
        train = partial(mask.focused, teachers, size, ROUNDS[number], self.rng)
        return self._stage(f"focused mask {number + 1}", label, LearnedMask, train)

    def _cut(self, name: str, ranking: Ranking, size: int | None) -> EdgeIds:
        measure = partial(cut, self.few, ranking, size, self.bar)
        return self._stage(name, _COUNTING, EdgeIds, measure)

    def _teachers(self, attribution: EdgeScores) -> Teachers:
        runners = [judge.runner for judge in self.choosers.judges.values()]
        empty_kls = [judge.empty.kl.mean for judge in self.few.judges.values()]
        worth = np.abs(attribution) * (_WORTH_OF_ATTRIBUTION if len(runners) > 1 else 0)
        return Teachers(runners, empty_kls, worth)

    def _stage(self, name: str, label: str, kind: Any, measure: Callable[[], Result]) -> Result:
        """`name` is for the journal and the costs, and `label` for the user."""
        self.progress.detail(label, self.costs.share_of_search(name))
        return self.journal.step(name, kind, measure, self.rng)


def _gradients(judge: EdgeJudge, method: Method, rng: Generator) -> EdgeScores:
    if method != "eap":
        return integrated_gradients(judge.runner, rng, IG_STEPS if method == "eap-ig" else 1)
    # The KL has no gradient at the intact model, so this differentiates the logit difference.
    own = judge.ablator
    scorer = EdgeScorer(own.engine, own.examples, own.replacement, layout=own.layout)
    intact = np.ones((1, len(scorer.owners)))
    return mean_gradients(scorer.runner, scorer.linearised_metric(), intact)
