"""The test of all claims at once: no part may know more than it claims, at any depth.

Each prompt gets a second one at random, and there is a mixed prompt for each set of variables that
keeps just those from the first. Where the set A is kept, a part that claims C takes its output from
the prompt that keeps only what A and C have in common. This is causal scrubbing (Chan et al.,
2022), with one run for each set in place of its tree.
"""

from collections.abc import Mapping, Sequence

from numpy.random import Generator

from probes.engine.edges.points import Point
from probes.explain.bench import Losses, Part, Side
from probes.explain.stage import Change, Recording, overwritten
from probes.explain.variables import Known

Claims = Mapping[Part, Known]
_SHUFFLES_TRIED = 20


def divergences(side: Side, dealings: Sequence[Claims]) -> list[Losses]:
    """For each way to deal claims to the parts, the limited circuit's KL from the model."""
    needed = [_intersections(set(claims.values())) for claims in dealings]
    outputs: list[dict[Known, dict[Point, Recording]]] = [{} for _ in dealings]
    for known in sorted(set().union(*needed), key=lambda known: (len(known), sorted(known))):
        stage = side.knowing(known)
        for claims, sets, lent in zip(dealings, needed, outputs, strict=True):
            if known in sets:
                lending = [part.point("output") for part in claims if claims[part] >= known]
                limits = {
                    part: claims[part] & known for part in claims if not claims[part] >= known
                }
                lent[known] = stage.record(lending, _limited(limits, lent))
    return [side.stage.from_model(_limited(*each)) for each in zip(dealings, outputs, strict=True)]


def misdealt(claims: Claims, rng: Generator) -> Claims:
    """The same claims, in an order that leaves few parts their own."""
    own = list(claims.values())
    orders = ([own[i] for i in rng.permutation(len(own))] for _ in range(_SHUFFLES_TRIED))
    wrong = min(orders, key=lambda order: sum(map(Known.__eq__, order, own)))
    return dict(zip(claims, wrong, strict=True))


def _limited(claims: Claims, lent: Mapping[Known, Mapping[Point, Recording]]) -> Change:
    changes = (overwritten(lent[known], [part.point("output")]) for part, known in claims.items())
    return {point: edit for change in changes for point, edit in change.items()}


def _intersections(claims: set[Known]) -> set[Known]:
    found: set[Known] = set()
    for claim in claims:
        found |= {claim, *(claim & other for other in found)}
    return found
