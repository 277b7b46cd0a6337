"""What a circuit is measured against: the empty circuit's activations, and the model's output."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import NamedTuple, Self

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from circuits.models.layers.transformer import Attention
from circuits.tasks.examples import Example, shared_prefix
from probes.engine import Donors, Engine, Replacement
from probes.engine.batches import Batch, padded
from probes.engine.blocks import Memory, Stretch, Trace, traced
from probes.engine.readout import require_finite
from probes.graph.places import place_of_each_token
from probes.graph.sites import EMBEDDING, Tap

Window = Float[Tensor, "row span d_model"]
Heads = Float[Tensor, "row span head d_head"]
_PADDING = -1

Cache = Float[Tensor, "row group pos d_head"]


class Spot(NamedTuple):
    """Where one place, or several, lie in each row's window. Without `tokens`, it is all of it."""

    width: int
    tokens: Int[Tensor, "row width"] | None = None
    real: Bool[Tensor, "row width"] | None = None
    """A row with fewer such tokens than the others is filled up with ones that do not count."""

    @classmethod
    def joined(cls, spots: Sequence[Self]) -> Self:
        if len(spots) == 1:
            return spots[0]
        widths, indices, reals = zip(*spots, strict=True)
        return cls(sum(widths), torch.cat(indices, 1), torch.cat(reals, 1))

    def of(self, window: Shaped[Tensor, "row span ..."]) -> Shaped[Tensor, "row width ..."]:
        return window if self.tokens is None else at_positions(window, self.tokens)

    def within(self, window: Tensor, values: Float[Tensor, "row width ..."]) -> Tensor:
        """The window, with `values` at this spot."""
        if self.tokens is None or self.real is None:
            return values
        rows, span = torch.arange(len(window), device=window.device)[:, None], window.shape[1]
        longer = torch.cat([window, window[:, :1]], 1)  # what does not count goes to its end
        return longer.index_put((rows, self.tokens.where(self.real, span)), values)[:, :span]


@dataclass(frozen=True)
class Baseline:
    """Some examples, each over a window of positions that ends at its last query.

    Before its window an example is the same under any circuit, so only the keys and values there
    are kept. The lists have an entry for each layer, and hold what the empty circuit gives.
    """

    examples: Int[Tensor, "row"]
    """Where each row is in the list of examples."""
    first_queries: Int[Tensor, "row"]
    ends: Int[Tensor, "row"]
    """Of the windows."""
    places: Int[Tensor, "row span"]
    """Each token's place, if edges have places. These four stay on the CPU, so that reading them
    never waits for a GPU."""
    positions: Int[Tensor, "row span"]
    key_positions: Int[Tensor, "row key"]
    """Of the earlier keys and then the window's. A key that is padding lies in the future."""
    queries: Int[Tensor, "row target"]
    """Counted from the window's start. A row with fewer targets than others repeats its last."""
    target_shares: Float[Tensor, "row target"]
    """Each target's weight in the mean over its row, which is zero for such a repeat."""
    embedding_change: Window
    attention_inputs: list[Window]
    mlp_inputs: list[Window]
    heads: list[Heads]
    head_sums: list[Window]
    """What a norm after attention reads. Without such norms, the list is empty."""
    mlps: list[Window]
    earlier_keys: list[Cache]
    earlier_values: list[Cache]
    keys: list[Heads]
    values: list[Heads]
    """Within the window. Only edges with places need them; without, the lists are empty."""
    final: Window
    model_normed: Float[Tensor, "row target d_model"]
    model_log_probs: Float[Tensor, "row target vocabulary"]

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def bytes(self) -> int:
        """Of the memory that it holds on to, which some of its tensors share."""
        parts = (getattr(self, each.name) for each in fields(self))
        tensors = (x for part in parts for x in (part if isinstance(part, list) else [part]))
        return sum(storage.nbytes() for storage in {x.untyped_storage() for x in tensors})

    @cached_property
    def spots(self) -> dict[int, Spot]:
        """For each place that some row's window has."""
        if not self.keys:
            return {0: Spot(self.positions.shape[1])}
        found = {}
        for place in set(self.places.flatten().tolist()) - {_PADDING}:
            real, index = (self.places == place).byte().sort(dim=1, descending=True, stable=True)
            width, device = int(real.sum(1).max()), self.positions.device
            found[place] = Spot(
                width, index[:, :width].to(device), real[:, :width].bool().to(device)
            )
        return found

    def mean_over_targets(self, values: Float[Tensor, "row target"]) -> Float[Tensor, "row"]:
        return (values * self.target_shares).sum(-1)

    def select(self, rows: Int[Tensor, "chosen"]) -> Self:
        parts = (getattr(self, each.name) for each in fields(self))
        return type(self)(
            *([x[rows] for x in p] if isinstance(p, list) else p[rows] for p in parts)  # type: ignore[arg-type]
        )


def at_positions(
    values: Float[Tensor, "row span ..."], positions: Int[Tensor, "row chosen"]
) -> Float[Tensor, "row chosen ..."]:
    return values[torch.arange(len(values), device=values.device)[:, None], positions]


def window_start(replacement: Replacement, row: int, example: Example) -> int:
    """The first position that a circuit can change or that is scored."""
    return min(replacement.first_change(row, example), example.targets[0].query)


def donor_tokens(example: Example, donor: Example) -> tuple[int, ...]:
    """An answer under test follows the donor's prompt just as it follows the example's."""
    return donor.tokens + example.tokens[len(donor.tokens) :]


@torch.no_grad()
def make_baseline(
    engine: Engine,
    examples: Sequence[Example],
    replacement: Replacement,
    rows: Sequence[int],
    places: Sequence[str] = (),
    model_normed: Float[Tensor, "row target d_model"] | None = None,
) -> Baseline:
    """With `places`, each example's spans must divide its prompt among them.

    `model_normed`, from an earlier baseline of these rows, saves running the intact model again.
    So does one with no targets, for rows that are never compared with the model.
    """
    chosen, replacement = [examples[row] for row in rows], replacement.for_rows(list(rows))
    transformer, device = engine.transformer, engine.device
    ends = [example.targets[-1].query + 1 for example in chosen]
    span = max(ends[row] - window_start(replacement, row, e) for row, e in enumerate(chosen))
    firsts = (torch.tensor(ends) - span).clamp(0)
    starts, before, end = firsts.to(device)[:, None], int(firsts.max()), max(ends)
    positions = starts + torch.arange(span, device=device)
    earlier = torch.arange(before, device=device)
    key_positions = torch.cat([earlier.where(earlier < starts, end), positions], 1)
    past = _before(engine, [example.tokens for example in chosen], before)

    def run(tokens: Sequence[tuple[int, ...]]) -> Trace:
        window = padded(tokens, end, device).gather(1, positions)
        return traced(transformer, window, Stretch(positions, key_positions, end, fused=True), past)

    @cache
    def own() -> Trace:
        return run([example.tokens for example in chosen])

    if isinstance(replacement, Donors):
        empty = run(list(map(donor_tokens, chosen, replacement.donors)))
    else:
        empty = _replaced(engine, Batch.of(chosen, end, device), replacement, positions, own)

    width = max(len(example.targets) for example in chosen)
    queries = padded([[target.query for target in e.targets] for e in chosen], width, device)
    counts = torch.tensor([len(example.targets) for example in chosen], device=device)[:, None]
    if (normed := model_normed) is None:
        require_finite(own().output, "its last layer")
        normed = transformer.final_norm(at_positions(own().output[:, 0], queries - starts))
    own.cache_clear()
    tokens = padded([example.tokens for example in chosen], end, device).gather(1, positions)
    attentions = [layer.attention for layer in transformer.layers]
    layers = range(len(attentions))
    with_mlp = [i for i in layers if transformer.layers[i].mlp]
    heads = [empty[Tap("head", i)] for i in layers]
    memories = [
        Memory.joined([each.memories[i] for each in past] or [_no_memory(attention, normed)])
        for i, attention in enumerate(attentions)
    ]
    labels = torch.full((len(rows), end), _PADDING)
    for row, example in enumerate(chosen if places else ()):
        labels[row, : ends[row]] = torch.tensor(place_of_each_token(example, places)[: ends[row]])

    def projected(part: str, layer: int) -> Heads:
        if kept := empty.memories.get(layer):
            return kept["KV".index(part)][:, 0].transpose(1, 2)
        attention = attentions[layer]
        found = attention.project(part, attention.norm(empty[Tap("resid", layer)]))
        return attention.rotate(found, positions, end) if part == "K" else found

    return Baseline(
        examples=torch.tensor(rows),
        first_queries=torch.tensor([example.targets[0].query for example in chosen]) - firsts,
        ends=firsts + span,
        places=labels.gather(1, firsts[:, None] + torch.arange(span)),
        positions=positions,
        key_positions=key_positions,
        queries=queries - starts,
        target_shares=(torch.arange(width, device=device) < counts).to(normed.dtype) / counts,
        embedding_change=transformer.embed(tokens, positions) - empty[EMBEDDING.tap],
        attention_inputs=[empty[Tap("resid", i)] for i in layers],
        mlp_inputs=[empty.mlp_input(transformer, i) for i in with_mlp],
        heads=heads,
        head_sums=[
            a.output(heads[i].flatten(-2)) for i, a in enumerate(attentions) if a.output_norm
        ],
        mlps=[empty[Tap("mlp", i)] for i in with_mlp],
        earlier_keys=[each.keys[:, 0].expand(len(rows), -1, -1, -1) for each in memories],
        earlier_values=[each.values[:, 0].expand(len(rows), -1, -1, -1) for each in memories],
        keys=[projected("K", i) for i in layers if places],
        values=[projected("V", i) for i in layers if places],
        final=empty.output[:, 0],
        model_normed=normed,
        model_log_probs=transformer.unembedding(normed).log_softmax(-1),
    )


def replaced_neurons(
    engine: Engine,
    examples: Sequence[Example],
    replacement: Replacement,
    baseline: Baseline,
    layers: Iterable[int],
) -> dict[int, Float[Tensor, "row span d_mlp"]]:
    """What stands in for these layers' neurons at the prompts' tokens in the window."""
    rows, taps = baseline.examples.tolist(), [Tap("neurons", layer) for layer in layers]
    batch = Batch.of([examples[row] for row in rows], int(baseline.ends.max()), engine.device)
    return {
        tap.layer: at_positions(values.expand(len(rows), -1, -1), baseline.positions)
        for tap, values in replacement.for_rows(rows).values(engine, batch, taps).items()
    }


def _no_memory(attention: Attention, like: Tensor) -> Memory:
    return Memory(*[like.new_zeros(1, 1, attention.groups, 0, attention.d_head)] * 2)


def _before(engine: Engine, prompts: Sequence[tuple[int, ...]], end: int) -> list[Trace]:
    """Keys and values up to `end`. What all rows start with, such as worked examples, runs once."""
    shared, past = min(shared_prefix(prompts), end), list[Trace]()
    for rows, first, last in ((prompts[:1], 0, shared), (prompts, shared, end)):
        if first < last:
            tokens = padded(rows, last, engine.device)[:, first:]
            stretch = Stretch.between(first, last, engine.device, fused=True)
            past.append(Trace(memories=traced(engine.transformer, tokens, stretch, past).memories))
    return past


def _replaced(
    engine: Engine,
    batch: Batch,
    replacement: Replacement,
    positions: Int[Tensor, "row span"],
    own: Callable[[], Trace],
) -> Trace:
    """Every sender's replacement. At the tokens of an answer under test, that is its own output."""
    taps = {sender.tap for sender in (EMBEDDING, *engine.components)}
    untouched, given = positions >= batch.lengths[:, None], {}
    whole = dict(replacement.values(engine, batch, taps))
    while whole:  # each is dropped once its window is taken
        tap, values = whole.popitem()
        given[tap] = at_positions(values.expand(len(positions), *values.shape[1:]), positions)
        if batch.continued:
            given[tap][untouched] = own()[tap][untouched]
    return Trace.of_outputs(engine.transformer, given)
