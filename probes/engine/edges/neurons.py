"""MLPs that keep only some of their neurons. The others carry their replacement, at every token."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from jaxtyping import Bool, Float
from torch import Tensor

from probes.engine import Donors, Replacement
from probes.engine.edges.baseline import Baseline, donor_tokens, replaced_neurons
from probes.engine.edges.points import Edits, Point
from probes.engine.edges.runner import EdgeRunner
from probes.graph.sites import Component

Activations = Float[Tensor, "... d_mlp"]


def edits_keeping(neurons: Collection[Component], runner: EdgeRunner, baseline: Baseline) -> Edits:
    """For `EdgeRunner.run`. An MLP of which no neuron is listed stays whole."""
    masks = runner.engine.neuron_masks(neurons)
    return {
        Point("neurons", runner.graph.sender_ids[Component("mlp", layer)], place): partial(
            _kept_or_replaced, masks[layer], spot.of(replaced)
        )
        for layer, replaced in (_replacements(runner, baseline, masks) if masks else {}).items()
        for place, spot in baseline.spots.items()
    }


def _kept_or_replaced(
    kept: Bool[Tensor, "d_mlp"], replaced: Activations, own: Activations
) -> Activations:
    return own.where(kept, replaced.to(own.dtype))


def _replacements(
    runner: EdgeRunner, baseline: Baseline, layers: Collection[int]
) -> dict[int, Float[Tensor, "row span d_mlp"]]:
    """An answer under test follows a donor's prompt. Other replacements leave its tokens alone."""
    examples, replacement = runner.examples, runner.replacement

    def under(source: Replacement) -> dict[int, Tensor]:
        return replaced_neurons(runner.engine, examples, source, baseline, layers)

    if isinstance(replacement, Donors):
        pairs = zip(examples, replacement.donors, strict=True)
        return under(Donors([replace(x, tokens=donor_tokens(x, donor)) for x, donor in pairs]))
    found, rows = under(replacement), [examples[row] for row in baseline.examples.tolist()]
    if not any(row.continuation for row in rows):
        return found
    lengths = baseline.positions.new_tensor([len(row.tokens) - row.continuation for row in rows])
    in_prompt = (baseline.positions < lengths[:, None])[..., None]
    return {k: found[k].where(in_prompt, own) for k, own in under(Donors(examples)).items()}
