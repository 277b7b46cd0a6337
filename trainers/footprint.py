"""How much memory a run will take, known before its model is built."""

import torch

from circuits.support.memory import require_memory
from trainers.plan import TrainingPlan

_LIBRARIES = 600_000_000
_WHILE_TRAINING, _WHILE_SAVING = 16, 36
"""Bytes for each parameter: with its gradient and AdamW's moments, and in a checkpoint's copies."""
_FOR_EACH_TOKEN = 48
"""Bytes of a batch's tokens, queries and answers, and of the copies made to sort them."""
_TOKENS_AT_ONCE = 2560
_ACTIVATIONS = {"transformer": 20, "lstm": 16, "gru": 16, "mamba": 260, "mamba2": 260}
"""Roughly how many numbers a backward pass keeps for a token, in each layer and unit of width."""
_ADVICE = "lower --width, --layers or --batch-size"


def peak_bytes(plan: TrainingPlan) -> int:
    """An estimate for a run on the CPU."""
    shape, batch = plan.config.architecture, plan.recipe.batch_size * plan.data.longest
    tokens = min(batch, max(_TOKENS_AT_ONCE, plan.data.longest))
    activations = 4 * _ACTIVATIONS[shape.kind] * shape.width * shape.layers * tokens
    # A checkpoint is written between two backward passes, when no activations are held.
    passing = max(activations + _FOR_EACH_TOKEN * batch, _WHILE_SAVING * plan.parameters)
    return _LIBRARIES + _WHILE_TRAINING * plan.parameters + passing


def require_room(plan: TrainingPlan, device: torch.device) -> None:
    what = f"training {plan.parameters:,} parameters"
    if device.type != "cuda":  # an Apple GPU shares the machine's memory
        require_memory(peak_bytes(plan), what, _ADVICE)
        return
    gpu_memory = torch.cuda.get_device_properties(device).total_memory
    require_memory(_WHILE_TRAINING * plan.parameters, what, _ADVICE, gpu_memory)
    require_memory(_LIBRARIES + _WHILE_SAVING * plan.parameters, what, _ADVICE)
