"""From the last layer's residual stream to logit differences and top-1 tokens."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.errors import InputError
from probes.engine.batches import Batch
from probes.engine.matmul import affine

Final = Float[Tensor, "batch variant target d_model"]
"""The last layer's residual stream at each query."""

NOT_THE_ANSWER = -1
_UNEMBED_FLOATS = 16_000_000


def require_finite(values: Tensor, where: str) -> None:
    if not values.isfinite().all():
        raise InputError(f"the model gives non-finite activations (NaN or infinity) in {where}")


class Readout:
    """Reads any number of variants of one batch."""

    def __init__(self, model: Any, batch: Batch) -> None:
        self._model, self._batch = model, batch
        self._favourites: Int[Tensor, "batch target"] | None = None

    def logit_difference(self, final: Final) -> Float[Tensor, "variant batch target"]:
        normed = self._normed(final)
        answer, rival = (self._logit(normed, t) for t in (self._batch.answers, self._batch.rivals))
        if (cap := self._model.cfg.output_logits_soft_cap) > 0:
            answer, rival = cap * torch.tanh(answer / cap), cap * torch.tanh(rival / cap)
        return answer - rival

    def top1(self, final: Final) -> Int[Tensor, "variant batch target"]:
        return self._argmax(self._normed(final))

    def answer_if_top1(self, final: Final) -> Int[Tensor, "variant batch target"]:
        """The answer where it is the top-1 token, and `NOT_THE_ANSWER` elsewhere.

        One token that beats the answer settles it, and the first variant's favourite usually
        does, so the whole vocabulary is unembedded only for the rest.
        """
        normed, answers = self._normed(final), self._batch.answers
        if self._favourites is None:
            self._favourites = self._argmax(normed[0])
        open_question = self._logit(normed, answers) >= self._logit(normed, self._favourites)
        top = torch.full_like(open_question, NOT_THE_ANSWER, dtype=torch.long)
        if open_question.any():
            top[open_question] = self._argmax(normed[open_question])
        return torch.where(top == answers, top, NOT_THE_ANSWER)

    def _normed(self, final: Final) -> Float[Tensor, "variant batch target d_model"]:
        require_finite(final, "its last layer")
        if self._model.cfg.normalization_type is not None:
            final = self._model.ln_final(final)
        return final.transpose(0, 1)

    def _logit(self, normed: Tensor, tokens: Int[Tensor, "batch target"]) -> Tensor:
        unembed = self._model.unembed
        logits = torch.einsum("vbtd,dbt->vbt", normed, unembed.W_U[:, tokens]) + unembed.b_U[tokens]
        require_finite(logits, "its logits")
        return logits

    def _argmax(self, normed: Float[Tensor, "*rows d_model"]) -> Int[Tensor, "*rows"]:
        weight, bias = self._model.unembed.W_U, self._model.unembed.b_U
        parts = normed.reshape(-1, len(weight)).split(max(1, _UNEMBED_FLOATS // len(bias)))
        best = [affine(part, weight, bias).max(-1) for part in parts]
        require_finite(torch.cat([each.values for each in best]), "its logits")
        return torch.cat([each.indices for each in best]).reshape(normed.shape[:-1])
