"""The `--device` flag, and how much memory a device has."""

import torch

from circuits.support.errors import InputError, unknown_name
from circuits.support.memory import free_memory


def pick_device(name: str) -> torch.device:
    """`auto` is a CUDA GPU if there is one, and the CPU otherwise."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = name.partition(":")
    if kind.lower() == "gpu":  # the nearest name would be "cpu"
        raise InputError(f"--device {name}: write cuda for an NVIDIA GPU, or mps for Apple's")
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps: this PyTorch finds no Apple GPU; try --device cpu")
    if name not in ("cpu", "mps") and (kind != "cuda" or (colon and not index.isdecimal())):
        raise unknown_name("device", name, ["auto", "cpu", "cuda", "cuda:N", "mps"])
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count() or "no"
        raise InputError(f"--device {name}: this PyTorch finds {found} CUDA GPUs; try --device cpu")
    device = torch.device(kind, int(index)) if index else torch.device(kind)
    require_sound(device)
    return device


def require_sound(device: torch.device) -> None:
    """On MPS, PyTorch 2.8's `linear` and fused attention are silently wrong on strided tensors."""
    if device.type == "mps" and torch.__version__.startswith("2.8."):
        raise InputError(
            "PyTorch 2.8 computes wrong numbers on Apple's GPU; upgrade it, or use the CPU"
        )


def total_gpu_memory(device: torch.device) -> int | None:
    """In bytes, or None if the device uses the machine's memory."""
    return torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else None


def free_memory_on(device: torch.device) -> int:
    """In bytes, counting what PyTorch has reserved and is not using."""
    if device.type == "cuda":
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + spare
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return free_memory()
