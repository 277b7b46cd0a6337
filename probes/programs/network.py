"""The model as the search sees it: each part's output, and the answers when some are swapped."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.random import Generator
from torch import Tensor

from circuits.models.layers.transformer import Transformer
from probes.graph.sites import Component
from probes.programs.prompts import Prompts, Values

_HELD_NUMBERS, _FEWEST_ROWS, _MOST_ROWS = 2**23, 64, 512
_KEPT_ANSWERS = 0.99
"""The share of the model's answers that the circuit's parts must keep."""

Spots = tuple[Int[np.ndarray, "spot"], ...]
"""Positions, and the row of each."""


class Trace(NamedTuple):
    answers: Values
    outputs: dict[Component, Float[Tensor, "row pos width"]]
    attention: dict[Component, Float[Tensor, "row pos"]]
    """From the last token."""


class Swap(NamedTuple):
    """What parts take from other prompts: at `into`, their outputs at `out_of` in `donors`."""

    donors: Trace
    into: Spots
    out_of: Spots


class HeadView(NamedTuple):
    """What a head does at each prompt's last token."""

    writes: Float[np.ndarray, "row d_model"]
    attention: Float[np.ndarray, "pos row"]


class Network:
    def __init__(self, model: Transformer) -> None:
        self._model, self.layers = model, len(model.layers)
        self.parts: list[Component] = []
        for index, layer in enumerate(model.layers):
            self.parts += [Component("head", index, k) for k in range(layer.attention.heads)]
            self.parts += [Component("mlp", index)] if layer.mlp else []

    def rows_at_once(self, prompts: Prompts) -> int:
        each = len(prompts.tokens) * self._model.token_embedding.shape[1] * self.layers
        return int(np.clip(_HELD_NUMBERS // each, _FEWEST_ROWS, _MOST_ROWS))

    @torch.no_grad()
    def run(
        self, prompts: Prompts, swap: Swap | None = None, swapped: Collection[Component] = ()
    ) -> Trace:
        model, outputs, patterns = self._model, {}, {}
        tokens, last, rows, places = (
            torch.as_tensor(x, dtype=torch.long, device=model.token_embedding.device)
            for x in (prompts.tokens.T.clip(0), prompts.last, prompts.rows, prompts.places[:, 0])
        )

        def record(part: Component, output: Tensor) -> Tensor:
            if swap and part in swapped:
                output[swap.into[::-1]] = swap.donors.outputs[part][swap.out_of[::-1]]
            outputs[part] = output
            return output

        stream = model.embed(tokens, places)
        for index, layer in enumerate(model.layers):
            attention = layer.attention
            normed = attention.norm(stream)
            queries, keys, values = (attention.project(part, normed) for part in "QKV")
            queries, keys = (attention.rotate(x, places, len(places)) for x in (queries, keys))
            heads = attention.attend(*(x.transpose(1, 2) for x in (queries, keys, values)))
            keys = keys.repeat_interleave(attention.heads // attention.groups, 2)
            scores = queries[rows, last][:, :, None] * attention.scale @ keys.permute(0, 2, 3, 1)
            pattern = attention.pattern(scores, attention.sees(last[:, None], places)[:, None])
            for k in range(attention.heads):
                record(head := Component("head", index, k), heads[:, k])
                patterns[head] = pattern[:, k, 0]
            entering, stream = stream, stream + attention.write(heads.transpose(1, 2))
            if layer.mlp is not None:
                written = layer.mlp(entering if layer.parallel else stream)
                stream = stream + record(Component("mlp", index), written)
        logits = model.unembedding(model.final_norm(stream[rows, last]))
        return Trace(logits.argmax(-1).cpu().numpy(), outputs, patterns)

    @torch.no_grad()
    def views(self, prompts: Prompts, heads: Collection[Component]) -> dict[Component, HeadView]:
        size, pieces = self.rows_at_once(prompts), {head: list[HeadView]() for head in heads}
        for start in range(0, len(prompts), size):
            trace = self.run(some := prompts[start : start + size])
            for head, own in pieces.items():
                weight = self._model.layers[head.layer].attention.output_by_head[head.index]
                writes = trace.outputs[head][some.rows, some.last] @ weight.float()
                own.append(HeadView(writes.cpu().numpy(), trace.attention[head].cpu().numpy()))
        whole = {k: [*map(np.concatenate, zip(*own, strict=True))] for k, own in pieces.items()}
        return {head: HeadView(writes, attention.T) for head, (writes, attention) in whole.items()}

    def circuit(self, prompts: Prompts, rng: Generator) -> list[Component]:
        """The parts that keep the model's answers, when all the rest have another prompt's output.

        Unlike the circuit searches, this needs no right answer.
        """
        bases = prompts[rng.permutation(len(prompts))[: self.rows_at_once(prompts)]]
        as_long = bases.last[:, None] == prompts.last
        donors = prompts[(as_long * (1 + rng.random(as_long.shape))).argmax(1)]
        everywhere = np.nonzero(bases.inside)
        swap, answers = Swap(self.run(donors), everywhere, everywhere), self.run(bases).answers

        def kept(swapped: Collection[Component]) -> float:
            return float((self.run(bases, swap, swapped).answers == answers).mean())

        alone, dropped = {part: kept([part]) for part in self.parts}, list[Component]()
        for part in sorted(self.parts, key=lambda part: -alone[part]):
            if alone[part] >= _KEPT_ANSWERS and kept([*dropped, part]) >= _KEPT_ANSWERS:
                dropped.append(part)
        return [part for part in self.parts if part not in dropped]
