"""On which variables does an activation depend, as far as the rest of the circuit can tell?

It is taken from another prompt, which shares only some variables with the true one. If the
circuit's output stays as it was, those variables are enough.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from probes.engine.edges.points import Point
from probes.explain.bench import Losses, Side
from probes.explain.stage import overwritten
from probes.explain.variables import Known, Variables
from probes.results.account import ENOUGH, SLIGHT, Dependence, restored

Signal = tuple[Point, ...]
"""Points that are taken together: a part's output, a head's queries there, or all of its keys."""
NOTHING_KNOWN = Known()

NEGLIGIBLE = 0.0003
"""A smaller loss needs no account."""
_PRICE, _PRICE_AS_SHARE = 0.002, 0.1
"""A further variable must save this much, and this share of what is lost with none."""
_MOST_VARIABLES = 4
_WORTH_EVERY_PAIR = 0.02


class Swaps:
    """The losses of one side's prompts, with one signal at a time taken from others."""

    def __init__(self, side: Side) -> None:
        self.side, self._losses = side, dict[Signal, dict[Known, Losses]]()

    def measure(self, wanted: Mapping[Signal, Iterable[Known]]) -> None:
        """The prompts that lend are dear, so ask for many signals at a time."""
        signals: dict[Known, list[Signal]] = defaultdict(list)
        for signal, each in wanted.items():
            done = self._losses.setdefault(signal, {})
            for known in dict.fromkeys(known for known in each if known not in done):
                signals[known].append(signal)
        for known, own in signals.items():
            lent = self.side.knowing(known).record(point for signal in own for point in signal)
            losses = self.side.losses([overwritten(lent, signal) for signal in own])
            for signal, loss in zip(own, losses, strict=True):
                self._losses[signal][known] = loss

    def means(self, signal: Signal) -> dict[Known, float]:
        return {known: float(loss.mean()) for known, loss in self._losses[signal].items()}

    def tested(self, claims: Mapping[Signal, Known]) -> dict[Signal, Dependence]:
        self.measure({signal: [NOTHING_KNOWN, known] for signal, known in claims.items()})
        found = {}
        for signal, known in claims.items():
            losses = (self._losses[signal][each] for each in (NOTHING_KNOWN, known))
            at_stake, lost = (self.side.estimate(each, at_least=0) for each in losses)
            found[signal] = Dependence(
                variables=self.side.bench.variables.fewest(known),
                at_stake=at_stake,
                lost=lost,
                holds=lost.mean <= SLIGHT or restored(at_stake.mean, lost.mean) >= ENOUGH,
            )
        return found


def fewest_variables(
    swaps: Swaps, candidates: Mapping[Signal, Sequence[str]], strictness: float = 1
) -> dict[Signal, Known]:
    """Among its candidates, for each signal. They are added one at a time, since prompts that
    share a few variables are easier to find than those that share all but a few."""
    variables = swaps.side.bench.variables
    swaps.measure(dict.fromkeys(candidates, (NOTHING_KNOWN,)))
    at_stake = {signal: swaps.means(signal)[NOTHING_KNOWN] for signal in candidates}
    price = {k: max(_PRICE, _PRICE_AS_SHARE * min(x, 1)) / strictness for k, x in at_stake.items()}
    growing = {signal: NOTHING_KNOWN for signal in candidates if at_stake[signal] > NEGLIGIBLE}
    for size in range(1, _MOST_VARIABLES + 1):
        wider = {}
        for signal, known in growing.items():
            names = candidates[signal]
            wider[signal] = [variables.known([*known, x]) for x in names if x not in known]
            # Neither input of an XOR helps alone, so the first choice may have been chance.
            stuck = swaps.means(signal)[known] > max(ENOUGH * at_stake[signal], _WORTH_EVERY_PAIR)
            if size == 2 and stuck:
                wider[signal] += map(variables.known, combinations(names, 2))
        swaps.measure(wider)
        before, growing = growing, {}
        for signal in (signal for signal in before if wider[signal]):
            losses = swaps.means(signal)
            best = min(wider[signal], key=losses.__getitem__)
            gains = losses[best] < losses[before[signal]] - price[signal] / 2
            if losses[best] > price[signal] and (gains or size == 1):
                growing[signal] = best
    # To claim every variable says little of this part, but lets the others' claims be tested.
    resisting = (x for x in candidates if min(swaps.means(x).values()) > price[x])
    swaps.measure({signal: [variables.known(candidates[signal])] for signal in resisting})
    return {x: _simplest(variables, swaps.means(x), price[x]) for x in candidates}


def main_variables(swaps: Swaps, claims: Mapping[Signal, Known]) -> dict[Signal, Known]:
    """The fewest of a signal's claimed variables that do most of its work, where not all are
    needed for that. It chooses among the sets that `fewest_variables` has measured."""
    variables, found = swaps.side.bench.variables, {}
    for signal, claim in claims.items():
        losses = swaps.means(signal)
        shares = {k: restored(losses[NOTHING_KNOWN], x) for k, x in losses.items() if k < claim}
        if enough := [known for known, share in shares.items() if known and share >= ENOUGH]:
            found[signal] = min(enough, key=lambda k: (len(variables.fewest(k)), -shares[k]))
    return found


def _simplest(variables: Variables, losses: Mapping[Known, float], price: float) -> Known:
    """The best, once its variables are paid for, or else coarser ones that are nearly as good.

    Many parts that each matter little may carry one thing together. So the first variable is
    bought whenever it halves the loss.
    """
    sizes = {known: len(variables.fewest(known)) for known in losses}
    first = min(price, losses[NOTHING_KNOWN] / 2)
    costs = {
        k: losses[k] + (first + price * (size - 1) if size else 0) for k, size in sizes.items()
    }
    best = min(costs, key=costs.__getitem__)
    alike = (k for k in losses if sizes[k] == sizes[best] and costs[k] <= costs[best] + first / 2)
    return min(
        alike, key=lambda k: (sum(map(variables.value_count, variables.fewest(k))), costs[k])
    )
