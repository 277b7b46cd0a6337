"""Metrics: how well a model answers, as a differentiable number. Higher is always better.

An intervention's *effect* is the metric without it minus the metric with it.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.support.errors import InputError, first_line, unknown_name

Logits = Float[Tensor, "row vocabulary"]
TokenIds = Int[Tensor, "row"]
Values = Float[Tensor, "row"]


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    """What a report calls it."""
    unit: str
    floor: float
    """No effect smaller than this is named, however small the clean-to-corrupt gap."""

    @property
    def needs_intact(self) -> bool:
        """Whether it compares the output with the intact model's on the same prompt."""
        return False


@dataclass(frozen=True)
class AnswerMetric(Metric):
    """A function of the log-probabilities of the right answers and of the wrong ones.

    Each side may be a set of answers, and each answer may have several tokens.
    """

    compare: Callable[[Tensor, Tensor], Tensor]
    needs_normaliser: bool = True
    """False if logits serve as well as log-probabilities, so that no other token is unembedded."""


@dataclass(frozen=True)
class DistributionMetric(Metric):
    """A function of the logits over the whole vocabulary, at each scored position."""

    function: Callable[[Logits, TokenIds, TokenIds, Logits | None], Values]
    """Takes the logits, the right and the wrong token, and the intact model's logits."""
    reads_answers: bool = False
    reads_intact: bool = False

    @property
    def needs_intact(self) -> bool:
        return self.reads_intact


def kl_divergence(intact: Tensor, changed: Tensor) -> Tensor:
    """KL(intact || changed) in nats, from logits along the last axis."""
    own, other = intact.log_softmax(-1), changed.log_softmax(-1)
    return (own.exp() * (own - other)).sum(-1)


def _closeness(logits: Logits, answer: TokenIds, wrong: TokenIds, intact: Logits | None) -> Values:
    assert intact is not None
    return -kl_divergence(intact, logits)


LOGIT_DIFFERENCE = AnswerMetric(
    "logit-diff", "logit difference", "logits", 0.05, torch.sub, needs_normaliser=False
)
LOG_PROBABILITY = AnswerMetric(
    "logprob", "log-probability of the answer", "nats", 0.05, lambda right, wrong: right
)
PROBABILITY_DIFFERENCE = AnswerMetric(
    "prob-diff",
    "probability difference",
    "probability",
    0.001,
    lambda right, wrong: right.exp() - wrong.exp(),
)
KL = DistributionMetric(
    "kl", "negative KL divergence from the model", "nats", 0.001, _closeness, reads_intact=True
)
METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (LOGIT_DIFFERENCE, LOG_PROBABILITY, PROBABILITY_DIFFERENCE, KL)
}

_ROUNDING = 1e-5
_ARGUMENTS = "(logits), (logits, answer), (logits, answer, wrong_answer) or those and intact_logits"


def as_metric(given: str | Metric | Callable[..., Tensor]) -> Metric:
    """A metric by its name, or from a user's torch function."""
    if isinstance(given, Metric):
        return given
    if callable(given):
        return _from_function(given)
    if given not in METRICS:
        raise unknown_name("metric", str(given), METRICS)
    return METRICS[given]


def _from_function(function: Callable[..., Tensor]) -> DistributionMetric:
    """The function is handed as many of the four arguments as it requires."""
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # torch's own functions do not say what they take
        raise InputError(f"wrap the metric {name} in a function of {_ARGUMENTS}") from None
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    count = sum(p.default is p.empty for p in positional)
    if not 1 <= count <= 4:
        raise InputError(f"the metric {name} must take {_ARGUMENTS}")

    def checked(logits: Logits, *others: Any) -> Values:
        try:
            values = function(logits, *others[: count - 1])
        except (IndexError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"the metric {name} failed on logits of shape [row, vocabulary]: "
                f"{first_line(error)}"
            ) from error
        if not isinstance(values, Tensor) or values.shape != logits.shape[:1]:
            found = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise InputError(
                f"the metric {name} must return a tensor with one number for each of the "
                f"{len(logits)} rows of its logits, not {found}"
            )
        if not values.isfinite().all():
            raise InputError(f"the metric {name} gave NaN or infinity")
        return values.to(logits.dtype)

    label = f"metric {name}"
    return DistributionMetric(name, label, "units", _ROUNDING, checked, count > 1, count > 3)
