"""What a run folder's JSON files hold. Keys that are not listed here are kept, unchecked."""

from collections.abc import Iterable
from typing import Annotated, Any, NotRequired, get_type_hints

from pydantic import StringConstraints
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from circuits.models.small.architecture import Architecture
from circuits.tasks.registry import TASKS, option_names


def table_of(kind: type, names: Iterable[str] | None = None) -> Any:
    """The type of a table that may hold this dataclass's fields, or those that are named."""
    kinds = get_type_hints(kind)
    stored = {name: kinds[name] for name in (kinds if names is None else sorted(names))}
    return TypedDict(kind.__name__, stored, total=False)  # type: ignore[operator]


TASK_SETTINGS = {name: table_of(task, option_names(task)) for name, task in TASKS.items()}


class Training(TypedDict, total=False):
    """`training` in `config.json`, in the order that it is written."""

    train_share: float | None
    train_size: int | None
    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    beta2: float
    schedule: str
    warmup: float
    clip: float
    curriculum: int | None
    loss_on: str | None
    seed: int


class SourceHash(TypedDict):
    name: str
    sha256: str


class StoredConfig(TypedDict):
    """`config.json`."""

    task: str
    task_settings: dict[str, Any]
    architecture: table_of(Architecture)  # type: ignore[valid-type]
    training: Training
    command: str
    symbols: NotRequired[list[str] | None]
    task_source: NotRequired[SourceHash]


class PartMetrics(TypedDict):
    """How the model does on the training or the held-out sequences."""

    loss: float
    accuracy: float
    uniform: float | None
    stratified: float
    by_stratum: dict[Annotated[str, StringConstraints(pattern=r"^\d+$")], float | str]


class StepMetrics(TypedDict):
    """One line of `metrics.jsonl`."""

    step: int
    loss: float
    weight_norm: float
    train: PartMetrics
    held_out: PartMetrics | None


Dynamics = TypedDict("Dynamics", {"class": str, "fitted_at": int | None, "learned_at": int | None})


class RunSummary(TypedDict):
    """`summary.json`."""

    parameters: int
    dynamics: Dynamics
    final: StepMetrics
