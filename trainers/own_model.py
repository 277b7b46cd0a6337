"""A `HookedTransformer` of the user's, as the start of a run."""

from dataclasses import replace
from typing import Any

import torch

from circuits.models.lens.library import HookedTransformer, altered
from circuits.models.small.architecture import Architecture
from circuits.runs import folder as runs
from circuits.support.errors import InputError
from trainers.plan import TrainingPlan

_START = "initial_weights"


def architecture_of(model: Any) -> Architecture:
    """Refuses a model that its run folder would not give back."""
    if not isinstance(model, HookedTransformer):
        raise InputError(f"model must be a HookedTransformer, not {type(model).__name__}")
    if model.tokenizer is not None:
        raise InputError(
            "training uses the task's own symbols, so the model must have no tokenizer"
        )
    if any(weight.dtype != torch.float32 for weight in model.parameters()):
        raise InputError("training is in float32; convert the model with model.to(torch.float32)")
    if not any(weight.requires_grad for weight in model.parameters()):
        raise InputError("every parameter of the model is frozen, so there is nothing to train")
    architecture = Architecture.of(model)
    if altered(model) or not _is_rebuilt_by(architecture, model):
        raise InputError(
            "a run folder stores only a model's config and weights, so remove the hooks, modules "
            "or other changes that you made to this one"
        )
    return architecture


@torch.no_grad()
def _is_rebuilt_by(architecture: Architecture, model: HookedTransformer) -> bool:
    rebuilt = architecture.build()
    if runs.shapes(dict(rebuilt.named_parameters())) != runs.shapes(dict(model.named_parameters())):
        return False
    rebuilt.load_state_dict(dict(model.named_parameters()), strict=False)
    tokens = torch.arange(min(architecture.context, 16))[None] % architecture.vocabulary
    own = model(tokens.to(model.W_E.device)).cpu()
    return torch.allclose(rebuilt(tokens), own, rtol=1e-3, atol=1e-3, equal_nan=True)


def starting_from(plan: TrainingPlan, model: HookedTransformer) -> TrainingPlan:
    """The plan, with a record of the model's weights, so that it resumes no other model's run.

    A model is trained in place. So one that holds the folder's latest weights is that run's too.
    """
    folder, start = plan.settings.out, runs.digest(dict(model.named_parameters()))
    stored = runs.RunConfig.read(folder)
    saved = stored and (folder / runs.WEIGHTS).exists()
    if stored and saved and runs.digest(runs.read_tensors(folder / runs.WEIGHTS)[0]) == start:
        start = stored.training.get(_START, start)
    frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
    config = replace(plan.config, training=plan.config.training | {_START: start, "frozen": frozen})
    trainable = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    return replace(plan, config=config, parameters=trainable)
