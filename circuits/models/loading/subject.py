"""A loaded model, with what is needed to pose it a task and to say what was measured."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from circuits.chat import Chat
from circuits.models.lens import library as lens
from circuits.models.lens.agreement import Logits, disagreement, last_logits, require_finite
from circuits.models.loading.pretrained import Pretrained
from circuits.support.errors import InputError, Unavailable
from circuits.support.typed_values import flag_name
from circuits.tasks.base import Task
from circuits.tasks.custom import Custom
from circuits.tasks.encoding import Tokenized, Vocabulary
from circuits.tasks.registry import make_task, task_class
from circuits.tasks.task_file import TaskSource, compared, own_task, source_of, symbols_of
from circuits.tasks.text_task import TextTask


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
    source: Pretrained | None = None
    """The Hugging Face checkpoint that it was loaded from."""
    symbols: Sequence[str] | None = None
    """The vocabulary of a run that was trained on a user's own task."""
    task_source: TaskSource | None = None
    """Where that task was defined."""
    original: nn.Module | None = None
    """Hugging Face's model, if it shares this one's weights."""
    uncovered: str | None = None
    """Why only the model's own forward pass may be used, if the check on the prompts found so."""

    @property
    def pretrained(self) -> bool:
        return self.tokenizer is not None

    def record(self) -> dict[str, Any]:
        """How the model was loaded, for the `run` section of the results."""
        lora = self.source.lora if self.source else None
        return {"loaded_as": type(self.model).__name__, "lora": lora.record() if lora else None}

    def checked_on(
        self, rows: Sequence[tuple[int, ...]], scored: Callable[["Subject", Any], Logits]
    ) -> "Subject":
        """Make sure that what the engine scores is what the original model computes.

        `scored(subject, rows)` gives the engine's logits at the last token of each row. The
        original is Hugging Face's model if there is one, and otherwise the model itself.

        Returns the subject to go on with: this one, or the first other form of it that agrees on
        these rows. If there is none, it raises `InputError`.
        """
        weight = next(self.model.parameters())
        gpus = {each.device.index for each in self.model.parameters() if each.is_cuda}
        with torch.no_grad(), torch.random.fork_rng(devices=gpus):
            if self.source and self.original is None:
                theirs = self.source.original_logits(rows, weight.dtype)
            else:
                theirs = last_logits(self.original or self.model, rows)
            require_finite(self.name, theirs)
            for form in self._forms(rows):
                try:
                    how = disagreement(scored(form, rows), theirs, weight.dtype)
                except Unavailable as feature:
                    how = f"it has {feature}"
                if not how:
                    return form
        raise InputError(
            f"the probes do not reproduce {self.name}'s own forward pass on these prompts, "
            f"so nothing was measured: {how}"
        )

    def _forms(self, rows: Sequence[tuple[int, ...]]) -> Iterator["Subject"]:
        """From the fastest to the most faithful."""
        yield self
        on_hooks = replace(self, uncovered="a forward pass of its own on these prompts")
        if self.source and self.original is None:  # the conversion may be at fault
            weight = next(self.model.parameters())
            bridge, original = self.source.load(False, rows, weight.dtype, weight.device)
            yield replace(self, model=bridge, original=original)
            on_hooks = replace(on_hooks, model=bridge, original=original)
        yield on_hooks
        if on_hooks.original is not None:  # the bridge is ours to change
            lens.use_original_layers(on_hooks.model)
            yield on_hooks

    def tokenized(self, bos: bool | None, chat: Chat | None = None) -> Tokenized:
        if not self.pretrained:
            raise InputError(f"{self.name} has no tokenizer, so it cannot read prompts as text")
        if bos is None and chat is None:
            bos = self.default_bos and self.tokenizer.bos_token_id is not None
        return Tokenized(self.tokenizer, self.context, bos, chat)

    def vocabulary(self, symbols: Sequence[str]) -> Vocabulary:
        size = getattr(getattr(self.model, "cfg", None), "d_vocab", len(symbols))
        if size != len(symbols):
            raise InputError(f"the task has {len(symbols)} symbols, but {self.name} has {size}")
        if self.symbols is not None and list(symbols) != list(self.symbols):
            raise InputError(
                f"{self.name} was trained on other symbols, or on another order of them; "
                "its config.json lists them"
            )
        return Vocabulary(symbols, self.context)

    def pose(
        self,
        task: str | TextTask | None = None,
        options: Mapping[str, Any] | None = None,
        bos: bool | None = None,
        chat: Chat | None = None,
    ) -> Task:
        """The given task, or this model's own, in this model's tokens."""
        task, options = self.task if task is None else task, options or {}
        if chat and not self.pretrained:
            raise InputError(f"--chat: {self.name} has no tokenizer, and so no chat template")
        if (defined := own_task(task)) is not None:
            for option in options:
                raise InputError(f"{flag_name(option)} applies only to a built-in task")
            return self._pose_own(defined, bos, chat)
        if self.symbols is not None:
            name = self.task_source.name if self.task_source else "FILE.py:Class"
            raise InputError(
                f"{self.name} was trained on a task of your own, whose code a run folder does not "
                f"hold; give it again with --task {name}, or as a TextTask from Python"
            )
        if not isinstance(task, str):
            raise InputError("this model has no tokenizer, so name the task whose symbols it uses")
        kind = task_class(task)
        if self.pretrained:
            return make_task(task, self.tokenized(bos, chat), options)
        if task != self.task:
            raise InputError(
                f"{self.name} cannot encode the {task} task: "
                f"it has only the {self.task} task's vocabulary"
            )
        self._require_no_bos(bos)
        for option, value in self.fixed_options.items():
            if options.get(option, value) != value and option not in kind.adjustable:
                flag = "--" + option.replace("_", "-")
                raise InputError(f"{self.name} was made for {flag} {value}, not {options[option]}")
        options = {**self.fixed_options, **options}
        return make_task(task, self.vocabulary(kind.vocabulary(options)), options)

    def _pose_own(self, task: TextTask, bos: bool | None, chat: Chat | None) -> Custom:
        symbols = () if self.pretrained else symbols_of(task)
        if symbols:
            self._require_no_bos(bos)
        encoding = self.vocabulary(symbols) if symbols else self.tokenized(bos, chat)
        source = compared(source_of(task), self.task_source, self.name)
        return Custom(encoding, task, source=source)

    def _require_no_bos(self, bos: bool | None) -> None:
        if bos:
            raise InputError(f"--bos: {self.name} has no BOS token")
