"""Apply a LoRA adapter that was saved by `peft`, or refuse it. It is never ignored."""

import json
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from circuits.models.lens.agreement import disagreement, last_logits
from circuits.models.loading.hub import Checkpoint, locate, only_pickles
from circuits.support.errors import InputError, first_line
from circuits.support.text import note

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_REMEDY = "merge it with peft's merge_and_unload, save the result and give that folder"


@dataclass(frozen=True)
class Lora:
    name: str
    folder: Path
    base_name: str
    base: Checkpoint
    """The model that it is applied to, which may be in the adapter's own folder."""
    rank: int | None

    def record(self) -> dict[str, Any]:
        return {
            "adapter": self.name,
            "base": self.base_name,
            "base_revision": self.base.revision,
            "rank": self.rank,
        }

    def merged_into(self, base: Any) -> Any:
        """Add the adapter to the weights of `base`, a Hugging Face model, and return that."""
        from peft import PeftModel

        tokens = [range(8)]
        try:
            with warnings.catch_warnings(action="ignore"):
                adapted = PeftModel.from_pretrained(base, self.folder, torch_device="cpu")
                # Only this second call reports the weights that found no place.
                report = adapted.load_adapter(self.folder, "default", torch_device="cpu")
                expected = last_logits(adapted.eval().get_base_model(), tokens)
                merged = adapted.merge_and_unload().eval()
        except Exception as error:  # an adapter that does not fit can fail in any way
            reason = " ".join(str(error).split()[:24]) or type(error).__name__
            raise InputError(
                f"could not apply the adapter in {self.name} to {self.base_name}: {reason}"
            ) from error
        if unmatched := [*report.missing_keys, *report.unexpected_keys]:
            raise InputError(
                f"the adapter in {self.name} does not fit {self.base_name}: {len(unmatched)} "
                f"weights are missing or left over, such as {unmatched[0]}"
            )
        if expected.isfinite().all() and disagreement(
            last_logits(merged, tokens), expected, torch.float32
        ):
            raise InputError(
                f"merging the adapter in {self.name} changes what it computes, as happens with "
                "tied embeddings; untie them, then " + _REMEDY
            )
        return merged.requires_grad_(True)


def find_lora(name: str, checkpoint: Checkpoint) -> Lora | None:
    """The adapter in a checkpoint's folder, with its base model downloaded if need be."""
    folder = checkpoint.folder
    if not (folder / CONFIG).is_file():
        if any(folder.glob("adapter_model.*")):
            raise InputError(f"{name} has an adapter's weights without its {CONFIG}")
        _mention_named_adapters(name, checkpoint)
        return None
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"could not read {name}'s {CONFIG}: {first_line(error)}") from error
    if (kind := config.get("peft_type")) != "LORA":
        raise InputError(f"{name} holds an adapter of type {kind!r}, not LoRA; {_REMEDY}")
    if not (folder / WEIGHTS).is_file():
        raise only_pickles(f"the adapter in {name}")
    if find_spec("peft") is None:
        raise InputError(
            f"{name} holds a LoRA adapter, which needs peft: pip install 'circuit-probes[lora]'"
        )
    if (folder / "config.json").is_file() and any(folder.glob("model*.safetensors")):
        return Lora(name, folder, name, checkpoint, config.get("r"))

    base_name = config.get("base_model_name_or_path")
    if not base_name or not isinstance(base_name, str):
        raise InputError(f"{name}'s {CONFIG} names no base model; set base_model_name_or_path")
    # A relative path was relative to where the adapter was trained, which may be beside it.
    places = (Path(base_name), folder / base_name, folder.absolute().parent / base_name)
    local = next((place for place in places if (place / "config.json").is_file()), None)
    try:
        base = Checkpoint(local) if local else locate(base_name, config.get("revision"))
    except InputError as error:
        raise InputError(
            f"{name} is an adapter for {base_name}, so correct base_model_name_or_path in its "
            f"{CONFIG} if that has moved: {error}"
        ) from error
    if (base.folder / CONFIG).is_file():
        raise InputError(f"{name} is an adapter for {base_name}, which has one too; {_REMEDY}")
    return Lora(name, folder, base_name, base, config.get("r"))


def _mention_named_adapters(name: str, checkpoint: Checkpoint) -> None:
    """peft saves an adapter that has a name in a subfolder, as a trainer does its checkpoints."""
    found = sorted(path.parent.name for path in checkpoint.folder.glob(f"*/{CONFIG}"))
    if not found:
        return
    remedy = "download it and give that folder" if checkpoint.revision else "give that folder"
    where = f"an adapter in the subfolder {' and '.join(found[:3])}"
    if not (checkpoint.folder / "config.json").is_file():
        raise InputError(f"{name} has no model of its own, but {where}; {remedy}")
    note(f"{name} has {where}, which is not applied; to apply one, {remedy}")
