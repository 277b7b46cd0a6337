"""Runs and their figures as text."""

from collections.abc import Callable, Mapping, Sequence

from probes import proportion
from probes.claims.evidence import PARITY_EPOCH, SweptRun

NAMES = {"transformer": "Transformer", "lstm": "LSTM", "gru": "GRU"}
NAMES |= {"mamba": "Mamba", "mamba2": "Mamba-2"}
EVALUATED = 512
_SHOWN = {
    "bits": "n = {}",
    "endian": "{}-endian",
    "layers": "depth {}",
    "sampling": "{} sampling",
    "positions": "{} positions",
    "numbers": "{} numbers",
    "loss_on": "loss on {} tokens",
    "curriculum": "curriculum of {:,} steps",
    "train_size": "{:,} states",
    "weight_decay": "decay {:g}",
    "learning_rate": "rate {:g}",
    "batch_size": "batch {}",
    "steps": "{:,} steps",
}


def interval(estimate: Mapping[str, float], digits: int = 2) -> str:
    """Small figures get another digit."""
    digits += digits == 2 and 0.0005 <= max(abs(estimate["low"]), abs(estimate["high"])) < 0.05
    mean, low, high = (f"{estimate[key]:z.{digits}f}" for key in ("mean", "low", "high"))
    return f"{mean} [{low}, {high}]"


def recipes(runs: Sequence[SweptRun]) -> dict[str, list[SweptRun]]:
    """The seeds of each recipe, under a label with the settings that tell the recipes apart."""
    varied = [key for key in _SHOWN if len({run[key] for run in runs} - {None}) > 1]
    if "numbers" not in varied and any(run["numbers"] not in (2, None) for run in runs):
        varied.append("numbers")
    varied += [k for k in ("loss_on", "curriculum", "train_size") if k not in varied]
    groups: dict[str, list[SweptRun]] = {}
    for run in runs:
        parts = [_SHOWN[key].format(run[key]) for key in varied if run[key] is not None]
        groups.setdefault(", ".join([model(run), *parts]), []).append(run)
    return groups


def model(run: SweptRun) -> str:
    return f"{NAMES[run['kind']]}-{run['width']}"


def each(runs: Sequence[SweptRun], text: Callable[[list[SweptRun]], str]) -> str:
    return "\n".join(f"{label}: {text(seeds)}" for label, seeds in recipes(runs).items())


def spread(shares: Sequence[float], trials: int = 0) -> str:
    """The range over seeds or, for one seed on `trials` states, the binomial interval."""
    mean = sum(shares) / len(shares)
    if len(shares) > 1:
        return f"{mean:.1%} ({min(shares):.1%} to {max(shares):.1%}, {len(shares)} seeds)"
    if not trials:
        return f"{mean:.1%}"
    found = proportion([mean] * trials)
    return f"{mean:.1%} [{found.low:.1%}, {found.high:.1%}]"


def both_draws(seeds: Sequence[SweptRun]) -> str:
    draws = ("stratified", "uniform")
    return ", ".join(f"{d} {spread([r.held_out[d] for r in seeds], EVALUATED)}" for d in draws)


def accuracies(runs: Sequence[SweptRun]) -> str:
    return each(runs, both_draws)


def course(seeds: Sequence[SweptRun]) -> str:
    """How each seed learned."""

    def one(run: SweptRun) -> str:
        found = run.summary["dynamics"]
        fitted, learned = (
            "never" if found[key] is None else f"at step {found[key]:,}"
            for key in ("fitted_at", "learned_at")
        )
        return f"{run.dynamics} (90% on training states {fitted}, on held-out ones too {learned})"

    return "; ".join(map(one, seeds))


def budget(runs: Sequence[SweptRun]) -> str:
    def length(run: SweptRun) -> str:
        if run["task"] == "parity":
            return f"{run['steps'] / PARITY_EPOCH:g} epochs"
        return f"{run['steps']:,} steps of batch {run['batch_size']}"

    if not runs:
        return "no training"
    lengths = list(dict.fromkeys(map(length, sorted(runs, key=lambda run: run.sequences))))
    span = lengths[0] if len(lengths) == 1 else f"{lengths[0]} to {lengths[-1]}"
    return f"{len(runs)} run{'s' * (len(runs) > 1)}, {span}"
