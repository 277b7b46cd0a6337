"""Direct logit attribution: the logit difference as a sum over what each component writes."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.models.layers.transformer import Norm, Unembedding
from circuits.support.errors import Unavailable
from circuits.tasks.examples import Example
from probes.engine import Engine, Scores
from probes.engine.base import to_numpy
from probes.engine.batches import Batch
from probes.engine.branches import Branches
from probes.engine.metrics import LOGIT_DIFFERENCE
from probes.engine.paths import written
from probes.graph.sites import EMBEDDING, Component
from probes.results.explanations import Attribution, Contributor
from probes.stats import statistics
from probes.stats.estimates import Estimate
from probes.stats.samples import Units

_TOLERANCE = 0.02


def run(
    engine: Engine,
    examples: Sequence[Example],
    units: Units,
    circuit: Sequence[Component] | None = None,
    scores: Scores | None = None,
) -> Attribution:
    """In the intact model, and in logits whatever the study's metric.

    `scores` are the examples' logit differences, if the caller has them already.
    """

    def estimate(values: np.ndarray) -> Estimate:
        return statistics.mean_estimate(units.sample(values))

    parts, whole = attribute(engine, examples), (scores or engine.score(examples)).metric
    total = np.sum(list(parts.values()), 0)
    if np.abs(total - whole).max() > _TOLERANCE:
        raise Unavailable("this model's logits are not a sum over its components' outputs")
    outside = sum((parts[c] for c in engine.components if c not in (circuit or ())), 0 * whole)
    return Attribution(
        components={name: estimate(values) for name, values in parts.items()},
        sum=estimate(total),
        logit_difference=estimate(whole),
        outside=None if circuit is None else estimate(outside),
    )


@torch.no_grad()
def attribute(
    engine: Engine, examples: Sequence[Example]
) -> dict[Contributor, Float[np.ndarray, "example"]]:
    """By component, the embedding and `biases`. The last norm keeps its scale from the real run.

    A set of answers is read along the mean of its tokens' directions, each weighted by its share of
    the set's probability. A set also scores higher the more evenly it spreads that probability,
    which is no component's doing and is listed as `answer sets`.
    """
    answers = [a for e in examples for choice in e.choices for side in choice for a in side]
    if any(len(answer) > 1 for answer in answers):
        raise Unavailable("an answer of several tokens is not one direction in the logits")
    adapter, senders = engine.adapter, [EMBEDDING, *engine.components]
    norm, branches = adapter.final_norm, Branches(examples, LOGIT_DIFFERENCE)
    biases = [adapter.attention_output(layer).bias for layer in range(engine.sizes.layers)]
    parts = Scores.empty(branches.rows, len(senders) + 2)
    for batch, found in engine.observe(branches.rows, {c.tap for c in senders}):
        at_queries = {tap: batch.at_queries(values) for tap, values in found.items()}
        terms = [written(adapter, c, at_queries[c.tap]) for c in senders]
        terms.append(sum((b for b in biases if b is not None), torch.zeros_like(terms[0])))
        normed = _normed_apart(torch.stack(terms), norm)
        parts.by_target[:, batch.slots] = to_numpy(_logit_terms(normed, batch, engine.unembedding))
    names: list[Contributor] = [*senders, "biases", "answer sets"]
    by_name = dict(zip(names, branches.combine(parts).metric, strict=True))
    return {name: x for name, x in by_name.items() if name != "answer sets" or x.any()}


def _normed_apart(terms: Float[Tensor, "term ... d_model"], norm: Norm) -> Tensor:
    """The norm of the terms' sum, term by term. Its bias joins the last term."""
    if norm.kind == "layer":
        terms = terms - terms.mean(-1, keepdim=True)
    if norm.kind != "none":
        terms = terms / (terms.sum(0).square().mean(-1, keepdim=True) + norm.eps).sqrt()
    terms = terms if norm.weight is None else terms * norm.weight
    terms[-1] += 0 if norm.bias is None else norm.bias
    return terms


def _logit_terms(
    normed: Float[Tensor, "term batch target d_model"], batch: Batch, unembedding: Unembedding
) -> Float[Tensor, "term_and_spread batch target"]:
    sides = []
    for tokens in (batch.answers, batch.rivals):
        logits = torch.einsum("nbtd,dbtk->nbtk", normed, unembedding.directions(tokens))
        logits[-1] += unembedding.bias[tokens]
        logits = unembedding.transformed(logits)  # right for a scaling; `run` refuses a soft cap
        shares = logits.sum(0).masked_fill(tokens < 0, -torch.inf).softmax(-1)
        spread = torch.special.entr(shares).sum(-1)
        sides.append(torch.cat([(logits * shares).sum(-1), spread[None]]))
    return sides[0] - sides[1]
