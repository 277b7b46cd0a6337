"""Path patching: a component's output is replaced only where one other component reads it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuits.models.layers.maps import Linear
from circuits.models.lens.adapter import Adapter
from circuits.support.errors import Unavailable
from probes.engine.batches import Batch
from probes.engine.blocks import Heads, Stream, select
from probes.engine.interventions import Activations, Editor, Intervention
from probes.graph.sites import Component, Edge, Tap, reading_heads

Positions = Int[Tensor, "#batch span"]
Write = Callable[[int, Heads, Heads, slice], Stream]
"""How the stream moves when some of a layer's heads go from one output to another."""


def written(
    adapter: Adapter, sender: Component, activation: Float[Tensor, "batch span ..."]
) -> Float[Tensor, "batch span d_model"]:
    """What the sender adds to the residual stream, given the activation at its tap."""
    if sender.head is None:
        return activation
    by_head = adapter.attention_output(sender.layer).weight.unflatten(0, activation.shape[2:])
    return Linear(by_head[sender.head])(activation[:, :, sender.head])


class Inlet(NamedTuple):
    """Where an edge ends."""

    tap: Tap | None
    """None stands for the logits."""
    number: int = 0
    """Which head's queries, or which group's keys or values."""


def inlet_of(edge: Edge, adapter: Adapter) -> Inlet:
    if edge.receiver is None:
        return Inlet(None)
    if not edge.port:
        return Inlet(Tap("mlp_in", edge.receiver.layer))
    if edge.port != "Q" and adapter.sizes.groups != adapter.own_groups:
        raise Unavailable("only a circuit can give one head of a group its own keys or values")
    heads = reading_heads(edge, adapter.sizes)
    return Inlet(Tap(edge.port, edge.receiver.layer), heads.start // len(heads))


class Paths:
    """The edges of interventions that run side by side. These must all have the same inlets."""

    def __init__(
        self,
        adapter: Adapter,
        interventions: Sequence[Intervention],
        values: Activations,
        batch: Batch,
        write: Write,
    ) -> None:
        self._interventions, self._values, self._batch = interventions, values, batch
        self._write, self._sent = write, dict[Tap, tuple[Tensor, Positions]]()
        self.senders = {edge.sender.tap for each in interventions for edge in each.edges}
        self._into: dict[Inlet, list[list[Component]]] = {}
        """Each intervention's senders."""
        for variant, each in enumerate(interventions):
            for edge in each.edges:
                senders = self._into.setdefault(
                    inlet_of(edge, adapter), [[] for _ in interventions]
                )
                senders[variant].append(edge.sender)
        self.receivers = {inlet.tap for inlet in self._into}

    def note(self, tap: Tap, activation: Tensor, positions: Positions) -> Tensor:
        """The visitor that learns what each sender sends."""
        if tap in self.senders:
            self._sent[tap] = activation, positions
        return activation

    def moves(self, tap: Tap | None, positions: Positions) -> dict[int, Stream]:
        """What each inlet at this tap reads on top of the stream, by its number."""
        return {
            inlet.number: torch.cat([self._move(*each, positions) for each in enumerate(lists)], 1)
            for inlet, lists in self._into.items()
            if inlet.tap == tap
        }

    def _move(
        self, variant: int, senders: list[Component], positions: Positions
    ) -> Float[Tensor, "batch 1 span d_model"]:
        each, changes = self._interventions[variant], []
        editor = Editor([Intervention(tuple(senders), each.at)], self._values, self._batch)
        for tap in editor.masks:
            sent, known = self._sent[tap]
            places = (known[:, None] == positions[..., None]).byte().argmax(-1)
            own = select(sent[:, variant % sent.shape[1], None], places)
            other = editor(tap, own, positions)
            if heads := [c.head for c in senders if c.tap == tap and c.head is not None]:
                among = slice(min(heads), max(heads) + 1)
                changes.append(self._write(tap.layer, own, other, among))
            else:
                changes.append(other - own)
        change = sum(changes[1:], changes[0])
        return each.edit(torch.zeros_like(change), change)
