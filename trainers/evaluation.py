"""One line of `metrics.jsonl`."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from circuits.models.small.forward import evaluate
from circuits.runs.folder import FORMAT
from circuits.tasks.rows import UNSCORED
from trainers.data import Data

NOTHING_HELD_OUT = "nothing held out"


def loss_of(
    logits: Float[Tensor, "row target output"], answers: Int[np.ndarray, "row target"]
) -> Float[Tensor, ""]:
    """Cross-entropy, averaged over the scored tokens."""
    targets = torch.as_tensor(answers, device=logits.device).flatten()
    return nn.functional.cross_entropy(logits.flatten(0, 1), targets, ignore_index=UNSCORED)


def measure(model: nn.Module, data: Data, step: int, plain: bool = False) -> dict[str, Any]:
    weights = [weight.detach().norm() for weight in model.parameters() if weight.requires_grad]
    found: dict[str, Any] = {
        part: _measure_part(model, data, part, plain) if part in data.sets else None
        for part in ("train", "held_out")
    }
    return {
        "format": FORMAT,
        "step": step,
        "loss": found["train"]["loss"],
        "weight_norm": float(torch.stack(weights).norm()),
        **found,
    }


def _measure_part(model: nn.Module, data: Data, part: str, plain: bool) -> dict[str, Any]:
    """`loss` and `accuracy` are on the first set, which is the stratified one if there are two."""
    found: dict[str, Any] = {}
    for name, rows in data.sets[part].items():
        logits = evaluate(model, rows, plain)
        right = (logits.argmax(-1).numpy() == rows.answers).all(1)
        if not found:
            by_stratum: dict[str, Any] = {}
            for stratum in data.strata:
                if (here := rows.strata == stratum).any():
                    by_stratum[str(stratum)] = float(right[here].mean())
                elif part == "held_out" and stratum in data.nothing_held_out:
                    by_stratum[str(stratum)] = NOTHING_HELD_OUT
            shares = [share for share in by_stratum.values() if share != NOTHING_HELD_OUT]
            found = {"loss": float(loss_of(logits, rows.answers)), "accuracy": float(right.mean())}
            found |= {"uniform": None, "stratified": float(np.mean(shares))}
        found[name] = float(right.mean())
    return found | {"by_stratum": by_stratum}
