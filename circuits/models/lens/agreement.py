"""Compare the logits that we score with those of a model's own forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.models.lens.library import HookedTransformer, TransformerBridge
from circuits.support.errors import InputError

Rows = Sequence[Sequence[int]]
Logits = Float[Tensor, "row vocabulary"]

_LIMIT = 0.05
"""In log-probability. Rounding alone moves pythia-160m's by about 0.005."""
_SHARE_OF_SPREAD = 0.02
"""A model whose logits hardly vary is held to this share of their standard deviation."""
_ROUNDING_STEPS = 16
"""How many steps of the model's floating-point type two orders of summation may differ by."""
_TRY_BFLOAT16 = "; float16 overflows easily, so use bfloat16"


class NotFinite(InputError):
    """The engine met NaN or infinity. It works in fp32, so it cannot tell if float16 is why."""


@torch.no_grad()
def last_logits(model: Any, rows: Rows) -> Logits:
    """A model's own logits at the last token of each row. Each row runs alone, without padding."""
    device, found = next(model.parameters()).device, []
    for row in rows:
        tokens = torch.tensor([row], device=device)
        if isinstance(model, HookedTransformer | TransformerBridge):
            logits = model(tokens, attention_mask=torch.ones_like(tokens))
        elif hasattr(model, "config") and hasattr(model, "get_input_embeddings"):  # Hugging Face's
            only_last = "logits_to_keep" in signature(model.forward).parameters
            options = {"logits_to_keep": 1} if only_last else {}
            logits = model(input_ids=tokens, use_cache=False, **options).logits
        else:
            logits = model(tokens)
        found.append(logits[0, -1].to("cpu", copy=True))
    return torch.stack(found)


def require_finite(name: str, logits: Logits) -> None:
    if not logits.isfinite().all():
        overflow = _TRY_BFLOAT16 * (logits.dtype == torch.float16)
        raise InputError(f"{name} gives non-finite activations (NaN or infinity){overflow}")


@contextmanager
def advice_on_overflow(model: torch.nn.Module) -> Iterator[None]:
    try:
        yield
    except NotFinite as error:
        if any(weight.dtype == torch.float16 for weight in model.parameters()):
            raise InputError(f"{error}{_TRY_BFLOAT16}") from error
        raise


def disagreement(ours: Logits, theirs: Logits, dtype: torch.dtype) -> str | None:
    """Say how two sets of logits differ, or None if rounding in `dtype` can explain it."""
    if ours.shape != theirs.shape:
        return f"there are {ours.shape[-1]:,} logits where it has {theirs.shape[-1]:,}"
    ours, theirs = ours.detach().cpu().double(), theirs.detach().cpu().double()
    gap = float((ours.log_softmax(-1) - theirs.log_softmax(-1)).abs().max())
    rounding = _ROUNDING_STEPS * torch.finfo(dtype).eps * float(theirs.abs().max())
    limit = max(rounding, min(_LIMIT, _SHARE_OF_SPREAD * float(theirs.std(-1).max())))
    if gap <= limit:
        return None
    return f"log-probabilities differ by {gap:.2g}, and the limit is {limit:.2g}"
