"""Turn a Hugging Face checkpoint into a TransformerLens model that computes the same function.

A `HookedTransformer` is tried first, because the fast engine covers it. Where TransformerLens's
converter fails, or its result disagrees with Hugging Face's model, a `TransformerBridge` is used.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub import utils as hub_utils
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as hf_logging

from circuits.errors import InputError, first_line
from circuits.models import lens
from circuits.models.adapter import Adapter
from circuits.models.agreement import Logits, Rows, disagreement, last_logits, require_finite
from circuits.models.families import read_config
from circuits.models.hub import Checkpoint, locate, only_pickles
from circuits.models.lora import Lora, find_lora

_CHECK_PROMPT = "When the 12 clocks struck, Ada counted 3 + 4 = 7 and wrote it down."


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hold back the libraries' progress bars and log lines, and restore them afterwards."""
    bars, disabled = hf_logging.is_progress_bar_enabled(), logging.root.manager.disable
    hub_bars = not hub_utils.are_progress_bars_disabled()
    hf_logging.disable_progress_bar()
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(disabled)
        if bars:
            hf_logging.enable_progress_bar()
        if not hub_bars:
            hub_utils.disable_progress_bars()


@dataclass(frozen=True)
class Pretrained:
    """A checkpoint on disk, from which the model can be loaded as often as it is needed."""

    name: str
    checkpoint: Checkpoint
    lora: Lora | None = None

    @classmethod
    def at(cls, name: str, checkpoint: Checkpoint) -> "Pretrained":
        return cls(name, checkpoint, find_lora(name, checkpoint))

    def load(self, convert: bool = True, rows: Rows = ()) -> Any:
        """In fp32 and with no weight processing, which would change what zero ablation means.

        Without `convert`, the model is always a `TransformerBridge`. It is held to Hugging Face's
        on `rows`, or else on a short prompt.
        """
        with self._loading():
            original, tokenizer = self._original(torch.float32), self._tokenizer()
            if len(tokenizer) > original.get_input_embeddings().num_embeddings:
                raise InputError(f"{self.name}'s tokenizer has more tokens than its model")
            context = getattr(original.config, "max_position_embeddings", None)
            rows = rows or [tokenizer.encode(_CHECK_PROMPT, add_special_tokens=False)[:context]]
            expected = last_logits(original, rows)
            require_finite(self.name, expected)

            def differs(model: Any) -> str | None:
                return disagreement(last_logits(model, rows), expected, torch.float32)

            official, label = self._base.official_name, self.checkpoint.folder.name
            if convert:
                with suppress(Exception):  # a converter can fail in any way, and the bridge is next
                    model = lens.converted(original, tokenizer, official, label)
                    if not differs(model):
                        return model
                model, tokenizer = None, self._tokenizer()  # the attempt may have changed it
            try:
                model = lens.bridged(original, tokenizer, official or label)
            except Exception as error:
                reason = first_line(error, 140)
                raise InputError(f"TransformerLens cannot wrap {self.name}: {reason}") from error
            if differs(model):
                lens.use_original_layers(model)
                if how := differs(model):
                    raise InputError(f"TransformerLens does not reproduce {self.name}: {how}")
            Adapter(model)  # refuses a bridge whose heads or MLPs cannot be hooked
            return model

    def original_logits(self, rows: Rows, dtype: torch.dtype) -> Logits:
        """Hugging Face's logits at each row's last token. Its model is not kept."""
        with self._loading():
            return last_logits(self._original(dtype), rows)

    @property
    def _base(self) -> Checkpoint:
        return self.lora.base if self.lora else self.checkpoint

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            with quiet_libraries(), torch.random.fork_rng(devices=[]):
                yield
        except InputError:
            raise
        except Exception as error:  # a damaged or unsupported checkpoint can fail in any way
            raise InputError(f"could not load {self.name}: {first_line(error)}") from error

    def _original(self, dtype: torch.dtype) -> Any:
        name, folder = self.lora.base_name if self.lora else self.name, self._base.folder
        config = read_config(name, folder)
        if not any(folder.glob("*.safetensors")):
            raise only_pickles(name)
        with _without_adapter(folder) as base:
            original, report = AutoModelForCausalLM.from_pretrained(
                base,
                config=config,
                dtype=torch.float32 if self.lora else dtype,
                attn_implementation="eager",
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}")
        original.config.architectures = [type(original).__name__]
        if self.lora:
            original = self.lora.merged_into(original).to(dtype)
        return original.eval()

    def _tokenizer(self) -> Any:
        own = self.checkpoint.folder
        folder = own if any(own.glob("tokenizer*")) else self._base.folder
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if not tokenizer.encode(_CHECK_PROMPT, add_special_tokens=False):
            raise InputError(f"{self.name} has no tokenizer files")
        return tokenizer


@contextmanager
def _without_adapter(folder: Path) -> Iterator[Path]:
    """A view of the folder in which `transformers` finds no adapter to load by itself."""
    if not any(folder.glob("adapter_*")):
        yield folder
        return
    with TemporaryDirectory() as view:
        for file in folder.iterdir():
            if not file.name.startswith("adapter_"):
                (Path(view) / file.name).symlink_to(file.absolute())
        yield Path(view)


def load_tokenizer(name: str) -> Any:
    """A model's tokenizer, without its weights."""
    with quiet_libraries():
        folder = locate(name, weights=False).folder
        try:
            return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:
            raise InputError(f"could not load {name}'s tokenizer: {first_line(error)}") from error
