"""From the last norm's output to a metric's terms and the top-1 tokens."""

from collections.abc import Callable
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuits.models.layers.maps import Unembedding
from circuits.models.lens.agreement import NotFinite
from probes.engine.batches import Batch
from probes.engine.budget import for_device
from probes.engine.metrics import DistributionMetric, Metric

Final = Float[Tensor, "batch variant target d_model"]
"""The end of the residual stream at each query."""
PerTarget = Float[Tensor, "batch variant target"]

_UNEMBED_FLOATS = 16_000_000
_MOST_DIRECTIONS = 256
"""For a larger set of answers, their directions would take more memory than all the logits do."""


class FiniteChecks:
    """Looks for NaN and infinity in many tensors, and waits for a GPU only once."""

    def __init__(self) -> None:
        self._places: list[str] = []
        self._extremes: list[Tensor] = []

    def add(self, values: Tensor, where: str) -> None:
        if values.numel():
            self._places.append(where)
            self._extremes.append(torch.stack(torch.aminmax(values.detach())))

    def require(self) -> None:
        places, extremes, self._places, self._extremes = self._places, self._extremes, [], []
        finite = torch.stack(extremes).isfinite().all(1).tolist() if places else []
        for where in (place for place, fine in zip(places, finite, strict=True) if not fine):
            raise NotFinite(f"the model gives non-finite activations (NaN or infinity) in {where}")


def require_finite(values: Tensor, where: str) -> None:
    checks = FiniteChecks()
    checks.add(values, where)
    checks.require()


class Readout:
    """Reads any number of variants of one batch, after the last norm."""

    def __init__(
        self,
        unembedding: Unembedding,
        batch: Batch,
        metric: Metric,
        intact: Final | None = None,
        check_later: bool = False,
    ) -> None:
        """`intact` is the model's own output, for a metric that compares with it.

        With `check_later`, a non-finite value raises only once `checks.require` is called.
        """
        self._unembedding, self._batch, self._metric = unembedding, batch, metric
        self._intact = intact if metric.needs_intact else None
        self.checks = FiniteChecks()
        self._check = self.checks.add if check_later else require_finite
        self._favourites: Int[Tensor, "batch target 1"] | None = None

    def terms(self, final: Final) -> PerTarget:
        """The number that `Branches` needs for each target. It has gradients."""
        self._check(final, "its last layer")
        if isinstance(self._metric, DistributionMetric):
            return self._distribution_terms(final, self._metric)
        answers, rivals = self._batch.answers, self._batch.rivals
        right, wrong = (self._logits(final, tokens).logsumexp(-1) for tokens in (answers, rivals))
        rows, targets = self._against_all
        if len(rows):
            wrong = wrong.clone()
            wrong[rows, :, targets] = self._reduce(final[rows, :, targets], torch.logsumexp)
        return right - wrong

    def top1(self, final: Float[Tensor, "*rows d_model"]) -> Int[Tensor, "*rows"]:
        return self._reduce(final, torch.argmax)

    def hit(self, final: Final) -> Bool[Tensor, "batch variant target"]:
        """Whether an answer is the top-1 token.

        One token that beats the answers settles it, and the first variant's favourite usually
        does, so a CPU unembeds the whole vocabulary only for the rest. A GPU would have to stop to
        learn which those are.
        """
        answers = self._batch.answers
        if final.device.type != "cpu":
            return (self.top1(final)[..., None] == answers[:, None]).any(-1)
        if self._favourites is None:
            self._favourites = self.top1(final[:, 0])[..., None]
        logits = self._logits(final, torch.cat([answers, self._favourites], -1))
        possible = logits[..., :-1].amax(-1) >= logits[..., -1]
        top = torch.zeros_like(possible, dtype=torch.long)
        if possible.any():
            top[possible] = self.top1(final[possible])
        return possible & (top[..., None] == answers[:, None]).any(-1)

    @cached_property
    def _against_all(self) -> Int[Tensor, "2 target"]:
        """The rows and targets whose rival is the whole vocabulary."""
        places = [
            (row, slot)
            for row, example in enumerate(self._batch.examples)
            for slot in range(self._batch.queries.shape[1])
            if example.targets[min(slot, len(example.targets) - 1)].rival < 0
        ]
        found = torch.tensor(places, dtype=torch.long).view(-1, 2).T
        return found.to(self._batch.tokens.device, non_blocking=True)

    def _distribution_terms(self, final: Final, metric: DistributionMetric) -> PerTarget:
        rows, variants, targets, _ = final.shape
        by_target = final.transpose(1, 2).flatten(0, 1)
        sides = [side[..., 0].flatten() for side in (self._batch.answers, self._batch.rivals)]
        size, parts = max(1, self.rows_at_once // (2 * variants)), []
        for chosen in torch.arange(rows * targets, device=final.device).split(size):
            answer, wrong = (side[chosen].repeat_interleave(variants) for side in sides)
            intact = None
            if self._intact is not None:
                own = self._intact[:, 0].flatten(0, 1)[chosen]
                intact = self._unembed(own).repeat_interleave(variants, 0)
            logits = self._unembed(by_target[chosen].flatten(0, 1))
            parts.append(metric.function(logits, answer, wrong, intact))
        return torch.cat(parts).view(rows, targets, variants).transpose(1, 2)

    def _logits(
        self, final: Final, tokens: Int[Tensor, "batch target token"]
    ) -> Float[Tensor, "batch variant target token"]:
        """A negative token is padding, and gets minus infinity."""
        unembedding = self._unembedding
        if tokens.shape[-1] > _MOST_DIRECTIONS:
            chosen = tokens.clamp(0)[:, None].expand(-1, final.shape[1], -1, -1)
            logits = self._unembed(final).gather(-1, chosen)
        else:
            logits = torch.einsum("bvtd,dbtk->bvtk", final, unembedding.directions(tokens))
            logits = logits + unembedding.bias[tokens][:, None]
            self._check(logits, "its logits")
            logits = unembedding.transformed(logits)
        return logits.masked_fill(tokens[:, None] < 0, -torch.inf)

    @property
    def rows_at_once(self) -> int:
        bias = self._unembedding.bias
        return max(1, for_device(_UNEMBED_FLOATS, bias.device) // len(bias))

    def _reduce(self, final: Float[Tensor, "*rows d_model"], over: Callable) -> Tensor:
        """`over(logits, -1)` on the whole vocabulary, a few rows at a time."""
        parts = final.reshape(-1, final.shape[-1]).split(self.rows_at_once)
        return torch.cat([over(self._unembed(part), -1) for part in parts]).view(final.shape[:-1])

    def _unembed(self, final: Float[Tensor, "*rows d_model"]) -> Float[Tensor, "*rows vocabulary"]:
        logits = self._unembedding(final)
        self._check(logits, "its logits")
        return logits
