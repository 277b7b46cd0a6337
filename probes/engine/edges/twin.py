"""The plain twin of the edge pass: the model's own forward pass, with a hook on every port.

It runs one example at a time and skips nothing. The tests and the benchmark compare against it.

Where the graph gives each head of a group its own K and V ports, the model runs on one copy of the
example for each member of a group. In each copy, the group reads that member's ports.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.models.layers.maps import widened
from circuits.tasks.examples import Example
from probes.engine import Donors, Engine, Replacement
from probes.engine.batches import Batch
from probes.engine.edges.baseline import donor_tokens
from probes.graph.edge_graph import EdgeGraph
from probes.graph.places import place_of_each_token
from probes.graph.sites import Component, Tap


class PlainTwin:
    """`replacement` has one row, for `example`. An MLP with some of `neurons` keeps no others."""

    def __init__(
        self,
        engine: Engine,
        example: Example,
        replacement: Replacement,
        graph: EdgeGraph | None = None,
        neurons: Collection[Component] = (),
    ) -> None:
        self._adapter = engine.adapter
        self._graph = EdgeGraph(self._adapter.sizes) if graph is None else graph
        places = self._graph.layout.places
        self._places = place_of_each_token(example, places) if places else [0] * len(example.tokens)
        copies = self._adapter.sizes.groups // self._adapter.own_groups
        self._tokens = torch.tensor([example.tokens] * copies, device=self._adapter.device)
        self._queries = [target.query for target in example.targets]
        self._sites = list(dict.fromkeys(sender.tap for sender in self._graph.senders))
        self._kept = engine.neuron_masks(neurons)
        self._sites += [Tap("neurons", layer) for layer in self._kept]
        with torch.no_grad():
            self._replacements = self._replacements_for(engine, example, replacement)

    def logits(self, strengths: Float[Tensor, "edge"]) -> Float[Tensor, "target vocabulary"]:
        """With a strength for every edge of the graph: 1 keeps it, and 0 replaces it."""
        return self._adapter.unembedding(self.normed(strengths)[self._queries])

    def normed(self, strengths: Float[Tensor, "edge"]) -> Float[Tensor, "pos d_model"]:
        """The last norm's output."""
        adapter, graph = self._adapter, self._graph
        missing = strengths.new_zeros(len(graph.ports), len(graph.senders), len(graph.places))
        missing[graph.port_of, graph.sender_of, graph.place_of] = 1 - strengths
        changes: list[Tensor] = []

        def record(tap: Tap, values: Tensor, hook: Any) -> Tensor:
            if tap.kind == "neurons":
                return values.where(self._kept[tap.layer], self._replacements[tap].to(values.dtype))
            if tap.kind == "head":
                heads = range(values.shape[2])
                own = torch.stack([values[head % len(values), :, head] for head in heads], 1)
                values = own.expand_as(values)
            change = widened(values[0]) - self._replacements[tap]
            if tap.kind == "head":
                weights = adapter.attention_output(tap.layer).weight.unflatten(0, change.shape[1:])
                changes.extend(torch.einsum("phe,hed->hpd", change, widened(weights)))
            else:
                changes.append(change)
            return values

        def subtract(ports: list[int], stream: Tensor, hook: Any) -> Tensor:
            by_position = missing[ports, : len(changes)][..., self._places]
            lost = torch.einsum("rsp,spd->prd", by_position, torch.stack(changes))
            if stream.ndim == 3:
                return (stream - lost[:, 0]).to(stream.dtype)
            by_copy = lost.unflatten(1, (stream.shape[2], -1)).movedim(2, 0)
            return (stream - by_copy).to(stream.dtype)

        ports_at: dict[str, list[int]] = {}
        for port, (receiver, part) in enumerate(graph.ports):
            ports_at.setdefault(self._port_hook(receiver, part), []).append(port)
        hooks = self._at_senders(record)
        hooks += [(name, partial(subtract, ports)) for name, ports in ports_at.items()]
        with adapter.separate_inputs():
            return widened(adapter.run_with_hooks(self._tokens, hooks)[0])

    def _port_hook(self, receiver: Component | None, part: str) -> str:
        if receiver is None:
            return self._adapter.hook_name("resid_out", self._adapter.sizes.layers - 1)
        return self._adapter.hook_name(f"{part or 'mlp'}_input", receiver.layer)

    def _at_senders(self, hook: Callable[..., Tensor | None]) -> list[Any]:
        return [(self._adapter.hook_name(*tap), partial(hook, tap)) for tap in self._sites]

    def _outputs(self, tokens: tuple[int, ...]) -> dict[Tap, Tensor]:
        found: dict[Tap, Tensor] = {}
        hooks = self._at_senders(lambda tap, values, hook: found.update({tap: values[0]}))
        self._adapter.run_with_hooks(torch.tensor([tokens], device=self._adapter.device), hooks)
        return found

    def _replacements_for(
        self, engine: Engine, example: Example, replacement: Replacement
    ) -> dict[Tap, Tensor]:
        if isinstance(replacement, Donors):
            return self._outputs(donor_tokens(example, replacement.donors[0]))
        length, own = len(example.tokens), self._outputs(example.tokens)
        batch = Batch.of([example], length, self._adapter.device)
        prompt = length - example.continuation
        return {
            tap: torch.cat([values[0, :prompt], own[tap][prompt:]])
            for tap, values in replacement.values(engine, batch, self._sites).items()
        }
