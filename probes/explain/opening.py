"""Which few neurons do most of an MLP's work at a place?"""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor

from probes.engine.edges import Baseline
from probes.engine.edges.baseline import replaced_neurons
from probes.engine.edges.points import Values
from probes.engine.score_sheet import kl_divergence
from probes.explain.bench import Part, Side
from probes.explain.carrying import NEGLIGIBLE
from probes.explain.responses import described
from probes.explain.stage import Change
from probes.results.account import ENOUGH, Opening, restored

_COUNTS = (1, 2, 4, 8, 16, 32)
_SHOWN_OF_MANY = 8
"""How many are listed, and tested, for an MLP whose work no few neurons do."""
_MARGIN = 0.05
"""The prompts that choose the neurons flatter them, so there they must do this much more."""

Neurons = Int[Tensor, "neuron"]
Mask = Float[Tensor, "... d_mlp"]


class Masking:
    """Makes the changes under which an MLP's masked neurons take their means."""

    def __init__(self, side: Side, mlps: Sequence[Part]) -> None:
        self._runner, self._layers = side.stage.runner, {mlp.component.layer for mlp in mlps}
        self._of: Baseline | None = None

    def masked(self, mlp: Part, mask: Mask) -> Change:
        return {mlp.point("neurons"): partial(self._blend, mlp, mask)}

    def keeping(self, mlp: Part, neurons: Neurons) -> Change:
        mask = torch.zeros(self._runner.adapter.sizes.d_mlp, device=self._runner.engine.device)
        return self.masked(mlp, mask.index_fill(0, neurons.to(mask.device), 1))

    def _blend(self, mlp: Part, mask: Mask, baseline: Baseline, values: Values) -> Values:
        if baseline is not self._of:
            runner, self._of = self._runner, baseline
            self._means = replaced_neurons(
                runner.engine, runner.examples, runner.replacement, baseline, self._layers
            )
        mean = baseline.spots[mlp.place].of(self._means[mlp.component.layer])
        return (mean + mask * (values - mean)).to(values.dtype)


def run(choosing: Side, testing: Side, mlps: Sequence[Part]) -> dict[Part, Opening]:
    """An MLP is left out if it makes no difference at its place."""
    if not mlps:
        return {}
    masking, none = Masking(choosing, mlps), torch.tensor([], dtype=torch.long)
    losses = choosing.losses([masking.keeping(mlp, none) for mlp in mlps]).mean(1)
    stakes = {mlp: loss for mlp, loss in zip(mlps, losses, strict=True) if loss > NEGLIGIBLE}
    chosen = _fewest(choosing, masking, _rankings(choosing, masking, list(stakes)), stakes)
    masking = Masking(testing, mlps)
    changes = [masking.keeping(mlp, x) for mlp, own in chosen.items() for x in (own[:0], own)]
    tests, found = iter(testing.losses(changes)), {}
    for mlp, neurons in described(choosing.bench, chosen).items():
        at_stake, lost = (testing.estimate(next(tests), at_least=0) for _ in range(2))
        holds = restored(at_stake.mean, lost.mean) >= ENOUGH
        found[mlp] = Opening(at_stake=at_stake, lost=lost, neurons=neurons, holds=holds)
    return found


def _rankings(side: Side, masking: Masking, mlps: Sequence[Part]) -> dict[Part, Neurons]:
    """Integrated gradients propose. Each prompt is at its own point on the way from the means."""
    stage, runner = side.stage, side.stage.runner
    count, device = len(stage.examples), runner.engine.device
    levels = (torch.arange(count, device=device) + 0.5) / count

    def gradients(baseline: Baseline) -> Float[Tensor, "mlp d_mlp"]:
        whole, found = stage.run(baseline), list[Tensor]()
        own = runner.log_probs(whole)
        for mlp in mlps:
            with runner.differentiating():
                shift = torch.zeros(runner.adapter.sizes.d_mlp, device=device, requires_grad=True)
                change = masking.masked(mlp, levels[baseline.examples, None, None] + shift)
                run = stage.run(baseline, change, stage.plan_after(change), whole)
                # The second term is for a batch in which no prompt has the MLP's place.
                loss = kl_divergence(own, runner.log_probs(run)).sum() + 0 * shift.sum()
                found += torch.autograd.grad(loss, shift)
        return torch.stack(found)

    if not mlps:
        return {}
    return dict(zip(mlps, torch.stack(stage.each_batch(gradients)).sum(0).argsort(1), strict=True))


def _fewest(
    side: Side, masking: Masking, rankings: Mapping[Part, Neurons], at_stake: Mapping[Part, float]
) -> dict[Part, Neurons]:
    """By bisection among the counts, for all the MLPs side by side."""
    bounds = dict.fromkeys(rankings, (0, len(_COUNTS)))
    while middles := {mlp: (low + high) // 2 for mlp, (low, high) in bounds.items() if low < high}:
        changes = [masking.keeping(mlp, rankings[mlp][: _COUNTS[i]]) for mlp, i in middles.items()]
        for mlp, loss in zip(middles, side.losses(changes).mean(1), strict=True):
            (low, high), enough = bounds[mlp], restored(at_stake[mlp], loss) >= ENOUGH + _MARGIN
            bounds[mlp] = (low, middles[mlp]) if enough else (middles[mlp] + 1, high)
    return {mlp: rankings[mlp][: (*_COUNTS, _SHOWN_OF_MANY)[i]] for mlp, (i, _) in bounds.items()}
