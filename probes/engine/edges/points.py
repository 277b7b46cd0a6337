"""The points of an edge circuit at which a run can be read or edited."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from probes.engine.edges.baseline import Baseline

Kind = Literal["Q", "K", "pattern", "neurons", "output"]


class Point(NamedTuple):
    """One activation of a head or MLP at one place. Its last axis holds, for each kind:

    Q, K      d_model   what the circuit's edges add to that input of a head; with grouped
                        queries, a group's K goes by its first head
    pattern   key       a head's attention on each of the baseline's `key_positions`
    neurons   d_mlp     an MLP's activations
    output    d_model   what the head or MLP writes, less its replacement
    """

    kind: Kind
    sender: int
    place: int


Values = Float[Tensor, "row width feature"]
"""At the tokens of one place."""
Edits = Mapping[Point, Callable[[Values], Values]]


def edited(
    values: Float[Tensor, "sender row span feature"],
    kind: Kind,
    senders: Sequence[int],
    places: Sequence[int],
    baseline: Baseline,
    edits: Edits,
) -> Float[Tensor, "sender row span feature"]:
    """`values` has the tokens of these places, one place after another."""
    if not touches(edits, kind, senders):
        return values
    widths = [baseline.spots[place].width for place in places]

    def of(sender: int, own: Values) -> Values:
        points = (Point(kind, sender, place) for place in places)
        pieces = zip(points, own.split(widths, 1), strict=True)
        return torch.cat([edits[at](piece) if at in edits else piece for at, piece in pieces], 1)

    return torch.stack([*map(of, senders, values)])


def touches(edits: Edits, kind: Kind, senders: Sequence[int]) -> bool:
    return any(point.kind == kind and point.sender in senders for point in edits)
