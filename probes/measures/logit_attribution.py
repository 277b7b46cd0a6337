"""Direct logit attribution: the logit difference as a sum over what each component writes."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float

from circuits.errors import Unavailable
from circuits.tasks.examples import Example
from probes.core.graph import EMBEDDING
from probes.engine.base import Engine
from probes.engine.interventions import Site
from probes.engine.paths import written
from probes.engine.scores import Scores

BIASES = "biases"
_TOLERANCE = 0.02


@torch.no_grad()
def attribute(
    engine: Engine, examples: Sequence[Example]
) -> dict[str, Float[np.ndarray, "example"]]:
    """By component, the embedding and `biases`. The last norm keeps its scale from the real run."""
    for choices in (example.choices for example in examples):
        sides = [side for choice in choices for side in choice]
        if len(sides) > 2 or any(len(side) > 1 or len(side[0]) > 1 for side in sides):
            raise Unavailable("an answer set or a longer answer is not one direction in the logits")
    model, senders = engine.model, [EMBEDDING, *engine.components]
    norm, kind = getattr(model, "ln_final", None), engine.cfg.normalization_type or ""
    kind = "RMS" if kind and engine.cfg.final_rms else kind
    parts = Scores.empty(examples, len(senders) + 1)
    for batch, found in engine.observe(examples, {Site(c.kind, c.layer) for c in senders}):
        at_queries = {site: batch.at_queries(values) for site, values in found.items()}
        terms = [written(model, c, at_queries[Site(c.kind, c.layer)]) for c in senders]
        biases = torch.stack([block.attn.b_O for block in model.blocks]).sum(0)
        stream = torch.stack([*terms, biases.expand_as(terms[0])]).double()
        if kind.startswith("LN"):
            stream = stream - stream.mean(-1, keepdim=True)
        if kind:
            stream = (
                stream / (stream.sum(0).square().mean(-1, keepdim=True) + engine.cfg.eps).sqrt()
            )
        stream = stream * getattr(norm, "w", 1)
        stream[-1] += getattr(norm, "b", 0)
        right, wrong = batch.answers[..., 0], batch.rivals[..., 0]
        logits = (stream * (model.W_U.T[right] - model.W_U.T[wrong])).sum(-1)
        logits[-1] += model.b_U[right] - model.b_U[wrong]
        parts.logit_difference[:, batch.slots] = logits.cpu().numpy()
    if np.abs(parts.margin.sum(0) - engine.score(examples).margin).max() > _TOLERANCE:
        raise Unavailable("this model's logits are not a sum over its components' outputs")
    return dict(zip([*(c.name for c in senders), BIASES], parts.margin, strict=True))
