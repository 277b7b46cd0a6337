"""A saved circuit as a model of its own."""

import torch
from numpy.random import default_rng
from torch import nn

from circuits.errors import InputError
from circuits.models.ablated import Ablated
from circuits.tasks.base import Task
from probes.core.circuit_file import SavedCircuit
from probes.core.graph import Component
from probes.engine import Engine, Mean, make_engine
from probes.measures.ablation import require_present

REFERENCES = 2048


def require_verifiable(saved: SavedCircuit, engine: Engine) -> None:
    require_present(saved.components, engine, "--circuit")
    if saved.ablation not in ("mean", "zero"):
        raise InputError(
            f"--circuit needs one found by mean or zero ablation, not {saved.ablation}"
        )


def circuit_as_model(model: nn.Module, task: Task, saved: SavedCircuit, seed: int) -> nn.Module:
    engine = make_engine(model)
    require_verifiable(saved, engine)
    references = task.sample_whole(REFERENCES, default_rng([seed, 1]))
    if len({len(example.tokens) for example in references}) > 1:
        raise InputError(f"--circuit needs prompts of one length, which the {task.name} task lacks")
    sites = {c.site for c in engine.components if c not in saved.components}
    means, held = Mean(engine, references, references, sites), {}
    for site in sites:
        heads = [Component("head", site.layer, head) for head in range(engine.sizes.heads)]
        where = [head not in saved.components for head in heads] if site.kind == "head" else True
        table = means.by_position(site) * (saved.ablation == "mean")
        held[str(site.kind), site.layer] = torch.tensor(where, device=engine.device), table
    return Ablated(model, held)
