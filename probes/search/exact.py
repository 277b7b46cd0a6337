"""An exact circuit: alone it is right on every state that the model is, and no one edge can go.

The circuit is fitted to a few *hard* states and then verified on all of them. States that it gets
wrong join the hard ones, and the next round begins. No circuit is tried again once it has failed,
so the loop ends, at worst with every edge.
"""

import numpy as np
from numpy.random import Generator

from circuits.support.errors import Unavailable
from circuits.support.progress import Progress
from probes.graph.edge_graph import EdgeIds
from probes.results.circuit import Proof, RepairRound, Witness
from probes.search.edges.ranking import Ranking
from probes.search.edges.search import Chosen
from probes.verification.states import StateIds, States

_CHUNK = 4096
"""Consecutive states are verified together, since they share their first tokens."""
_FIRST_HARD = 64
"""The hard states begin as this many random ones."""
_FED_BACK = 32
"""At most this many of a round's wrong states become hard ones: the worst."""
_SUSPECTS = 2048
"""Each verification begins with this many of the states that came closest to being wrong."""
SHARE_OF_EXACT = 0.57
"""Of a search's time."""


def exact_circuit(
    states: States, proposed: Chosen, rng: Generator, progress: Progress
) -> tuple[Chosen, Proof]:
    """Starts from the proposed edges, and adds others in the order of the proposed ranking."""
    fitter, verifier = _Fitter(states, proposed.ranking), _Verifier(states, rng)
    edges = proposed.edges
    rounds: list[RepairRound] = []
    fitter.begin_with(rng.permutation(states.count)[:_FIRST_HARD])
    progress.step("making it exact", SHARE_OF_EXACT)
    while True:
        edges = fitter.pruned(fitter.repaired(edges))
        note = f"round {len(rounds) + 1} with {len(edges)} edges"
        wrong, checked = verifier.counterexamples(edges, progress, note)
        rounds.append(RepairRound(edges=len(edges), hard_states=len(fitter.hard), checked=checked))
        if not len(wrong):
            break
        fitter.learn(edges, wrong)
    if not len(edges):
        raise Unavailable("without any edge, it is right on every state that the model is")
    witnesses = {
        edge: Witness(state=state, prompt=states.text(state))
        for edge, state in zip(states.graph.edges(edges), fitter.witnesses(edges), strict=True)
    }
    right = verifier.margins[verifier.margins > 0]
    least = float(right.min())
    proof = Proof(
        states=states.count,
        wrong=states.count - len(right),
        least_margin=least,
        rounds=rounds,
        witnesses=witnesses,
    )
    return Chosen(edges, proposed.ranking.led_by(edges), proposed.scores), proof


class _Fitter:
    """Finds circuits that are right on the hard states, all of which the model gets right."""

    def __init__(self, states: States, ranking: Ranking) -> None:
        self._states, self._ranking = states, ranking.edges
        self.hard: StateIds = np.zeros(0, int)
        self._failed: dict[frozenset[int], int] = {}
        """For each circuit that is known to be wrong, a state on which it is."""
        self._telling: StateIds = np.zeros(0, int)
        """The hard states that have refuted a circuit before, and so are tried first."""

    def begin_with(self, drawn: StateIds) -> None:
        self.hard = np.sort(drawn[self._states.margins(self._states.graph.every_edge, drawn) > 0])

    def learn(self, edges: EdgeIds, wrong: StateIds) -> None:
        self._failed[frozenset(edges.tolist())] = int(wrong[0])
        self.hard = np.union1d(self.hard, wrong)

    def repaired(self, edges: EdgeIds) -> EdgeIds:
        """With enough of the best-ranked missing edges to be right. The best come first."""
        kept, count = np.isin(self._ranking, edges), 1
        while not kept.all() and self._least_margin(self._ranking[kept]) < 0:
            kept[np.flatnonzero(~kept)[:count]] = True
            count *= 2
        return self._ranking[kept]

    def pruned(self, edges: EdgeIds) -> EdgeIds:
        """Drop edges, the least missed first, until the rest are wrong without any one of them."""
        while True:
            left = np.array([self._least_margin(edges[edges != edge]) for edge in edges])
            if not (left > 0).any():
                return edges
            for edge in edges[np.argsort(-left, kind="stable")[: (left > 0).sum()]]:
                if self._least_margin(rest := edges[edges != edge]) > 0:
                    edges = rest

    def witnesses(self, edges: EdgeIds) -> list[int]:
        """For a circuit that has been pruned."""
        return [self._failed[frozenset(edges[edges != edge].tolist())] for edge in edges]

    def _least_margin(self, edges: EdgeIds) -> float:
        """Over the hard states. For a circuit that is wrong on any, it is minus infinity."""
        if (key := frozenset(edges.tolist())) in self._failed:
            return -np.inf
        least = np.inf
        for tried in filter(len, (self._telling, self.hard)):
            margins = self._states.margins(edges, tried)
            if (least := margins.min()) < 0:
                self._failed[key] = int(tried[margins.argmin()])
                self._telling = np.union1d(self._telling, [self._failed[key]])
                return -np.inf
        return least


class _Verifier:
    """Goes round the states in chunks, and takes up each circuit where the last one failed."""

    def __init__(self, states: States, rng: Generator) -> None:
        self._states = states
        self._starts = rng.permutation(np.arange(0, states.count, _CHUNK))
        self.margins = np.full(states.count, np.inf)
        """Of each state, under the last circuit that was run on it."""
        self._excused = np.zeros(states.count, bool)
        """The states that the model is known to get wrong."""

    def counterexamples(
        self, edges: EdgeIds, progress: Progress, note: str
    ) -> tuple[StateIds, int]:
        """Some states that only the model gets right, if there are any, and how many were run."""
        count, suspects = self._states.count, self._suspects()
        if len(suspects) and len(wrong := self._check(edges, suspects)):
            return wrong, len(suspects)
        checked = 0
        for turn, start in enumerate(self._starts):
            chunk = np.arange(start, min(start + _CHUNK, count))
            checked += len(chunk)
            if len(wrong := self._check(edges, chunk)):
                self._starts = np.roll(self._starts, -turn - 1)
                return wrong, len(suspects) + checked
            progress.update(checked / count, note)
        return wrong, checked

    def _suspects(self) -> StateIds:
        seen = np.flatnonzero(np.isfinite(self.margins) & ~self._excused)
        if len(self._starts) == 1:
            return seen[:0]
        return np.sort(seen[np.argsort(self.margins[seen], kind="stable")[:_SUSPECTS]])

    def _check(self, edges: EdgeIds, states: StateIds) -> StateIds:
        """The worst of these states that the model gets right and the circuit does not."""
        self.margins[states] = margins = self._states.margins(edges, states)
        wrong = states[np.argsort(margins, kind="stable")[: (margins < 0).sum()]]
        wrong, whole = wrong[~self._excused[wrong]], self._states.graph.every_edge
        if len(edges) == len(whole):  # this is the model, whatever another batch would round to
            self._excused[wrong] = True
        elif len(wrong):
            self._excused[wrong] = self._states.margins(whole, wrong) < 0
        return wrong[~self._excused[wrong]][:_FED_BACK]
