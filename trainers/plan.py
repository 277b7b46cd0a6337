"""From flags to everything a run needs. All that can be refused is refused here."""

from dataclasses import asdict, dataclass
from typing import Any

from circuits.errors import InputError, require_range
from circuits.models.architecture import Architecture
from circuits.runs import RunConfig
from circuits.tasks.base import Task
from circuits.tasks.encoding import Vocabulary
from circuits.tasks.flags import task_options
from circuits.tasks.registry import make_task, task_class
from trainers.data import Data, Split, make_data
from trainers.recipes import MAX_STEPS, Recipe, resolve
from trainers.settings import TrainSettings

MAX_CONTEXT = 4160
"""The longest counter stream. Every model that has no learned positions may be given this many."""
_SHAPE = ("width", "layers", "heads", "positions")


@dataclass(frozen=True)
class Plan:
    settings: TrainSettings
    recipe: Recipe
    config: RunConfig
    task: Task
    data: Data
    steps: int

    @property
    def eval_every(self) -> int:
        return self.settings.eval_every or min(max(self.steps // 40, 20), 250)


def make_plan(settings: TrainSettings, command: str = "") -> Plan:
    require_range("--seed", settings.seed, 0, 2**63 - 1)
    for flag in ("checkpoint_every", "snapshot_every", "eval_every"):
        if (every := getattr(settings, flag)) is not None:
            require_range("--" + flag.replace("_", "-"), every, 1, MAX_STEPS)
    options = task_options(settings)
    symbols = task_class(settings.task).vocabulary(options)
    recipe = resolve(settings)
    options |= {"sampling": recipe.sampling} if recipe.sampling else {}
    task = make_task(settings.task, Vocabulary(symbols, MAX_CONTEXT), options)
    lessons = recipe.curriculum, recipe.loss_on == "all"
    data = make_data(task, Split(settings.seed, recipe.train_share, recipe.train_size, *lessons))

    training: dict[str, Any] = asdict(recipe)
    parts = [rows for part in data.sets.values() for rows in part.values()]
    longest = max(rows.tokens.shape[1] for rows in parts)
    architecture = Architecture(
        kind=settings.arch,  # type: ignore[arg-type]  # `resolve` has checked it
        vocabulary=len(symbols),
        context=longest if recipe.positions == "learned" else MAX_CONTEXT,
        classes=task.classes,
        **{name: training.pop(name) for name in _SHAPE},
    )
    steps = recipe.steps or _steps_in_epochs(recipe, data)
    del training["epochs"], training["sampling"]  # these show in the steps and the task
    training |= {"steps": steps, "seed": settings.seed}
    config = RunConfig(task.name, task.settings(), architecture, training, command)
    return Plan(settings, recipe, config, task, data, steps)


def _steps_in_epochs(recipe: Recipe, data: Data) -> int:
    if data.size is None:
        raise InputError("this task's training set has no fixed size; use --steps, not --epochs")
    steps = (recipe.epochs or 1) * -(-data.size // recipe.batch_size)
    require_range("the number of steps in --epochs", steps, 1, MAX_STEPS)
    return steps
