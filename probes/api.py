"""The commands as Python functions. Their keywords are named like the commands' flags.

Each takes a model by name or in memory. One in memory runs where it is, and is left as it was
found. Each raises `circuits.InputError` for bad input.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from circuits import TextTask
from probes.core.options import PROBES, ModelOptions, ScanOptions
from probes.discovery.options import CircuitOptions
from probes.results import Results
from probes.steps import Given, circuit_study, opened, scan_study, verification

# The heavy libraries are imported inside functions, so that `--help` does not pay for them.
if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor, nn

    from circuits.models.subject import Subject
    from probes.report.attention import AttentionViewer

    Model: TypeAlias = nn.Module | Subject | str | os.PathLike[str]
    Pairs: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | DataFrame


def run(
    model: Model,
    task: str | TextTask | None = None,
    *,
    pairs: Pairs | None = None,
    tokenizer: Any = None,
    probes: str | Sequence[str] = PROBES,
    examples: int | None = None,
    seed: int = 0,
    metric: str | Callable[..., Tensor] = "logit-diff",
    progress: bool = False,
    **options: Any,
) -> Results:
    """Scan a model with the probes.

    `model` is a name, a `HookedTransformer`, a `TransformerBridge`, or a Hugging Face model with
    its `tokenizer`.

    Give a `task`, or `pairs` as a file, a DataFrame or dictionaries. `metric` is a name, or a torch
    function from logits [row, vocabulary] to one number for each row, where higher is better; if it
    has more parameters, they get the right token, the wrong token and the intact model's logits.
    `options` are the scan's other flags, such as `bos=False` or `by_position=True`.
    """
    given = Given(model, task, pairs, metric, tokenizer)
    chosen = given.options(ScanOptions, probes=probes, examples=examples, seed=seed, **options)
    return scan_study(chosen, given, progress=progress)


def find_circuit(
    model: Model,
    task: str | TextTask | None = None,
    *,
    pairs: Pairs | None = None,
    tokenizer: Any = None,
    metric: str | Callable[..., Tensor] = "logit-diff",
    progress: bool = False,
    **options: Any,
) -> Results:
    """Find a small circuit that does the task, and test it on prompts that did not choose it.

    The arguments are as for `run`, and `options` are the flags of `python -m probes.circuit`. If
    the model does not do the task, the results have an empty `circuit` and say why in `no_circuit`.
    """
    given = Given(model, task, pairs, metric, tokenizer)
    return circuit_study(given.options(CircuitOptions, **options), given, progress=progress)


def verify_model(
    model: Model,
    task: str | TextTask | None = None,
    *,
    tokenizer: Any = None,
    progress: bool = False,
    **options: Any,
) -> Results:
    """Count the prompts that a model gets wrong: among all there are, or a sample with a bound.

    `task` is `counter`, `parity`, `modular` or `dyck`, or a `TextTask` as an instance or as
    `"FILE.py:Class"`, which is checked exhaustively if it defines `every_prompt`. `options` are the
    flags of `python -m probes.verify`. For a model in memory they may also be the settings that it
    was trained with, such as `endian="little"`. `circuit` may be a file, or the results of
    `find_circuit`. `tokenizer` is as for `run`.
    """
    return verification(Given(model, task, tokenizer=tokenizer), options, progress=progress)


def show_attention(
    model: Model,
    prompt: str | Sequence[str],
    heads: str | Sequence[str],
    *,
    task: str | TextTask | None = None,
    tokenizer: Any = None,
    bos: bool | None = None,
    **options: Any,
) -> AttentionViewer:
    """Show heads such as `"L2H3"` on a prompt, in circuitsvis. A notebook displays the result.

    For a model without a tokenizer, write the prompt in its task's symbols. `options` may give the
    `revision`, `device` or `engine`. The viewer also has `tokens`, `patterns` and `save(file)`.
    """
    from probes.measures.attention_views import attention_on_prompt
    from probes.report.attention import AttentionViewer

    given = Given(model, tokenizer=tokenizer)
    chosen = given.options(ModelOptions, **options)
    with opened(chosen, given, task=task if isinstance(task, str) else None) as subject:
        plain = chosen.engine == "plain"
        return AttentionViewer(*attention_on_prompt(subject, task, prompt, heads, bos, plain))
