"""A small model's logits at the scored positions only, for training and verification."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from circuits.models.layers.fused import fused_logits
from circuits.models.lens.adapter import Adapter, is_transformer
from circuits.models.lens.agreement import NotFinite
from circuits.models.small.ablated import Ablated
from circuits.support.errors import Unavailable
from circuits.tasks.rows import Rows

Logits = Float[Tensor, "row target output"]
ScoredPass = Callable[[Int[Tensor, "row pos"], Int[Tensor, "row target"]], Logits]
Predictor = Callable[[Rows], Int[np.ndarray, "row target"]]
"""`predictions` for some model."""

_TOKENS_AT_ONCE = {"cpu": 2560, "cuda": 262_144, "mps": 65_536}
"""On a CPU, about as many as keep a layer's activations in the cache."""
_SCALE = 3


class WithOwnPass(nn.Module, ABC):
    """A model that brings a fast pass of its own. Its `forward` is the plain twin of that."""

    group_scale = 1
    """How many times as many rows as usual that pass should get at once."""

    @abstractmethod
    def fast_pass(self) -> ScoredPass | None:
        """Several threads may call it at once. None if it does not cover the model."""


class _Group(NamedTuple):
    rows: Int[np.ndarray, "row"]
    distinct: Int[np.ndarray, "distinct"]
    copies: Int[np.ndarray, "row"]
    """Which of the distinct rows each row equals."""


def _groups(model: nn.Module, rows: Rows, plain: bool, scale: int = 1) -> Iterator[_Group]:
    """Equal rows run once, and rows of like length or with a common prefix run together."""
    size, ends = scale * _TOKENS_AT_ONCE[_device(model).type], rows.queries.max(1) + 1
    order = np.lexsort((*rows.tokens.T[::-1], ends))
    keys = np.concatenate([rows.tokens, rows.queries], 1)[order]
    fresh = np.concatenate([[True], (keys[1:] != keys[:-1]).any(1) | plain])
    group = (np.cumsum(ends[order] * fresh) - 1) // size
    for members in np.split(np.arange(len(order)), np.flatnonzero(np.diff(group)) + 1):
        yield _Group(order[members], order[members[fresh[members]]], np.cumsum(fresh[members]) - 1)


def fused_pass(model: nn.Module) -> ScoredPass | None:
    """The fused pass on the present weights, or None if the layer functions do not cover the model.

    Each backward pass needs a new one.
    """
    if isinstance(model, WithOwnPass):
        return model.fast_pass()
    edit, inner = (model.edit, model.model) if isinstance(model, Ablated) else (None, model)
    if not is_transformer(inner):
        return None
    try:
        return partial(fused_logits, Adapter(inner).transformer(with_extras=True), edit=edit)
    except Unavailable:
        return None


def _own_logits(
    model: nn.Module, tokens: Int[Tensor, "row pos"], queries: Int[Tensor, "row target"]
) -> Logits:
    return model(tokens).take_along_dim(queries[..., None], 1)


def _logits(run: ScoredPass, device: torch.device, rows: Rows, group: _Group) -> Logits:
    asked = rows.queries[group.distinct]
    arrays = rows.tokens[group.distinct, : asked.max() + 1], asked, group.copies
    tokens, queries, copies = (torch.as_tensor(x, device=device) for x in arrays)
    return run(tokens, queries).index_select(0, copies)


def _device(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def logit_groups(
    model: nn.Module, rows: Rows, plain: bool = False
) -> Iterator[tuple[Int[np.ndarray, "row"], Logits]]:
    """Yields the indices of some rows, with their logits. `plain` runs the model's own forward."""
    for group in _groups(model, rows, plain):
        run = (None if plain else fused_pass(model)) or partial(_own_logits, model)
        yield group.rows, _logits(run, _device(model), rows, group)


def evaluate(model: nn.Module, rows: Rows, plain: bool = False) -> Logits:
    """Without gradients, which leaves room for larger groups. The result is on the CPU."""
    scale = _SCALE * (model.group_scale if isinstance(model, WithOwnPass) else 1)
    groups, threads = list(_groups(model, rows, plain, scale)), torch.get_num_threads()
    with torch.no_grad():
        fused = None if plain else fused_pass(model)
    run = fused or partial(_own_logits, model)
    work = torch.no_grad()(partial(_logits, run, _device(model), rows))
    # A transformer's own pass adds hooks and grows its tables, so two calls must not overlap.
    one_at_a_time = plain or (not fused and any(map(is_transformer, (model, *model.children()))))
    if one_at_a_time or _device(model).type != "cpu" or not 1 < threads <= len(groups):
        parts = list(map(work, groups))
    else:
        # The operations are too small to share out, so each thread takes whole groups.
        pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
        try:
            parts = list(pool.map(work, groups))
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
    return torch.cat(parts).cpu()[np.argsort(np.concatenate([group.rows for group in groups]))]


def predictions(model: nn.Module, rows: Rows, plain: bool = False) -> Int[np.ndarray, "row target"]:
    logits = evaluate(model, rows, plain)
    if not logits.isfinite().all():
        raise NotFinite("the model gives non-finite logits (NaN or infinity)")
    return logits.argmax(-1).numpy()
