"""Rotary position embeddings (RoPE): each plane of a query or key turns with its position."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from circuits.support.errors import Unavailable

Turns = Complex[Tensor, "pos plane"]


@dataclass(frozen=True)
class Rotary:
    """A turn is one complex product.

    The result has the two dimensions of each plane side by side, however they came. Reordering
    queries and keys in the same way changes no score.
    """

    turns: Callable[[int], Turns]
    """Gives a table for at least this many positions. Dimensions past its planes do not turn."""
    adjacent: bool = True
    """Whether a plane's dimensions come side by side, or one in each half of those that turn."""
    longest: int | None = None
    """In a longer prompt, the model turns even its first positions in another way."""

    @classmethod
    def tabled(cls, table: Callable[[int], Turns], adjacent: bool = True) -> "Rotary":
        """`table` is asked for lengths that double, and for each only once."""
        kept = cache(table)
        return cls(lambda end: kept(1 << end.bit_length()), adjacent)

    def __call__(
        self, values: Float[Tensor, "*rows head d_head"], positions: Int[Tensor, "..."], end: int
    ) -> Float[Tensor, "*rows head d_head"]:
        """`positions` broadcast to the rows, and are all below `end`."""
        if self.longest and end > self.longest:
            raise Unavailable(f"RoPE that changes beyond {self.longest:,} tokens")
        turns = self.turns(end)[positions][..., None, :]
        width = 2 * turns.shape[-1]
        whole = width == values.shape[-1]
        turning = values if whole else values[..., :width]
        if self.adjacent:
            planes = torch.view_as_complex(turning.contiguous().unflatten(-1, (-1, 2)))
        else:
            planes = torch.complex(*turning.chunk(2, -1))
        turned = torch.view_as_real(planes * turns).flatten(-2)
        return turned if whole else torch.cat([turned, values[..., width:]], -1)


def from_frequencies(
    frequencies: Float[Tensor, "plane"], adjacent: bool, magnitude: float = 1.0
) -> Rotary:
    """`frequencies` are in radians for each position. YaRN and LongRoPE also set a `magnitude`."""

    def table(length: int) -> Turns:
        positions = torch.arange(length, dtype=torch.float32, device=frequencies.device)
        angles = torch.outer(positions, frequencies.float())
        return torch.complex(magnitude * angles.cos(), magnitude * angles.sin())

    return Rotary.tabled(table, adjacent)
