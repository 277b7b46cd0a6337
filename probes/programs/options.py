"""What a decompilation is given. This imports nothing heavy."""

from dataclasses import dataclass, fields

from probes.study.keywords import Options
from probes.verification.options import MAX_STATES, SAMPLES, VerifyOptions


@dataclass(frozen=True)
class DecompileOptions(Options):
    """Write a small transformer out as a short program, and check that on every input."""

    model: str
    """counter, parity, dyck, counter-built or a run folder."""
    task: str | None = None
    """A task of your own, as FILE.py:Class. Unset: the built-in one that the model was made for."""
    bits: int | None = None
    """counter: the width of its numbers. Unset: the one it was trained at."""
    max_states: int = MAX_STATES
    """Check every state if there are at most this many, and sample otherwise."""
    samples: int = SAMPLES
    """How many states to check where there are too many to check them all."""
    seed: int = 0
    """Seeds every random draw."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.inputs()

    def inputs(self) -> VerifyOptions:
        """The program is checked on the states that this verification would check."""
        return VerifyOptions(**{x.name: getattr(self, x.name) for x in fields(DecompileOptions)})
