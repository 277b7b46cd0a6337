"""From what a caller passes to options and a loaded model. This imports nothing heavy."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from circuits import InputError, TextTask
from circuits.support.memory import one_line_if_out_of_memory
from circuits.support.progress import waiting
from probes.graph.circuit import Circuit
from probes.study.keywords import from_keywords
from probes.study.options import ModelOptions

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

    from circuits.models.loading.subject import Subject

Model: TypeAlias = "nn.Module | Subject | str | os.PathLike[str]"
Pairs: TypeAlias = "str | os.PathLike[str] | Iterable[Mapping[str, Any]] | DataFrame"
TaskGiven: TypeAlias = "str | os.PathLike[str] | TextTask"
MetricGiven: TypeAlias = "str | Callable[..., Tensor]"
Group = TypeVar("Group")


@dataclass(frozen=True)
class Arguments:
    """What a Python caller passes as objects where a command has a name or a file."""

    model: Any = None
    task: Any = None
    pairs: Any = None
    metric: Any = None
    tokenizer: Any = None

    def __post_init__(self) -> None:
        if self.task is not None and self.pairs is not None:
            raise InputError("give a task or pairs, not both")
        if isinstance(self.task, os.PathLike):
            object.__setattr__(self, "task", os.fspath(self.task))
        if not isinstance(self.task, str | TextTask | None):
            raise InputError("task must be a name, a file or an instance of a circuits.TextTask")
        if not (isinstance(self.metric, str | None) or callable(self.metric)):
            raise InputError("metric must be one metric's name, or a torch function")
        if self.tokenizer is not None and not self.model_in_memory:
            raise InputError("tokenizer= applies only to a Hugging Face model in memory")
        rows = self.rows
        is_sequence = isinstance(rows, Iterable) or hasattr(rows, "__getitem__")
        if rows is not None and (hasattr(rows, "keys") or not is_sequence):
            raise InputError("pairs must be a file, a DataFrame or a list of dictionaries")

    @property
    def model_in_memory(self) -> bool:
        return not isinstance(self.model, str | os.PathLike | None)

    @property
    def lacks_tokenizer(self) -> bool:
        """A Hugging Face model does. TransformerLens's models hold their own, if they need one."""
        return self.model_in_memory and not hasattr(self.model, "tokenizer")

    @property
    def rows(self) -> Any:
        """The pairs, if they are not in a file."""
        if isinstance(self.pairs, str | os.PathLike):
            return None
        return self.pairs.to_dict("records") if hasattr(self.pairs, "columns") else self.pairs

    def options(self, kind: type[Group], **keywords: Any) -> Group:
        """The command's options, from these keywords and from whatever was given by name."""
        for_loading = {"device", "dtype", "revision"} if self.model_in_memory else set()
        for name in sorted(for_loading & set(keywords)):
            raise InputError(f"{name} applies only to a model given by name")
        named = {"task": self.task, "pairs": self.pairs, "metric": self.metric}
        keywords |= {k: x for k, x in named.items() if isinstance(x, str | os.PathLike)}
        for name in ("circuit", "evaluate"):
            keywords |= {name: _circuit_source(name, keywords[name])} if name in keywords else {}
        keywords["model"] = "in memory" if self.model_in_memory else str(self.model)
        return from_keywords(kind, keywords)


def _circuit_source(name: str, given: Any) -> Path | Circuit | None:
    if isinstance(given, str | os.PathLike):
        return Path(given)
    if isinstance(given, Mapping):  # a search's results
        return Circuit.given(given)
    if isinstance(given, Circuit) and not len(given):
        raise InputError(f"{name} is an empty circuit")
    if not isinstance(given, Circuit | None):
        raise InputError(f"{name} must be a Circuit, a search's results or a circuit's file")
    return given


@contextmanager
def opened(
    options: ModelOptions,
    given: Arguments,
    bits: int | None = None,
    task: str | None = None,
    progress: bool = False,
) -> Iterator[Subject]:
    """Load the model, or borrow the one in memory. `task` says whose symbols that one uses."""
    with (
        one_line_if_out_of_memory(),
        waiting("loading the model (the first run downloads it)", progress),
    ):
        from circuits.models.lens.agreement import advice_on_overflow
        from circuits.models.loading.by_name import load_subject
        from circuits.models.loading.in_memory import borrowed
        from circuits.models.loading.subject import Subject

        source: AbstractContextManager[Subject]
        if isinstance(given.model, Subject):
            source = nullcontext(given.model)
        elif given.model_in_memory:
            source = borrowed(given.model, task, given.tokenizer)
        else:
            loaded = load_subject(
                options.model,
                bits=bits,
                revision=options.revision,
                device=options.device,
                dtype=options.dtype,
            )
            source = nullcontext(loaded)
    with one_line_if_out_of_memory(), source as subject, advice_on_overflow(subject.model):
        yield subject


@contextmanager
def running(subject: Subject, given: Any = None) -> Iterator[None]:
    """To use a subject again after `opened`. `given` is the model as the caller passed it."""
    from torch import nn

    from circuits.models.lens.agreement import advice_on_overflow
    from circuits.models.loading.in_memory import in_use

    borrowing = in_use(given) if isinstance(given, nn.Module) else nullcontext()
    with one_line_if_out_of_memory(), borrowing, advice_on_overflow(subject.model):
        yield
