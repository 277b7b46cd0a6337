"""How did a run learn? Classes its curves: grokking, plateau-then-jump, ordinary, lost or none."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

LEARNED = 0.9
KEPT = 3
"""What was learned must still show in one of this many last evaluations."""
BEHIND = 0.5
"""Grokking: how far from chance to perfect held-out accuracy may be while training is fitted."""
DELAY = 2.0
"""Grokking: how many times longer held-out accuracy takes than training accuracy."""
NEAR_CHANCE = 0.25
FLAT_LOSS = 0.8
PLATEAU = 0.5
"""Plateau-then-jump: the share of the time to learn that is spent near chance at a flat loss."""


def classify(
    metrics: Sequence[Mapping[str, Any]], chance: float, draw: str = "accuracy"
) -> dict[str, Any]:
    """`chance` is the accuracy of guessing, and `draw` the key of the accuracy to judge by."""
    if metrics[-1]["held_out"] is None:
        return {"class": "unknown", "fitted_at": None, "learned_at": None}
    steps, loss = (np.array([row[key] for row in metrics]) for key in ("step", "loss"))
    train, held_out = (
        np.array([row[part][draw] for row in metrics]) for part in ("train", "held_out")
    )
    progress = (held_out - chance) / (1 - chance)
    fits = (train >= LEARNED) & (steps > 0)
    knows = fits & (held_out >= LEARNED)
    fitted, learned = (int(steps[yes][0]) if yes.any() else None for yes in (fits, knows))

    def verdict() -> str:
        if learned is None:
            return "not learned"
        if not knows[-KEPT:].any():
            return "fell back"
        before = steps < learned
        memorised = before & (train >= LEARNED) & (progress <= BEHIND)
        if fitted is not None and memorised.sum() >= 2 and learned >= DELAY * fitted:
            return "grokking"
        # Whole-sequence accuracy sits at zero while tokens are being learned, so a plateau must
        # show in the loss too. Step 0 is left out: any model sheds its initial loss at once.
        flat = (progress <= NEAR_CHANCE) & (loss >= FLAT_LOSS * loss[min(1, len(loss) - 1)])
        plateau = steps[before & flat & (steps > 0)]
        if len(plateau) >= 3 and plateau[-1] >= PLATEAU * learned:
            return "plateau-then-jump"
        return "ordinary learning"

    return {"class": verdict(), "fitted_at": fitted, "learned_at": learned}
