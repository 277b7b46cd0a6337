"""From flags to everything a run needs. All that can be refused is refused here."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from circuits.models.small.architecture import Architecture, parameter_count
from circuits.runs.folder import RunConfig
from circuits.support.errors import InputError, require_range
from circuits.support.typed_values import flag_name
from circuits.tasks.base import Task
from circuits.tasks.custom import Custom
from circuits.tasks.encoding import Vocabulary
from circuits.tasks.flags import task_options
from circuits.tasks.registry import make_task, task_class
from circuits.tasks.task_file import is_task_file, load_task, source_of, symbols_of
from circuits.tasks.text_task import TextTask
from trainers.data import Data, DataSplit, make_data
from trainers.recipes import MAX_STEPS, Recipe, resolve
from trainers.settings import TrainSettings

MAX_CONTEXT = 4160
"""The longest counter stream. Every model that has no learned positions may be given this many."""
_SHAPE = ("width", "layers", "heads", "positions")
_PARAMETERS: dict[str, int] = {}


@dataclass(frozen=True)
class TrainingPlan:
    settings: TrainSettings
    recipe: Recipe
    config: RunConfig
    task: Task
    data: Data
    steps: int
    parameters: int
    """How many are trained."""

    @property
    def eval_every(self) -> int:
        return self.settings.eval_every or min(max(self.steps // 40, 20), 250)


def make_plan(
    settings: TrainSettings,
    command: str = "",
    own_task: TextTask | None = None,
    own_architecture: Architecture | None = None,
    data_for: Callable[[Task, DataSplit], Data] = make_data,
) -> TrainingPlan:
    """The user's own task or architecture takes the place of the flags that describe one."""
    require_range("--seed", settings.seed, 0, 2**63 - 1)
    for flag in ("checkpoint_every", "snapshot_every", "eval_every"):
        if (every := getattr(settings, flag)) is not None:
            require_range(flag_name(flag), every, 1, MAX_STEPS)
    if own_task is None and is_task_file(settings.task):
        own_task = load_task(settings.task)
    options = task_options(settings)
    symbols = task_class(settings.task).vocabulary(options) if own_task is None else _own(own_task)
    recipe = resolve(settings, own_task is not None)
    encoding = Vocabulary(symbols, own_architecture.context if own_architecture else MAX_CONTEXT)
    if own_task is None:
        options |= {"sampling": recipe.sampling} if recipe.sampling else {}
        task = make_task(settings.task, encoding, options)
    else:
        for option in options:
            raise InputError(f"{flag_name(option)} applies only to a built-in task")
        task = Custom(encoding, own_task)
    lessons = recipe.curriculum, recipe.loss_on == "all"
    data = data_for(task, DataSplit(settings.seed, recipe.train_share, recipe.train_size, *lessons))

    if own_architecture is not None:
        _require_suited(own_architecture, settings, task, data)
    elif recipe.positions == "learned":
        # A user's task may have prompts that are longer than any that were drawn so far.
        encoding.context = data.longest * (1 if own_task is None else 2)
    architecture = own_architecture or Architecture(
        kind=settings.arch,  # type: ignore[arg-type]  # `resolve` has checked it
        vocabulary=len(symbols),
        context=encoding.context,
        classes=task.classes,
        **{name: getattr(recipe, name) for name in _SHAPE},
    )
    steps = recipe.steps or _steps_in_epochs(recipe, data)
    # What is left out shows in the architecture, the steps and the task.
    training = {k: x for k, x in asdict(recipe).items() if k not in (*_SHAPE, "epochs", "sampling")}
    training |= {"steps": steps, "seed": settings.seed}
    config = RunConfig(task.name, task.settings(), architecture, training, command)
    if own_task is not None:
        # Its code is not stored, so its examples are what tells it from another of the same name.
        training["examples"] = data.digest()
        config = replace(config, symbols=list(symbols), task_source=source_of(own_task))
    return TrainingPlan(settings, recipe, config, task, data, steps, parameters_of(architecture))


def parameters_of(architecture: Architecture) -> int:
    """Remembered, since a grid has many runs of each architecture."""
    if (key := repr(architecture)) not in _PARAMETERS:
        _PARAMETERS[key] = parameter_count(architecture.outline())
    return _PARAMETERS[key]


def _own(task: TextTask) -> tuple[str, ...]:
    """The task's vocabulary."""
    if not (symbols := symbols_of(task)):
        raise InputError(f"to be trained on, the {task.name} task must list its `symbols`")
    return symbols


def _require_suited(model: Architecture, settings: TrainSettings, task: Task, data: Data) -> None:
    given = [name for name in _SHAPE if getattr(settings, name) is not None]
    for name in given + ["arch"] * (settings.arch != "transformer"):
        raise InputError(f"{name} describes a new model, so it cannot be given with `model`")
    size = task.encoding.size
    if model.vocabulary != size:
        raise InputError(f"the task has {size} symbols, but the model has {model.vocabulary}")
    if model.classes not in (None, task.classes):
        raise InputError(f"the model has {model.classes} outputs, but the task needs {size}")
    if data.longest > model.context:
        raise InputError(
            f"a sequence of {data.longest:,} tokens is beyond the model's context of "
            f"{model.context:,}"
        )


def _steps_in_epochs(recipe: Recipe, data: Data) -> int:
    if data.size is None:
        raise InputError("this task's training set has no fixed size; use --steps, not --epochs")
    steps = (recipe.epochs or 1) * -(-data.size // recipe.batch_size)
    require_range("the number of steps in --epochs", steps, 1, MAX_STEPS)
    return steps
