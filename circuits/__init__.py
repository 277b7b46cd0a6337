"""What is studied: tasks and models.

The names in `__all__` are the public API. Every submodule is internal and may change.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, get_type_hints

from circuits.artifacts import ARTIFACTS
from circuits.runs.record import load_run
from circuits.support.errors import InputError
from circuits.tasks.text_task import Prompt, TextTask

if TYPE_CHECKING:
    from torch import nn

__all__ = ["ARTIFACTS", "InputError", "Prompt", "TextTask", "load_model", "load_run", "new_model"]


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
    from circuits.models.loading.by_name import load_subject

    return load_subject(str(name), bits=bits, revision=revision, device=device, convert=True).model


def new_model(
    kind: str,
    *,
    width: int,
    layers: int,
    vocabulary: int,
    context: int,
    heads: int = 4,
    positions: str = "rope",
    classes: int | None = None,
    seed: int = 0,
) -> nn.Module:
    """Build an untrained small model, as `trainers.train` does.

    Args:
        kind: transformer, lstm, gru, mamba or mamba2.
        width: Of the residual stream, or the hidden state.
        layers: How many.
        vocabulary: How many tokens it can read.
        context: The length of its longest prompt.
        heads: For a transformer: how many in each layer.
        positions: For a transformer: rope, learned, alibi or none.
        classes: A classifier has this many outputs. Unset: it predicts tokens.
        seed: Seeds the weights.
    """
    from circuits.models.small.architecture import Architecture
    from circuits.support.typed_values import checked

    shape = {"width": width, "layers": layers, "vocabulary": vocabulary, "context": context}
    given = {"kind": kind, **shape, "heads": heads, "positions": positions, "classes": classes}
    types = get_type_hints(Architecture)
    return Architecture(**{k: checked(k, x, types[k]) for k, x in given.items()}).build(seed)
