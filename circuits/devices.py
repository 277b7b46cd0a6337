"""The `--device` flag."""

import torch
from torch import nn

from circuits.errors import InputError, unknown_name
from circuits.models.lens import HookedTransformer, TransformerBridge


def pick_device(name: str) -> torch.device:
    """`auto` is a CUDA GPU if there is one, and the CPU otherwise."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not index.isdecimal())):
        raise unknown_name("device", name, ["auto", "cpu", "cuda", "cuda:N"])
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count() or "no"
        raise InputError(f"--device {name}: this PyTorch finds {found} CUDA GPUs; try --device cpu")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def move(model: nn.Module, device: torch.device) -> nn.Module:
    if isinstance(model, HookedTransformer | TransformerBridge):
        # Given a string, it records the GPU's index too.
        return model.to(str(device), print_details=False)
    return model.to(device)
