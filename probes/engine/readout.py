"""From the last layer's residual stream to logit differences and top-1 tokens."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.errors import InputError
from circuits.models.matmul import affine
from probes.engine.batches import Batch

Final = Float[Tensor, "batch variant target d_model"]
"""The last layer's residual stream at each query."""
Normed = Float[Tensor, "variant batch target d_model"]

_UNEMBED_FLOATS = 16_000_000


def require_finite(values: Tensor, where: str) -> None:
    if not values.isfinite().all():
        raise InputError(f"the model gives non-finite activations (NaN or infinity) in {where}")


class Readout:
    """Reads any number of variants of one batch."""

    def __init__(self, model: Any, batch: Batch) -> None:
        self._weight, self._bias, self._batch = model.W_U, model.b_U, batch
        self._cap = getattr(model.cfg, "output_logits_soft_cap", None) or 0
        self._favourites: Int[Tensor, "batch target 1"] | None = None

    def logit_difference(self, normed: Normed) -> Float[Tensor, "variant batch target"]:
        """Between the log-sum-exp of the answers' logits and that of the rivals'."""
        answers, rivals = self._batch.answers, self._batch.rivals
        right, wrong = (self._logits(normed, tokens).logsumexp(-1) for tokens in (answers, rivals))
        if (against_all := rivals[..., 0] < 0).any():
            wrong[:, against_all] = self._reduce(normed[:, against_all], torch.logsumexp)
        return right - wrong

    def top1(self, normed: Normed) -> Int[Tensor, "variant batch target"]:
        return self._reduce(normed, torch.argmax)

    def hit(self, normed: Normed) -> Bool[Tensor, "variant batch target"]:
        """Whether an answer is the top-1 token.

        One token that beats the answers settles it, and the first variant's favourite usually
        does, so the whole vocabulary is unembedded only for the rest.
        """
        answers = self._batch.answers
        if self._favourites is None:
            self._favourites = self.top1(normed[:1])[0, ..., None]
        logits = self._logits(normed, torch.cat([answers, self._favourites], -1))
        possible = logits[..., :-1].amax(-1) >= logits[..., -1]
        top = torch.zeros_like(possible, dtype=torch.long)
        if possible.any():
            top[possible] = self.top1(normed[possible])
        return possible & (top[..., None] == answers).any(-1)

    def _logits(
        self, normed: Normed, tokens: Int[Tensor, "batch target token"]
    ) -> Float[Tensor, "variant batch target token"]:
        """A negative token is padding, and gets minus infinity."""
        logits = torch.einsum("vbtd,dbtk->vbtk", normed, self._weight[:, tokens])
        return self._capped(logits + self._bias[tokens]).masked_fill(tokens < 0, -torch.inf)

    def _reduce(self, normed: Float[Tensor, "*rows d_model"], over: Callable) -> Tensor:
        """`over(logits, -1)` on the whole vocabulary, a few rows at a time."""
        size = max(1, _UNEMBED_FLOATS // len(self._bias))
        parts = normed.reshape(-1, len(self._weight)).split(size)
        reduced = [over(self._capped(affine(part, self._weight, self._bias)), -1) for part in parts]
        return torch.cat(reduced).reshape(normed.shape[:-1])

    def _capped(self, logits: Tensor) -> Tensor:
        require_finite(torch.stack([logits.amax(), logits.amin()]), "its logits")
        return self._cap * torch.tanh(logits / self._cap) if self._cap > 0 else logits
