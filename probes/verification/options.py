"""What a verification is given. This imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from circuits.errors import require_range
from circuits.tasks.registry import require_task
from probes.core.keywords import Options
from probes.core.options import MAX_SEED

MAX_STATES = 2**22


@dataclass(frozen=True)
class VerifyOptions(Options):
    """Count the states on which a model is wrong: all of them, or a sample with a bound."""

    model: str
    """counter, parity, dyck, counter-built or a run folder. For a task of your own, any model."""
    task: str | None = None
    """A task of your own, as FILE.py:Class. Unset: the built-in one that the model was made for."""
    bits: int | None = None
    """counter: the width to test at. Unset: the one it was trained at."""
    max_states: int = MAX_STATES
    """Check every state if there are at most this many, and sample otherwise."""
    samples: int = 100_000
    """How many states to check where there are too many to check them all."""
    seed: int = 0
    """Seeds the samples."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one."""
    circuit: Path | None = None
    """A circuit.json from probes.circuit. Checks its components, or its edges, with all the rest
    ablated."""
    engine: Literal["fast", "plain"] = "fast"
    """plain runs the model's own forward pass on every state: slower, and the reference."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task is not None:
            require_task(self.task)
        require_range("--max-states", self.max_states, 1, 2**36)
        require_range("--samples", self.samples, 100, 100_000_000)
        require_range("--seed", self.seed, 0, MAX_SEED)
