"""The runs of the `paper` preset that could settle a claim which smaller runs leave open."""

from typing import NamedTuple


class NextRuns(NamedTuple):
    only: tuple[str, ...]
    """Patterns for `trainers.sweep --only`. They choose the least that the claim's rule needs."""
    runs: int
    sequences: int
    """Trained on, by all these runs together."""
    core_hours: float
    """What the command estimated with `--dry-run`, on an AMD EPYC core with AVX-512."""

    @property
    def command(self) -> str:
        patterns = " ".join(f"'{pattern}'" for pattern in self.only)
        return f"circuit-probes sweep --preset paper --out runs/paper --only {patterns}"

    @property
    def cost(self) -> str:
        return (
            f"{self.runs} run{'s' * (self.runs > 1)}, {self.sequences / 1e6:,.1f} million "
            f"sequences, about {self.core_hours:g} core-hours"
        )


_TRANSFORMER, _BASELINE, _EPOCH = 50_000 * 512, 100_000 * 512, 117 * 64
_SMALL_LSTM = "arch=lstm_width=64_layers=1_weight-decay=0_seed=0"

NEXT_RUNS = {
    "transformer-perfect": NextRuns(("exact_endian=big_*",), 5, 5 * _TRANSFORMER, 18),
    "wide-baselines": NextRuns(
        ("rnn_arch=lstm_width=2048_layers=1_weight-decay=0_seed=0",), 1, _BASELINE, 1000
    ),
    "little-endian-helps": NextRuns(
        (f"rnn_{_SMALL_LSTM}", f"rnn-little_{_SMALL_LSTM}"), 2, 2 * _BASELINE, 5.1
    ),
    "high-decay": NextRuns(("decay_weight-decay=2_seed=0",), 1, _TRANSFORMER, 3.7),
    "parity-errors": NextRuns(("parity_positions=learned_epochs=60_*",), 5, 5 * 60 * _EPOCH, 6.9),
    "parity-shorter": NextRuns(("parity_positions=learned_*_seed=0",), 4, 113 * _EPOCH, 2),
    "small-sets": NextRuns(("small-set_*_seed=0",), 6, 6 * _TRANSFORMER, 19),
    "rope": NextRuns(("learned_seed=0",), 1, _TRANSFORMER, 3.3),
}
"""By the claim's id."""
