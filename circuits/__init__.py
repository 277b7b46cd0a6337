"""What is studied: tasks and models.

The names in `__all__` are the public API. Every submodule is internal and may change.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from circuits.errors import InputError
from circuits.text_task import Prompt, TextTask

if TYPE_CHECKING:
    from torch import nn

__all__ = ["InputError", "Prompt", "TextTask", "load_model"]


def load_model(
    name: str, *, bits: int | None = None, revision: str | None = None, device: str = "cpu"
) -> nn.Module:
    """Load a model by anything that `--model` accepts, in fp32 and in evaluation mode.

    A transformer comes back as a `HookedTransformer`, or as a `TransformerBridge` where
    TransformerLens cannot convert it faithfully. `bits` sets the width of `counter-built`,
    and `revision` picks a branch or commit on the Hub.
    Raises `InputError` if the model is unknown or cannot be loaded.
    """
    # Importing torch takes seconds, which `--help` should not pay.
    from circuits.models.loading import load_subject

    return load_subject(str(name), bits=bits, revision=revision, device=device, convert=True).model
