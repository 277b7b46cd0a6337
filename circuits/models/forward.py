"""A small model's logits at the scored positions only, for training and verification."""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from circuits.errors import InputError
from circuits.models.ablated import Ablated
from circuits.models.fused import fused_logits
from circuits.models.lens import HookedTransformer
from circuits.tasks.rows import Rows

Logits = Float[Tensor, "row target output"]

_TOKENS_AT_ONCE = {"cpu": 2560, "cuda": 262_144}
"""On a CPU, about as many as keep a layer's activations in the cache."""


def logit_groups(
    model: nn.Module, rows: Rows, plain: bool = False, scale: int = 1
) -> Iterator[tuple[Int[np.ndarray, "row"], Logits]]:
    """Yields the indices of some rows, with their logits. `scale` multiplies a group's size.

    Equal rows run once, and rows of like length or with a common prefix run together. `plain` uses
    the model's own forward pass on every row instead.
    """
    device, ends = next(model.parameters()).device, rows.queries.max(1) + 1
    order = np.lexsort((*rows.tokens.T[::-1], ends))
    keys = np.concatenate([rows.tokens, rows.queries], 1)[order]
    fresh = np.concatenate([[True], (keys[1:] != keys[:-1]).any(1) | plain])
    group = (np.cumsum(ends[order] * fresh) - 1) // (scale * _TOKENS_AT_ONCE[device.type])
    for members in np.split(np.arange(len(order)), np.flatnonzero(np.diff(group)) + 1):
        distinct = order[members[fresh[members]]]
        tokens = torch.as_tensor(rows.tokens[distinct, : ends[distinct].max()], device=device)
        queries = torch.as_tensor(rows.queries[distinct], device=device)
        if isinstance(model, HookedTransformer | Ablated) and not plain:
            logits = fused_logits(model, tokens, queries)
        else:
            logits = model(tokens).take_along_dim(queries[..., None], 1)
        copies = torch.as_tensor(np.cumsum(fresh[members]) - 1, device=device)
        yield order[members], logits.index_select(0, copies)


def scored_logits(model: nn.Module, rows: Rows, plain: bool = False, scale: int = 1) -> Logits:
    indices, parts = zip(*logit_groups(model, rows, plain, scale), strict=True)
    return torch.cat(parts)[np.argsort(np.concatenate(indices))]


@torch.no_grad()
def evaluate(model: nn.Module, rows: Rows, plain: bool = False) -> Logits:
    """Without gradients, which leaves room for larger groups, and on the CPU."""
    return scored_logits(model, rows, plain, scale=3).cpu()


def predictions(model: nn.Module, rows: Rows, plain: bool = False) -> Int[np.ndarray, "row target"]:
    logits = evaluate(model, rows, plain)
    if not logits.isfinite().all():
        raise InputError("the model gives non-finite logits (NaN or infinity)")
    return logits.argmax(-1).numpy()
