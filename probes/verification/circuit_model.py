"""A saved circuit as a model of its own."""

from collections.abc import Iterable

import torch
from numpy.random import default_rng
from torch import nn

from circuits.models.small.ablated import Ablated
from circuits.support.errors import InputError
from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from probes.engine import Engine, Mean, Zero, make_engine
from probes.graph.circuit import Circuit
from probes.graph.edge_graph import EdgeGraph
from probes.graph.sites import Component
from probes.study.judge import engine_for, require_fits
from probes.verification.edge_model import EdgeModel

REFERENCES = 2048


def ablation_of(circuit: Circuit) -> str:
    """Of those that it names, one that gives the same values for every state, if there is one."""
    named = circuit.ablations or ("mean",)
    return next((method for method in named if method in ("mean", "zero")), named[0])


def require_verifiable(saved: Circuit, engine: Engine) -> None:
    require_fits(saved, engine)
    if ablation_of(saved) not in ("mean", "zero"):
        raise InputError(
            f"--circuit needs one found by mean or zero ablation, not {ablation_of(saved)}"
        )


def edge_replacement(
    engine: Engine, task: Task, method: str, prompts: Iterable[Example] = ()
) -> Mean | Zero:
    """What the missing edges carry. The search for an exact circuit uses the very same values.

    They therefore depend on no seed, and on nothing but the model and the task. A task whose
    prompts vary in length must give all those that will be run.
    """
    if method == "zero":
        return Zero()
    references = task.sample_whole(REFERENCES, default_rng(0))
    # These few settle what the rest share: their common prefix, and a mean for every position.
    first = last = shortest = longest = max(references, key=_length)
    for prompt in prompts:
        first, last = min(first, prompt, key=_tokens), max(last, prompt, key=_tokens)
        shortest, longest = min(shortest, prompt, key=_length), max(longest, prompt, key=_length)
    references += [longest] * (longest not in references)
    return Mean(engine, [first, last, shortest], references, engine.outputs)


def _tokens(example: Example) -> tuple[int, ...]:
    return example.tokens


def _length(example: Example) -> int:
    return len(example.tokens)


def circuit_as_model(model: nn.Module, task: Task, saved: Circuit, seed: int) -> nn.Module:
    engine = engine_for(saved, make_engine(model))
    require_verifiable(saved, engine)
    references = task.sample_whole(REFERENCES, default_rng([seed, 1]))
    if len({len(example.tokens) for example in references}) > 1:
        raise InputError(f"--circuit needs prompts of one length, which the {task.name} task lacks")
    if saved.level == "edges" or saved.neurons:
        edges = saved.edge_ids(EdgeGraph(engine.sizes))
        replacement = edge_replacement(engine, task, ablation_of(saved))
        return EdgeModel(engine, edges, replacement, len(references[0].tokens), saved.neurons)
    taps = {c.tap for c in engine.components if c not in saved.components}
    means, held = Mean(engine, references, references, taps), {}
    for tap in taps:
        heads = [Component("head", tap.layer, head) for head in range(engine.sizes.heads)]
        where = [head not in saved.components for head in heads] if tap.kind == "head" else True
        table = means.by_position(tap) * (ablation_of(saved) == "mean")
        held[str(tap.kind), tap.layer] = torch.tensor(where, device=engine.device), table
    return Ablated(model, held)
