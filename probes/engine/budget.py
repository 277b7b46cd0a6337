"""How much is computed at once. It follows free memory, and halves if that runs out."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import nn

from circuits.devices import free_memory_on

_FLOAT_BYTES = 4
_SHARE_OF_FREE = 1 / 4
_CPU_FLOATS, _CPU_SHARE_OF_WEIGHTS = 64_000_000, 1 / 10
"""A CPU gains nothing from batches beyond the larger of these two."""
_STACK_SHARE = 3 / 32
_GPU_FACTOR = 16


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

    @property
    def scale(self) -> float:
        """How many times as large a batch may be as that of a small model on a CPU."""
        return self.floats / _CPU_FLOATS

    def halve(self, used: int) -> None:
        """After a batch of `used` floats ran out of memory."""
        self.floats = min(self.floats, used) // 2


def for_device(cpu_size: int, device: torch.device) -> int:
    """The size of a short-lived tensor, from one that suits a CPU."""
    return cpu_size if device.type == "cpu" else _GPU_FACTOR * cpu_size
