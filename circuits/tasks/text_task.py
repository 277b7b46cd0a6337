"""The public way to define a task. Public as `circuits.TextTask` and `circuits.Prompt`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.random import Generator


@dataclass(frozen=True)
class Prompt:
    """A prompt, and the text that should follow it."""

    pieces: Sequence[str]
    """Joined as they are, so each piece brings its own leading space."""
    answer: str
    sources: Sequence[int] = ()
    """The indices of the pieces that a correct algorithm must read. Each means its last token."""
    variables: Mapping[str, bool | int | str] = field(default_factory=dict)
    """Facts about the prompt that a model might hold, for truth tables and interchange tests."""
    stratum: int = 0
    """A whole number from 0, such as a difficulty. Accuracy is also given for each."""
    spans: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Places to patch and look at: by name, the indices of their pieces."""


class TextTask(ABC):
    """Subclass this. Pass an instance from Python, or `--task FILE.py:Class` to a command."""

    name: str = "custom"
    symbols: Sequence[str] = ()
    """For a model with no tokenizer: its vocabulary, by id. Each piece is then one symbol."""
    stratum_meaning: str = "stratum"
    """What the prompts' `stratum` is called in reports, such as `depth`."""

    @abstractmethod
    def pair(self, rng: Generator) -> tuple[Prompt, Prompt]:
        """A random clean prompt, and a minimally different one with another answer."""

    def every_prompt(self) -> Iterable[Prompt] | None:
        """Override this to list all the task's prompts, so that a model can be verified on them."""
        return None

    def edits(self, rng: Generator) -> Mapping[str, tuple[Prompt, Prompt]]:
        """Override this to give counterfactual edits: by name, a random prompt before and after.

        An edit may change the answer or keep it. A call may leave out one that does not apply.
        """
        return {}
