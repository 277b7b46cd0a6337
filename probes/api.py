"""The commands as Python functions. Their keywords are named like the commands' flags.

Each takes a model by name or in memory. One in memory runs where it is, and is left as it was
found. Each raises `circuits.InputError` for bad input.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from circuits import TextTask
from probes.graph.circuit import Circuit
from probes.output import Results
from probes.pipelines.steps import circuit_study, decompilation, scan_study, verification
from probes.search.options import CircuitOptions, Method
from probes.study.opening import Arguments, MetricGiven, Model, Pairs, TaskGiven, opened
from probes.study.options import PROBES, ModelOptions, PromptOptions, ScanOptions

# The heavy libraries are imported inside functions, so that `--help` does not pay for them.
if TYPE_CHECKING:
    from probes.report.attention import AttentionViewer

CircuitGiven = Circuit | Results | str | os.PathLike[str]


def run(
    model: Model,
    task: TaskGiven | None = None,
    *,
    pairs: Pairs | None = None,
    tokenizer: Any = None,
    probes: str | Sequence[str] = PROBES,
    examples: int | None = None,
    seed: int = 0,
    metric: MetricGiven = "logit-diff",
    ablation: str | Sequence[str] = ("mean",),
    by_position: bool = False,
    screen: int | None = None,
    circuit: CircuitGiven | None = None,
    progress: bool = False,
    **options: Any,
) -> Results:
    """Scan a model with the probes.

    Args:
        model: Anything that `--model` accepts, a `HookedTransformer`, a `TransformerBridge`, or a
            Hugging Face model.
        task: A built-in task's name, a template file or a `TextTask`. Unset: the model's own.
        pairs: In place of a task: a pair file, a DataFrame or a list of dictionaries.
        tokenizer: That of a Hugging Face model in memory.
        probes: Which probes to run.
        examples: How many examples, and pairs in each family. Unset: 256 for a small model or
            from `pairs`, and otherwise 32.
        seed: Seeds every random draw.
        metric: A name, or a torch function from logits [row, vocabulary] to one number for each
            row, where higher is better. If it has more parameters, they get the right token, the
            wrong token and the intact model's logits.
        ablation: What takes an ablated component's place: any of mean, resample, zero and corrupt.
        by_position: Whether to patch at one token, and at one span, at a time too.
        screen: For a large model: measure only this many heads and MLPs, picked by gradients.
        circuit: A `Circuit` or its file, to ablate as a whole, as is all the rest.
        progress: Whether to show progress on stderr.
        options: The other flags of `python -m probes.scan`, such as `bos=False`.
    """
    given = Arguments(model, task, pairs, metric, tokenizer)
    chosen = given.options(
        ScanOptions,
        probes=probes,
        examples=examples,
        seed=seed,
        ablation=ablation,
        by_position=by_position,
        screen=screen,
        circuit=circuit,
        **options,
    )
    return scan_study(chosen, given, progress=progress)


def find_circuit(
    model: Model,
    task: TaskGiven | None = None,
    *,
    pairs: Pairs | None = None,
    tokenizer: Any = None,
    level: Literal["nodes", "edges"] | None = None,
    size: int | None = None,
    method: Method | None = None,
    ablation: str | Sequence[str] | None = None,
    places: bool | None = None,
    exact: bool = False,
    evaluate: CircuitGiven | None = None,
    examples: int | None = None,
    seed: int = 0,
    metric: MetricGiven = "logit-diff",
    progress: bool = False,
    **options: Any,
) -> Results:
    """Find a small circuit that does the task, and test it on prompts that did not choose it.

    The results' `circuit` is what was found. If it is None, `results["no_circuit"]` says why.

    Args:
        model: As for `run`.
        task: As for `run`.
        pairs: As for `run`.
        tokenizer: As for `run`.
        level: Whether to choose heads and MLPs, or the edges between them. Unset: edges, wherever
            the edge pass covers the model.
        size: Keep at most this many edges. Unset: the fewest that suffice.
        method: How edges are ranked: learned, eap-ig or eap. Unset: learned.
        ablation: What replaces the rest, or a list, under each of which the circuit must hold: any
            of corrupt, scrambled, mean, resample and zero. Unset: the first three, but mean for
            nodes and with `exact`.
        places: Whether each edge holds at one place in the prompt. Unset: yes, unless `exact`.
        exact: Whether to repair the edges until they are right on every state of the task.
        evaluate: A `Circuit`, its file or a graph of MIB's, to test instead of searching.
        examples: How many, of which half choose the circuit. Unset: 256 for a small model,
            512 for a pretrained one's edges, and 64 for its heads.
        seed: Seeds every random draw.
        metric: As for `run`. Faithfulness is measured in it.
        progress: Whether to show progress on stderr.
        options: The other flags of `python -m probes.circuit`, such as `target=0.95`.
    """
    given = Arguments(model, task, pairs, metric, tokenizer)
    chosen = given.options(
        CircuitOptions,
        level=level,
        size=size,
        method=method,
        ablation=ablation or (),
        places=places,
        exact=exact,
        evaluate=evaluate,
        examples=examples,
        seed=seed,
        **options,
    )
    return circuit_study(chosen, given, progress=progress)


def verify_model(
    model: Model,
    task: str | TextTask | None = None,
    *,
    tokenizer: Any = None,
    circuit: CircuitGiven | None = None,
    progress: bool = False,
    **options: Any,
) -> Results:
    """Count the prompts that a model gets wrong: among all there are, or a sample with a bound.

    Args:
        model: As for `run`.
        task: `counter`, `parity`, `modular` or `dyck`, or a `TextTask` as an instance or as
            `"FILE.py:Class"`, which is checked exhaustively if it defines `every_prompt`.
        tokenizer: As for `run`.
        circuit: A `Circuit`, its file or the results of `find_circuit`, to check alone.
        progress: Whether to show progress on stderr.
        options: The other flags of `python -m probes.verify`. For a model in memory they may also
            be the settings that it was trained with, such as `endian="little"`.
    """
    given = Arguments(model, task, tokenizer=tokenizer)
    return verification(given, options | {"circuit": circuit}, progress=progress)


def decompile_model(
    model: Model, task: str | TextTask | None = None, *, progress: bool = False, **options: Any
) -> Results:
    """Write a small transformer out as a short program, and check that against the model.

    `results["program"]` is the text of `program.py`, and `results["disagree"]` says on how many of
    `results["states"]` its answer is not the model's.

    Args:
        model: A shipped model, a run folder, or a `HookedTransformer` of a task's own symbols.
        task: As for `verify_model`. It gives the prompts; its answers play no part.
        progress: Whether to show progress on stderr.
        options: The other flags of `python -m probes.decompile`. For a model in memory they may
            also be the settings that it was trained with, such as `endian="little"`.
    """
    return decompilation(Arguments(model, task), options, progress=progress)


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
    """Show heads' attention on a prompt, in circuitsvis.

    A notebook displays the result, which also has `tokens`, `patterns` and `save(file)`.

    Args:
        model: As for `run`.
        prompt: Text or, for a model without a tokenizer, its task's symbols.
        heads: Names such as `"L2H3"`.
        task: For a model in memory that has no tokenizer: whose symbols it uses.
        tokenizer: As for `run`.
        bos: Whether to start with the BOS token. Unset: as TransformerLens does for this model.
        options: The model's `revision`, `device`, `dtype` or `engine`, and `chat`, `system_prompt`
            or `reply_start`.
    """
    from probes.explain.attention_views import attention_on_prompt
    from probes.report.attention import AttentionViewer

    given = Arguments(model, tokenizer=tokenizer)
    chat = {k: options.pop(k) for k in ("chat", "system_prompt", "reply_start") if k in options}
    posed, chosen = PromptOptions(bos=bos, **chat), given.options(ModelOptions, **options)
    with opened(chosen, given, task=task if isinstance(task, str) else None) as subject:
        plain = chosen.engine == "plain"
        return AttentionViewer(*attention_on_prompt(subject, task, prompt, heads, posed, plain))
