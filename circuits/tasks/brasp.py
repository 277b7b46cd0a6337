"""The counter as a B-RASP program: Boolean vectors over positions, and hard attention.

This is Algorithm 1 of the counting paper with two corrections. Vectors are indexed by the *query*
(the token before the predicted one), so the source bit is n back, not n + 1. And in big-endian
order the carry depends on the bits after the source, as in the paper's Equation 1; its line 7
tests those before it, which is right only for little-endian order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool

ZERO, ONE, SEPARATOR = 0, 1, 2


@dataclass(frozen=True)
class ProgramVectors:
    """The program's vectors. They mean something wherever the next token is a successor's bit."""

    bit: Bool[np.ndarray, "pos"]
    carry: Bool[np.ndarray, "pos"]
    output: Bool[np.ndarray, "pos"]


def attend(
    side: Literal["leftmost", "rightmost"],
    select: Bool[np.ndarray, "query key"],
    value: Bool[np.ndarray, "key"],
    default: bool,
) -> Bool[np.ndarray, "query"]:
    """Unique hard attention: `value` at one end of the selected keys, up to the query itself."""
    select = np.tril(select)
    last = len(value) - 1
    chosen = select.argmax(1) if side == "leftmost" else last - select[:, ::-1].argmax(1)
    return np.where(select.any(1), value[chosen], default)


def run_counter(tokens: Sequence[int], bits: int, endian: str = "big") -> ProgramVectors:
    """Run the program on numbers of `bits` bits joined by separators."""
    is_one = np.asarray(tokens) == ONE
    is_separator = np.asarray(tokens) == SEPARATOR
    key = np.arange(len(tokens))
    source = key[:, None] - bits

    bit = attend("leftmost", key == source, is_one, default=False)
    # Walk from the source towards the least significant bit, and stop at whatever is not a one.
    # There is a carry if that is the edge of the number.
    if endian == "big":
        carry = attend("leftmost", (key > source) & ~is_one, is_separator, default=True)
    else:
        carry = attend("rightmost", (key < source) & ~is_one, is_separator, default=True)
    return ProgramVectors(bit, carry, output(bit, carry))


def output(bit: Any, carry: Any) -> Any:
    """The program's last line, on truth values or on vectors of them."""
    return bit ^ carry
