"""What a circuit is measured against: the empty circuit's activations, and the model's output."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.models.layers import Attention, Transformer
from circuits.tasks.examples import Example, shared_prefix
from probes.core.graph import EMBEDDING, Site
from probes.engine import Donors, Engine, Replacement
from probes.engine.batches import Batch, padded, plan_batches
from probes.engine.readout import require_finite

Window = Float[Tensor, "row span d_model"]
Heads = Float[Tensor, "row span head d_head"]
Cache = Float[Tensor, "row group pos d_head"]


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
    """Of the windows. These three stay on the CPU, so that reading them never waits for a GPU."""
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
    final: Window
    model_normed: Float[Tensor, "row target d_model"]
    model_log_probs: Float[Tensor, "row target vocabulary"]

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def bytes(self) -> int:
        parts = (getattr(self, each.name) for each in fields(self))
        return sum(x.nbytes for part in parts for x in (part if isinstance(part, list) else [part]))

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


def as_batch(examples: Sequence[Example], device: torch.device, end: int = 1) -> Batch:
    """In their own order, with their tokens up to `end`."""
    count = len(examples)
    (batch,) = plan_batches(examples, [0] * count, [end] * count, 0, count * end, device)
    return batch


def window_start(replacement: Replacement, row: int, example: Example) -> int:
    """The first position that a circuit can change or that is scored."""
    return min(replacement.first_change(row, example), example.targets[0].query)


def donor_tokens(example: Example, donor: Example) -> tuple[int, ...]:
    """An answer under test follows the donor's prompt just as it follows the example's."""
    return donor.tokens + example.tokens[len(donor.tokens) :]


@dataclass
class _Trace:
    """A plain run. The keys and values cover only the positions that it ran."""

    embedding: Window
    final: Window
    heads: list[Heads] = field(default_factory=list)
    head_sums: list[Window] = field(default_factory=list)
    mlps: list[Window] = field(default_factory=list)
    keys: list[Cache] = field(default_factory=list)
    values: list[Cache] = field(default_factory=list)
    attention_inputs: list[Window] = field(default_factory=list)
    mlp_inputs: list[Window] = field(default_factory=list)


class _Prefix(NamedTuple):
    keys: list[Cache]
    values: list[Cache]


@torch.no_grad()
def make_baseline(
    engine: Engine,
    transformer: Transformer,
    examples: Sequence[Example],
    replacement: Replacement,
    rows: Sequence[int],
) -> Baseline:
    chosen, replacement = [examples[row] for row in rows], replacement.for_rows(list(rows))
    device = transformer.token_embedding.device
    ends = [example.targets[-1].query + 1 for example in chosen]
    span = max(ends[row] - window_start(replacement, row, e) for row, e in enumerate(chosen))
    firsts = (torch.tensor(ends) - span).clamp(0)
    starts, before, end = firsts.to(device)[:, None], int(firsts.max()), max(ends)
    positions, earlier = (
        starts + torch.arange(span, device=device),
        torch.arange(before, device=device),
    )
    key_positions = torch.cat([earlier.where(earlier < starts, end), positions], 1)
    prefix = _prefix(transformer, [e.tokens for e in chosen], before) if before else None

    def run(tokens: Sequence[tuple[int, ...]]) -> _Trace:
        window = padded(tokens, end, device).gather(1, positions)
        return _run(transformer, window, positions, key_positions, end, prefix)

    own = run([example.tokens for example in chosen])
    require_finite(own.final, "its last layer")
    if isinstance(replacement, Donors):
        empty = run(list(map(donor_tokens, chosen, replacement.donors)))
    else:
        empty = _replaced(engine, transformer, chosen, replacement, positions, own)

    width = max(len(example.targets) for example in chosen)
    queries = padded([[target.query for target in e.targets] for e in chosen], width, device)
    counts = torch.tensor([len(example.targets) for example in chosen], device=device)[:, None]
    normed = transformer.final_norm(at_positions(own.final, queries - starts))
    return Baseline(
        examples=torch.tensor(rows),
        first_queries=torch.tensor([example.targets[0].query for example in chosen]) - firsts,
        ends=firsts + span,
        positions=positions,
        key_positions=key_positions,
        queries=queries - starts,
        target_shares=(torch.arange(width, device=device) < counts).to(normed.dtype) / counts,
        embedding_change=own.embedding - empty.embedding,
        attention_inputs=empty.attention_inputs,
        mlp_inputs=empty.mlp_inputs,
        heads=empty.heads,
        head_sums=empty.head_sums,
        mlps=empty.mlps,
        earlier_keys=prefix.keys if prefix else [keys[:, :, :0] for keys in own.keys],
        earlier_values=prefix.values if prefix else [values[:, :, :0] for values in own.values],
        final=empty.final,
        model_normed=normed,
        model_log_probs=transformer.unembedding(normed).log_softmax(-1),
    )


def _prefix(transformer: Transformer, prompts: Sequence[tuple[int, ...]], end: int) -> _Prefix:
    """What all the rows start with, such as worked examples, runs only once."""
    tokens = padded(prompts, end, transformer.token_embedding.device)
    positions, shared = torch.arange(end, device=tokens.device), min(shared_prefix(prompts), end)
    found = None
    for rows, first, last in ((tokens[:1], 0, shared), (tokens, shared, end)):
        if first == last:
            continue
        part, keys = positions[None, first:last], positions[None, :last]
        trace = _run(transformer, rows[:, first:last], part, keys, last, found)
        caches = [
            [x.expand(len(tokens), -1, -1, -1) for x in c] for c in (trace.keys, trace.values)
        ]
        if found is not None:
            caches = [
                [torch.cat(pair, 2) for pair in zip(old, new, strict=True)]
                for old, new in zip(found, caches, strict=True)
            ]
        found = _Prefix(*caches)
    assert found is not None
    return found


def _run(
    transformer: Transformer,
    tokens: Int[Tensor, "row span"],
    positions: Int[Tensor, "#row span"],
    key_positions: Int[Tensor, "#row key"],
    end: int,
    prefix: _Prefix | None,
) -> _Trace:
    stream = transformer.embed(tokens, positions)
    trace = _Trace(stream, stream)
    for depth, layer in enumerate(transformer.layers):
        queries, keys, values = _project(layer.attention, stream, positions, end)
        trace.keys.append(keys)
        trace.values.append(values)
        if prefix is not None:
            keys = torch.cat([prefix.keys[depth], keys], 2)
            values = torch.cat([prefix.values[depth], values], 2)
        visible = layer.attention.sees(positions, key_positions)[:, None]
        heads = layer.attention.attend(queries, keys, values, visible).transpose(1, 2)
        stream = _add_layer(trace, transformer, heads)
    return trace


def _project(attention: Attention, stream: Window, positions: Tensor, end: int) -> list[Cache]:
    normed = attention.norm(stream)
    queries, keys, values = (attention.project(part, normed) for part in "QKV")
    turned = (attention.rotate(each, positions, end) for each in (queries, keys))
    return [each.transpose(1, 2) for each in (*turned, values)]


def _add_layer(
    trace: _Trace, transformer: Transformer, heads: Heads, mlp: Window | None = None
) -> Window:
    """Add the next layer's heads and MLP to the stream. The MLP is computed unless it is given."""
    layer, entering = transformer.layers[len(trace.heads)], trace.final
    trace.attention_inputs.append(entering)
    trace.heads.append(heads)
    written = layer.attention.output(heads.flatten(-2))
    if layer.attention.output_norm is not None:
        trace.head_sums.append(written)
        written = layer.attention.output_norm(written)
    trace.final = entering + written
    if layer.mlp is not None:
        trace.mlp_inputs.append(entering if layer.parallel else trace.final)
        trace.mlps.append(layer.mlp(trace.mlp_inputs[-1]) if mlp is None else mlp)
        trace.final = trace.final + trace.mlps[-1]
    return trace.final


def _replaced(
    engine: Engine,
    transformer: Transformer,
    examples: Sequence[Example],
    replacement: Replacement,
    positions: Int[Tensor, "row span"],
    own: _Trace,
) -> _Trace:
    """Every sender's replacement. At the tokens of an answer under test, that is its own output."""
    mine = {EMBEDDING.site: own.embedding}
    mine |= {Site("head", layer): heads for layer, heads in enumerate(own.heads)}
    mine |= {Site("mlp", layer): output for layer, output in enumerate(own.mlps)}
    count, batch = len(examples), as_batch(examples, positions.device, int(positions.max()) + 1)
    untouched = positions >= batch.lengths[:, None]
    given = {}
    for site, values in replacement.values(engine, batch, list(mine)).items():
        given[site] = at_positions(values.expand(count, *values.shape[1:]), positions)
        given[site][untouched] = mine[site][untouched]
    trace = _Trace(given[EMBEDDING.site], given[EMBEDDING.site])
    for layer in range(len(transformer.layers)):
        _add_layer(trace, transformer, given[Site("head", layer)], given.get(Site("mlp", layer)))
    return trace
