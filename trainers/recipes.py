"""Named sets of hyperparameters, and how flags override them."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from circuits.support.errors import InputError, require_range, unknown_name
from trainers.settings import TrainSettings

ARCHITECTURES = ("transformer", "lstm", "gru", "mamba", "mamba2")
MAX_STEPS = 100_000_000


@dataclass(frozen=True)
class Recipe:
    """The defaults are the counting paper's Table 1."""

    width: int = 64
    layers: int = 2
    heads: int | None = 4
    positions: Literal["rope", "learned", "alibi", "none"] | None = "rope"
    sampling: str | None = None
    train_share: float | None = 0.3
    train_size: int | None = None
    steps: int | None = 50_000
    epochs: int | None = None
    batch_size: int = 512
    learning_rate: float = 1e-3
    weight_decay: float = 1.0
    beta2: float = 0.98
    schedule: str = "constant"
    warmup: float = 0.0
    clip: float = 1.0
    curriculum: int | None = None
    loss_on: str | None = None

    def __post_init__(self) -> None:
        limits: dict[str, tuple[float, float]] = {
            "steps": (1, MAX_STEPS),
            "curriculum": (1, MAX_STEPS),
            "epochs": (1, 1_000_000),
            "batch_size": (1, 65_536),
            "train_size": (1, 2**64),
            "weight_decay": (0, 1000),
            "beta2": (0, 0.999999),
            "warmup": (0, 1),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None:
                require_range("--" + name.replace("_", "-"), value, low, high)
        if not 0 < self.learning_rate < math.inf:
            raise InputError(f"--learning-rate must be positive, not {self.learning_rate}")
        if self.train_share is not None and not 0 < self.train_share <= 1:
            raise InputError(f"--train-share must be above 0 and at most 1, not {self.train_share}")

    def rate(self, step: int, steps: int) -> float:
        """The learning rate of the update that follows `step` earlier ones."""
        rising = round(self.warmup * steps)
        if step < rising:
            return self.learning_rate * (step + 1) / rising
        if self.schedule == "constant":
            return self.learning_rate
        falls_from = rising if self.schedule == "linear" else max(rising, steps // 2)
        return self.learning_rate * min(1, (steps - step) / (steps - falls_from))


_COUNTING = Recipe()
# The parity paper gives neither its warm-up nor AdamW's other settings; these are PyTorch's.
_PARITY = Recipe(
    layers=4,
    positions="learned",
    train_share=None,
    steps=None,
    epochs=60,
    batch_size=64,
    weight_decay=0.01,
    beta2=0.999,
    schedule="linear",
    warmup=0.1,
)
_QUICK = Recipe(
    steps=4000,
    batch_size=64,
    learning_rate=3e-3,
    weight_decay=0.1,
    schedule="hold-then-decay",
    warmup=0.02,
)
_OWN_TASK = replace(_QUICK, train_share=0.8)

# For each task, a transformer's recipe and then what a baseline changes in it. Under "quick", a
# built-in task that is not listed has `_QUICK`.
_RECIPES: dict[str, dict[str, tuple[Recipe, dict[str, Any]]]] = {
    "quick": {
        "counter": (replace(_QUICK, sampling="mixed"), {"weight_decay": 0.0}),
        "dyck": (replace(_OWN_TASK, width=32, heads=2, steps=2000), {}),
        "parity": (replace(_PARITY, positions="rope", epochs=4), {}),
        "modular": (Recipe(layers=1, steps=6000, learning_rate=3e-3), {}),
    },
    "counting-paper": {
        "counter": (_COUNTING, {"steps": 100_000, "beta2": 0.999, "weight_decay": 0.0})
    },
    "parity-paper": {"parity": (_PARITY, {})},
}
_EITHER = (("steps", "epochs"), ("train_share", "train_size"))


def resolve(settings: TrainSettings, own_task: bool = False) -> Recipe:
    """The named recipe for this task and architecture, with the given flags on top."""
    if settings.arch not in ARCHITECTURES:
        raise unknown_name("architecture", settings.arch, ARCHITECTURES)
    if settings.recipe not in _RECIPES:
        raise unknown_name("recipe", settings.recipe, _RECIPES)
    tasks = _RECIPES[settings.recipe]
    task = "" if own_task else settings.task
    if task not in tasks and settings.recipe != "quick":
        raise InputError(f"the {settings.recipe} recipe is for --task {', '.join(tasks)}")
    recipe, baseline = tasks.get(task, (_OWN_TASK if own_task else _QUICK, {}))
    flags = {f.name: getattr(settings, f.name, None) for f in fields(Recipe)}
    given = {name: value for name, value in flags.items() if value is not None}
    if task != "counter":
        for name in sorted({"curriculum", "loss_on"} & set(given)):
            raise InputError(f"--{name.replace('_', '-')} applies only to --task counter")
    if given.get("loss_on") == "answers":
        del given["loss_on"]
    if settings.arch != "transformer":
        for name in sorted({"heads", "positions"} & set(given)):
            raise InputError(f"--{name} applies only to --arch transformer")
        layers = 1 if settings.arch in ("lstm", "gru") else 2
        recipe = replace(recipe, layers=layers, heads=None, positions=None, **baseline)
    for pair in _EITHER:
        if all(name in given for name in pair):
            raise InputError("give --{} or --{}, not both".format(*pair).replace("_", "-"))
        if any(name in given for name in pair):
            given = dict.fromkeys(pair) | given
    return replace(recipe, **given)
