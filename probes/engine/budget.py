"""How much is computed at once. It follows free memory, and halves if that runs out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import torch
from torch import nn

from circuits.support.devices import free_memory_on
from circuits.support.memory import is_out_of_memory

_FLOAT_BYTES = 4
_SHARE_OF_FREE = 1 / 4
_CPU_FLOATS, _CPU_SHARE_OF_WEIGHTS = 64_000_000, 1 / 10
"""A CPU gains nothing from batches beyond the larger of these two."""
_STACK_SHARE = 3 / 32
_GPU_FACTOR = 16
_MAX_PADDING = 0.2
"""How much padding a batch may have for each real token, once it is past `_SMALL_BATCH`."""
_SMALL_BATCH = 0.05
"""The share of the budget below which the cost of another pass outweighs padding."""

Result = TypeVar("Result")


@dataclass
class Budget:
    floats: int
    """Roughly how many activations one batch may hold, over all layers."""

    @classmethod
    def for_model(cls, model: nn.Module) -> Self:
        device = next(model.parameters()).device
        room = max(1, int(_SHARE_OF_FREE * free_memory_on(device)) // _FLOAT_BYTES)
        # A power of two seldom changes from run to run, and so neither does the rounding.
        floats = 1 << (room.bit_length() - 1)
        if device.type in ("cuda", "mps"):
            return cls(floats)
        weights = sum(weight.nbytes for weight in model.parameters()) // _FLOAT_BYTES
        return cls(min(floats, max(_CPU_FLOATS, int(_CPU_SHARE_OF_WEIGHTS * weights))))

    @property
    def stack_floats(self) -> int:
        """Roughly how large the widest activation of interventions side by side may be."""
        return int(_STACK_SHARE * self.floats)


class Planner:
    """Puts rows of like length together in batches that fit a budget, or else alone."""

    def __init__(
        self,
        budget: Budget,
        windows: Sequence[tuple[int, int]],
        tokens: Sequence[float],
        floats_per_token: float,
        copies: int,
    ) -> None:
        """Each row is worked on from the start of its window to the end, and holds some `tokens`.

        `copies` is how many times over a batch is run at once, which makes its padding dearer.
        """
        self._budget, self._windows, self._copies = budget, windows, copies
        self._tokens, self._per_token = tokens, floats_per_token
        self.batches = self._plan(sorted(range(len(windows)), key=windows.__getitem__))
        """The rows of each. A caller may remove those that it is done with."""

    def retrying(
        self, work: Callable[[], Result], forget: Callable[[], None] = lambda: None
    ) -> Result:
        """If memory runs out, halve the budget for good, plan `batches` anew and start again.

        `forget` drops whatever was kept of the old batches.
        """
        while True:
            try:
                return work()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or self._budget.floats < self._per_token:
                    raise
            # Only now, since the error holds on to the failed tensors.
            held = max(len(rows) * max(self._tokens[row] for row in rows) for rows in self.batches)
            self._budget.floats = min(self._budget.floats, int(held * self._per_token)) // 2
            self.batches = self._plan(row for rows in self.batches for row in rows)
            forget()

    def _plan(self, order: Iterable[int]) -> list[list[int]]:
        room, batches = self._budget.floats / self._per_token, list[list[int]]()
        first = last = needed = 0
        most = 0.0
        for row in order:
            (start, end), size = self._windows[row], len(batches[-1]) + 1 if batches else 1
            last, needed, most = max(last, end), needed + end - start, max(most, self._tokens[row])
            padding = (size * (last - first) - needed) * self._copies
            wasteful = padding > _MAX_PADDING * needed + _SMALL_BATCH * room
            if not batches or wasteful or size * most > room:
                batches.append([])
                first, last, needed, most = start, end, end - start, self._tokens[row]
            batches[-1].append(row)
        return batches


def for_device(cpu_size: int, device: torch.device) -> int:
    """The size of a short-lived tensor, from one that suits a CPU."""
    return cpu_size if device.type == "cpu" else _GPU_FACTOR * cpu_size
