"""A saved circuit as a model of its own."""

from collections.abc import Iterable

import torch
from numpy.random import default_rng
from torch import nn

from circuits.errors import InputError
from circuits.models.ablated import Ablated
from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from probes.core.circuit_file import SavedCircuit
from probes.core.edge_graph import EdgeGraph
from probes.core.graph import Component
from probes.engine import Engine, Mean, Zero, make_engine
from probes.measures.ablation import require_present
from probes.measures.edge_ablation import edge_sites, require_edges_of
from probes.verification.edge_model import EdgeModel

REFERENCES = 2048


def require_verifiable(saved: SavedCircuit, engine: Engine) -> None:
    if saved.edges is None:
        require_present(saved.components, engine, "--circuit")
    else:
        require_edges_of(saved, engine, "--circuit")
    if saved.ablation not in ("mean", "zero"):
        raise InputError(
            f"--circuit needs one found by mean or zero ablation, not {saved.ablation}"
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
    return Mean(engine, [first, last, shortest], references, edge_sites(engine))


def _tokens(example: Example) -> tuple[int, ...]:
    return example.tokens


def _length(example: Example) -> int:
    return len(example.tokens)


def circuit_as_model(model: nn.Module, task: Task, saved: SavedCircuit, seed: int) -> nn.Module:
    engine = make_engine(model).ungrouped() if saved.per_head else make_engine(model)
    require_verifiable(saved, engine)
    references = task.sample_whole(REFERENCES, default_rng([seed, 1]))
    if len({len(example.tokens) for example in references}) > 1:
        raise InputError(f"--circuit needs prompts of one length, which the {task.name} task lacks")
    if saved.edges is not None:
        edges = saved.edge_ids(EdgeGraph(engine.sizes), "--circuit")
        replacement = edge_replacement(engine, task, saved.ablation)
        return EdgeModel(engine, edges, replacement, len(references[0].tokens))
    sites = {c.site for c in engine.components if c not in saved.components}
    means, held = Mean(engine, references, references, sites), {}
    for site in sites:
        heads = [Component("head", site.layer, head) for head in range(engine.sizes.heads)]
        where = [head not in saved.components for head in heads] if site.kind == "head" else True
        table = means.by_position(site) * (saved.ablation == "mean")
        held[str(site.kind), site.layer] = torch.tensor(where, device=engine.device), table
    return Ablated(model, held)
