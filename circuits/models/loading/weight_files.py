"""Read a folder's safetensors files into a Hugging Face model, straight to its device and dtype."""

import json
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from circuits.models.loading.hub import only_pickles
from circuits.support.allocator import return_freed_memory
from circuits.support.devices import total_gpu_memory
from circuits.support.errors import InputError
from circuits.support.memory import require_memory


def read_model(
    name: str, folder: Path, config: Any, dtype: torch.dtype, device: torch.device
) -> Any:
    """One tensor at a time. Given the folder, `transformers` would map the files into memory, which
    holds a second copy whenever the dtype changes, and would apply any adapter that it found there.
    """
    architecture = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    if architecture.config_class is not type(config):  # it is the text part of a larger model
        whole, config = config, config.get_text_config()
        if quantisation := getattr(whole, "quantization_config", None):
            config.quantization_config = quantisation
    with ExitStack() as opened:
        files = [
            opened.enter_context(safe_open(f, "pt", backend="pread")) for f in _files(name, folder)
        ]
        unread = {key: file.get_slice(key) for file in files for key in file.keys()}  # noqa: SIM118
        _require_room(name, unread, dtype, device)
        model, report = architecture.from_pretrained(
            None,
            config=config,
            state_dict=unread,
            dtype=dtype,
            device_map=device,
            attn_implementation="eager",
            output_loading_info=True,
        )
    return_freed_memory()  # of the threads that read them
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}")
    model.config.architectures = [type(model).__name__]
    return model.eval()


def _files(name: str, folder: Path) -> list[Path]:
    if not any(folder.glob("*.safetensors")):
        raise only_pickles(name)
    index = folder / SAFE_WEIGHTS_INDEX_NAME
    if (folder / SAFE_WEIGHTS_NAME).is_file() or not index.is_file():
        return [folder / SAFE_WEIGHTS_NAME]
    return [folder / shard for shard in set(json.loads(index.read_bytes())["weight_map"].values())]


def _require_room(
    name: str, unread: dict[str, Any], dtype: torch.dtype, device: torch.device
) -> None:
    numbers = sum(math.prod(tensor.get_shape()) for tensor in unread.values())
    advice = "try --dtype bfloat16" if dtype.itemsize > 2 else "try a smaller model"
    what = f"{name} in {str(dtype).removeprefix('torch.')}"
    require_memory(numbers * dtype.itemsize, what, advice, total_gpu_memory(device))
