"""What a verification is given. This imports nothing heavy."""

from dataclasses import dataclass
from typing import Literal

from circuits.support.errors import InputError, require_range
from circuits.tasks.registry import require_task
from probes.study.keywords import Options
from probes.study.options import MAX_SEED, CircuitSource

MAX_STATES, SAMPLES = 2**22, 100_000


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
    samples: int = SAMPLES
    """How many states to check where there are too many to check them all."""
    seed: int = 0
    """Seeds the samples, and the means that replace what lies outside a circuit."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one."""
    circuit: CircuitSource = None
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

    def require_used(self, listed: bool, exhaustive: bool, on_circuit: bool) -> None:
        """Refuse a flag that plays no part, once it is known how the states will be chosen.

        `listed` says whether the task can go through all its states. Together, `--max-states` and
        the flags for a sample are a rule that suits either case.
        """
        if self.max_states != MAX_STATES and not listed:
            raise InputError("--max-states does not apply: this task's states are always sampled")
        if exhaustive and self.max_states == MAX_STATES:
            advice = "does not apply, as every state is checked; lower --max-states to sample"
            if self.samples != SAMPLES:
                raise InputError(f"--samples {advice}")
            if self.seed and not on_circuit:
                raise InputError(f"--seed {advice}")
