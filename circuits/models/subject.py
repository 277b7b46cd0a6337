"""A loaded model, with what is needed to pose it a task and to say what was measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from circuits.errors import InputError
from circuits.tasks.base import Task
from circuits.tasks.encoding import Tokenized, Vocabulary
from circuits.tasks.registry import make_task, task_class


@dataclass(frozen=True)
class Subject:
    name: str
    model: nn.Module
    context: int
    task: str | None = "addition"
    """A small model's only task, or a pretrained model's default one."""
    fixed_options: Mapping[str, Any] = field(default_factory=dict)
    """The task settings that a small model was made for."""
    tokenizer: Any = None
    default_bos: bool = False
    revision: str | None = None
    folder: Path | None = None
    """The run folder that it came from."""
    weight_processing: str = "none"
    expected: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For a model whose circuit is known: what each probe and setting should name."""

    @property
    def pretrained(self) -> bool:
        return self.tokenizer is not None

    def tokenized(self, bos: bool | None) -> Tokenized:
        if not self.pretrained:
            raise InputError(f"{self.name} has no tokenizer, so it cannot read prompts as text")
        return Tokenized(self.tokenizer, self.context, self.default_bos if bos is None else bos)

    def vocabulary(self, symbols: Sequence[str]) -> Vocabulary:
        size = getattr(getattr(self.model, "cfg", None), "d_vocab", len(symbols))
        if size != len(symbols):
            raise InputError(f"the task has {len(symbols)} symbols, but {self.name} has {size}")
        return Vocabulary(symbols, self.context)

    def pose(
        self,
        task: str | None = None,
        options: Mapping[str, Any] | None = None,
        bos: bool | None = None,
    ) -> Task:
        """The named task, or this model's own, in this model's tokens."""
        task, options = task or self.task, options or {}
        if task is None:
            raise InputError("this model has no tokenizer, so name the task whose symbols it uses")
        kind = task_class(task)
        if self.pretrained:
            return make_task(task, self.tokenized(bos), options)
        if task != self.task:
            raise InputError(
                f"{self.name} cannot encode the {task} task: "
                f"it has only the {self.task} task's vocabulary"
            )
        if bos:
            raise InputError(f"--bos: {self.name} has no BOS token")
        for option, value in self.fixed_options.items():
            if options.get(option, value) != value and option not in kind.adjustable:
                flag = "--" + option.replace("_", "-")
                raise InputError(f"{self.name} was made for {flag} {value}, not {options[option]}")
        options = {**self.fixed_options, **options}
        return make_task(task, self.vocabulary(kind.vocabulary(options)), options)
