"""The Mamba and Mamba-2 baselines, on transformers' implementation and initialisation.

It uses the `mamba-ssm` kernels for CUDA tensors when that package is installed. Otherwise Mamba
uses `mambapy`'s parallel scan, and Mamba-2 its own chunked one.
"""

import logging
from contextlib import suppress
from functools import cache
from importlib import import_module

from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import Mamba2Config, Mamba2Model, MambaConfig, MambaModel

from circuits.support.errors import InputError, first_line
from circuits.support.text import note

# Plain PyTorch is the expected path on a CPU. On a GPU, `kernel_status` says more than this does.
logging.getLogger("transformers.integrations.hub_kernels").addFilter(
    lambda record: "is falling back to its reference" not in record.getMessage()
)

_HEAD_DIM = 16
_ALIGNMENT = 8
"""causal-conv1d refuses an input whose strides this does not divide."""
_KERNEL_MODULES = {
    "mamba": ("mamba_ssm.ops.selective_scan_interface", "selective_scan_cuda", "causal_conv1d"),
    "mamba2": ("mamba_ssm.ops.triton.ssd_combined", "causal_conv1d"),
}
_INSTALL = (
    "MAMBA_KEEP_CUDA_BUILD=TRUE pip install --no-build-isolation --no-cache-dir "
    "'circuit-probes[mamba]'"
)
_CHUNK = 16
"""Mamba-2 pads every sequence to a multiple of this. Its default of 256 is mostly padding here."""


class Mamba(nn.Module):
    def __init__(
        self, kind: str, vocabulary: int, width: int, layers: int, head: nn.Linear
    ) -> None:
        super().__init__()
        shared = {"vocab_size": vocabulary, "hidden_size": width, "num_hidden_layers": layers}
        shared |= {"use_cache": False}
        # The state sizes are the counting paper's (its Appendix F).
        if kind == "mamba":
            self.backbone = MambaModel(MambaConfig(state_size=16, use_mambapy=True, **shared))
        else:
            heads = {"num_heads": 2 * width // _HEAD_DIM, "head_dim": _HEAD_DIM, "n_groups": 1}
            config = Mamba2Config(state_size=64, chunk_size=_CHUNK, **heads, **shared)
            self.backbone = Mamba2Model(config)
            for layer in self.backbone.layers:
                if layer.mixer.in_proj.out_features % _ALIGNMENT:  # unless 64 divides the width
                    layer.mixer.in_proj.register_forward_hook(_with_aligned_rows)
        self.head, self._kind = head, kind

    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos output"]:
        if tokens.is_cuda:
            _report_kernels(self._kind)
        return self.head(self.backbone(tokens).last_hidden_state)


def _with_aligned_rows(module: nn.Module, inputs: tuple[Tensor], projected: Tensor) -> Tensor:
    """The same values, with a gap after each token's. The convolution reads a slice of them."""
    size = projected.shape[-1]
    return nn.functional.pad(projected, (0, -size % _ALIGNMENT))[..., :size]


def kernel_status(kind: str) -> str:
    """Whether a GPU will use the CUDA kernels. transformers hides why they cannot be imported."""
    for name in _KERNEL_MODULES[kind]:
        try:
            import_module(name)
        except Exception as error:  # a build for another PyTorch or CUDA fails in many ways
            failure = f"importing {name} failed ({first_line(error)})"
            if name == "selective_scan_cuda":  # transformers would call it all the same
                raise InputError(
                    f"mamba-ssm is installed without the kernel that Mamba needs on a GPU: "
                    f"{failure}. Uninstall it, and for the kernel then run: {_INSTALL}"
                ) from error
            return (
                f"Mamba is not using all of its CUDA kernels, so it is slower: {failure}. "
                f"To get them: {_INSTALL}"
            )
    return "Mamba is using the CUDA kernels of mamba-ssm and causal-conv1d."


@cache
def _report_kernels(kind: str) -> None:
    status = kernel_status(kind)
    with suppress(OSError):  # a sweep's worker may have nobody reading its output
        note(status)
