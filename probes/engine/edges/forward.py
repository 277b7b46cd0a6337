"""The forward pass of an edge circuit, exact and differentiable in each edge's strength.

A port reads the empty circuit's residual stream, plus the change in each sender that has an edge
to it. A change is the sender's output less its replacement. So all the ports of a layer are one
matrix product, and a sender that equals its replacement costs nothing. Where edges have
places, each place has a matrix of its own, and a layer runs only at the places that need it.

Where a norm follows attention, as in Gemma 2, each port applies it to a sum of its own: of the
layer's heads that it has an edge from, and the replacements of the others.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from circuits.models.layers.maps import Norm, widened
from circuits.models.layers.matmul import HALF_PRECISION, faster_in_fp32
from circuits.models.layers.transformer import Attention, Transformer
from probes.engine.budget import for_device
from probes.engine.edges.baseline import Baseline, Spot, Window, at_positions
from probes.engine.edges.plan import HeadStep, MlpStep, Plan, Reading, Readings
from probes.engine.edges.points import Edits, edited, touches

_STACKED_SENDERS = 32

Strengths = Float[Tensor, "#row edge"]
"""For each edge of a plan, from 0 where it is replaced to 1 where it is kept."""
Ports = Float[Tensor, "row port span d_model"]


class Run(NamedTuple):
    normed: Float[Tensor, "row target d_model"]
    """The last norm's output at each query."""
    changes: dict[tuple[int, int], Window]
    """By sender and place, at the tokens of that place."""


def run_plan(
    transformer: Transformer,
    baseline: Baseline,
    plan: Plan,
    strengths: Strengths | None = None,
    earlier: Run | None = None,
    edits: Edits | None = None,
) -> Run:
    """`earlier` supplies the senders that the plan reads and does not compute."""
    spots, first_query = baseline.spots, int(baseline.first_queries.min())
    changes, edits = dict(earlier.changes) if earlier else {}, edits or {}
    changes |= {(0, place): spot.of(baseline.embedding_change) for place, spot in spots.items()}
    if strengths is None:
        strengths = baseline.final.new_ones(1, len(plan.edges))
    cells = strengths.new_zeros(len(strengths), sum(plan.matrix_sizes))
    cells[:, plan.cells] = strengths[:, plan.entries]
    matrices = cells.split(plan.matrix_sizes, 1)

    def read_at(place: int, reading: Reading, stream: Window, start: int) -> Ports:
        stream = spots[place].of(stream)[:, None, start:]
        if not reading.senders:
            return stream.expand(-1, reading.ports, -1, -1)
        heard = [changes[sender, place] for sender in reading.senders]
        heard = [each[:, start:] for each in heard] if start else heard
        matrix = matrices[reading.matrix].unflatten(1, (reading.ports, -1))
        matrix = matrix.expand(len(stream), -1, -1)
        if baseline.head_sums:
            sums = [spots[place].of(each)[:, None, start:] for each in baseline.head_sums]
            return stream + _through_norms(transformer, sums, reading, matrix, heard)
        return _Mixed.apply(stream, matrix, *heard)

    def read(readings: Readings, places: list[int], stream: Window, start: int = 0) -> Ports:
        parts = [read_at(place, readings[place], stream, start) for place in places]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2)

    for step in plan.steps:
        if not (places := [place for place in step.readings if place in spots]):
            continue
        layer, here = transformer.layers[step.layer], Spot.joined([spots[x] for x in places])
        edit = partial(edited, places=places, baseline=baseline, edits=edits)
        if isinstance(step, MlpStep):
            assert layer.mlp is not None
            start, senders = first_query if step.scored_only and not edits else 0, [step.sender]
            inputs = read(step.readings, places, baseline.mlp_inputs[step.layer], start).squeeze(1)
            neurons = edit(layer.mlp.neurons(inputs)[None], "neurons", senders)[0]
            change = layer.mlp.write(neurons) - here.of(baseline.mlps[step.layer])[:, start:]
            written = (functional.pad(change, (0, 0, start, 0)) if start else change)[None]
        else:
            inputs = read(step.readings, places, baseline.attention_inputs[step.layer])
            senders = step.senders
            written = _head_changes(layer.attention, baseline, step, places, inputs, edits)
        written = edit(written, "output", senders)
        by_place = written.split([spots[x].width for x in places], 2) if places[1:] else [written]
        for place, part in zip(places, by_place, strict=True):
            changes |= {
                (sender, place): x for sender, x in zip(senders, part.unbind(), strict=True)
            }

    final, start = baseline.final, 0
    if places := [place for place in plan.logits if place in spots]:
        here = Spot.joined([spots[place] for place in places])
        start = first_query if here.tokens is None else 0
        final = here.within(final, read(plan.logits, places, final, start).squeeze(1))
    return Run(transformer.final_norm(at_positions(final, baseline.queries - start)), changes)


class _Mixed(torch.autograd.Function):
    """The empty circuit's stream plus, for each port, a weighted sum of the senders' changes.

    Autograd would keep each layer's stack of them, which grows with the square of the depth. Even
    stacks that are freed would leave as much in gaps, were each a little larger than the last.
    """

    @staticmethod
    def forward(
        ctx: Any,
        stream: Float[Tensor, "row 1 span d_model"],
        matrix: Float[Tensor, "row port sender"],
        *heard: Window,
    ) -> Ports:
        ctx.save_for_backward(matrix, *heard)
        mixed = stream.flatten(2)
        for part, sent in _stacks(matrix, heard):
            mixed = torch.baddbmm(mixed, part, sent)
        return mixed.unflatten(2, stream.shape[2:])

    @staticmethod
    def backward(ctx: Any, gradient: Ports) -> tuple[Tensor | None, ...]:
        (matrix, *heard), flat = ctx.saved_tensors, gradient.flatten(2)
        of_matrix, of_heard = [], list[Tensor]()
        for part, sent in _stacks(matrix, heard):
            of_matrix.append(flat @ sent.mT)
            of_heard += (part.mT @ flat).unflatten(2, gradient.shape[2:]).unbind(1)
        return None, torch.cat(of_matrix, 2), *of_heard


def _stacks(
    matrix: Float[Tensor, "row port sender"], heard: Sequence[Window]
) -> Iterator[tuple[Float[Tensor, "row port few"], Float[Tensor, "row few span*d_model"]]]:
    size = for_device(_STACKED_SENDERS, matrix.device)
    for first in range(0, len(heard), size):
        few = slice(first, first + size)
        yield matrix[..., few], torch.stack([*heard[few]], 1).flatten(2)


def _through_norms(
    transformer: Transformer,
    head_sums: list[Float[Tensor, "row 1 span d_model"]],
    reading: Reading,
    matrix: Float[Tensor, "row port sender"],
    heard: list[Window],
) -> Ports:
    """What the senders' changes add to each port, with each layer's heads put through its norm."""
    total, first = matrix.new_zeros(1, 1, 1, 1), 0
    for layer, members in groupby(reading.head_layers):
        among = slice(first, first := first + len(list(members)))
        if layer is None:
            nothing = torch.zeros_like(head_sums[0])
            total = total + _Mixed.apply(nothing, matrix[..., among], *heard[among])
        else:
            norm = transformer.layers[layer].attention.output_norm or Norm()
            summed = head_sums[layer]
            mixed = _Mixed.apply(summed, matrix[..., among], *heard[among])
            total = total + (norm(mixed) - norm(summed))
    return total


def _head_changes(
    attention: Attention,
    baseline: Baseline,
    step: HeadStep,
    places: list[int],
    inputs: Ports,
    edits: Edits,
) -> Float[Tensor, "head row span d_model"]:
    heads, end = step.heads, int(baseline.ends.max())
    here = Spot.joined([baseline.spots[place] for place in places])
    edit = partial(edited, places=places, baseline=baseline, edits=edits)
    groups = [head * attention.groups // attention.heads for head in step.leaders]
    ports, sizes = inputs.transpose(0, 1), [len(heads), len(groups), len(groups)]
    leaders = [step.senders[0] - heads[0] + leader for leader in step.leaders]
    if touches(edits, "Q", step.senders) or touches(edits, "K", leaders):
        stream = here.of(baseline.attention_inputs[step.layer])
        asked, found, passed = (ports - stream).split(sizes)
        ports = stream + torch.cat(
            [edit(asked, "Q", step.senders), edit(found, "K", leaders), passed]
        )
    normed = attention.norm(ports).split(sizes)
    queries, keys, values = (
        _project_each(attention, part, chosen, stream)
        for part, chosen, stream in zip("QKV", (heads, groups, groups), normed, strict=True)
    )
    positions = here.of(baseline.positions)
    queries, keys = (attention.rotate(x, positions, end) for x in (queries, keys))
    if here.tokens is not None:  # at the other tokens, they are those of the empty circuit
        keys, values = (
            here.within(_pick(own[step.layer], groups, 2), new)
            for own, new in ((baseline.keys, keys), (baseline.values, values))
        )
    keys, values = (
        torch.cat([_pick(cache[step.layer], groups, 1), new.transpose(1, 2)], 2)
        for cache, new in ((baseline.earlier_keys, keys), (baseline.earlier_values, values))
    )
    if len(groups) < len(heads):
        used = [bisect(step.leaders, head) - 1 for head in heads]
        keys, values = (x.index_select(1, _on_device(used, x)) for x in (keys, values))
    visible = attention.sees(positions, baseline.key_positions)[:, None]
    attention_here, queries = attention.of_heads(heads), queries.transpose(1, 2)
    if touches(edits, "pattern", step.senders):
        pattern = attention_here.pattern(queries * attention.scale @ keys.mT, visible)
        mixed = edit(pattern.transpose(0, 1), "pattern", step.senders).transpose(0, 1) @ values
    else:
        mixed = attention_here.attend(queries, keys, values, visible)
    replaced = _pick(here.of(baseline.heads[step.layer]), heads, 2)
    change = mixed.transpose(0, 1) - replaced.permute(2, 0, 1, 3)
    written = _ByHead.apply(change.flatten(1, 2), attention.output_by_head, heads)
    return written.unflatten(1, positions.shape)


def _project_each(
    attention: Attention, part: str, heads: list[int], normed: Float[Tensor, "head row span d"]
) -> Float[Tensor, "row span head d_head"]:
    """Each head projects an input of its own."""
    if attention.norm_spans_heads(part):
        own = zip(heads, normed, strict=True)
        return torch.stack([attention.project_one(part, head, x) for head, x in own], 2)
    projection, norm = attention.projection(part), attention.projection_norm(part) or Norm()
    weights = projection.weight.T.unflatten(0, (-1, attention.d_head))
    projected = _ByHead.apply(normed.flatten(1, 2), weights.mT, heads)
    if projection.bias is not None:
        projected = projected + _pick(projection.bias.view(-1, 1, attention.d_head), heads)
    return norm(projected).unflatten(1, normed.shape[1:3]).permute(1, 2, 0, 3)


def _weights_of(heads: list[int], weights: Float[Tensor, "head a b"]) -> Float[Tensor, "head a b"]:
    """Any copy is made in the order of their memory. One that transposes is ten times slower."""
    if weights.stride(1) < weights.stride(2):
        return _weights_of(heads, weights.mT).mT
    picked = _pick(weights, heads)
    # A product in half precision would make that slow copy of a slice itself.
    return picked.contiguous() if weights.dtype in HALF_PRECISION else picked


class _ByHead(torch.autograd.Function):
    """Each head's values times its frozen weights, of which autograd would keep a copy."""

    @staticmethod
    def forward(
        ctx: Any,
        values: Float[Tensor, "chosen token a"],
        weights: Float[Tensor, "head a b"],
        heads: list[int],
    ) -> Float[Tensor, "chosen token b"]:
        ctx.weights, ctx.heads = weights, heads
        rounded, chosen = values.to(weights.dtype), _weights_of(heads, weights)
        if faster_in_fp32(rounded[0]):
            each = zip(rounded.float(), chosen, strict=True)
            return torch.stack([own_values @ own.float() for own_values, own in each])
        return widened(rounded @ chosen)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _ByHead.apply(gradient, ctx.weights.mT, ctx.heads), None, None


def _on_device(indices: list[int], beside: Tensor) -> Int[Tensor, "index"]:
    return torch.tensor(indices).to(beside.device, non_blocking=True)


def _pick(values: Tensor, chosen: list[int], axis: int = 0) -> Tensor:
    """Index by a list, without a copy where it counts up in ones."""
    if chosen == list(range(chosen[0], chosen[-1] + 1)):
        return values.narrow(axis, chosen[0], len(chosen))
    return values.index_select(axis, _on_device(chosen, values))
