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
    variables: Mapping[str, bool] = field(default_factory=dict)
    """One or two Boolean facts about the prompt, for truth tables."""


class TextTask(ABC):
    """Subclass this, and pass an instance to `probes.run`."""

    name: str = "custom"
    symbols: Sequence[str] = ()
    """For a model with no tokenizer: its vocabulary, by id. Each piece is then one symbol."""

    @abstractmethod
    def pair(self, rng: Generator) -> tuple[Prompt, Prompt]:
        """A random clean prompt, and a minimally different one with another answer."""

    def every_prompt(self) -> Iterable[Prompt] | None:
        """Override this to list all the task's prompts, so that a model can be verified on them."""
        return None
