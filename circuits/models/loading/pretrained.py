"""Turn a Hugging Face checkpoint into a TransformerLens model that computes the same function.

A `TransformerBridge` shares the weights of Hugging Face's model, so there is one copy of them. A
`HookedTransformer` is a second copy until the first is dropped. It is made only on request, or for
a family that the fast engine cannot read from a bridge.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from huggingface_hub import utils as hub_utils
from transformers import AutoTokenizer
from transformers.utils import logging as hf_logging

from circuits.models.lens import bridge_weights
from circuits.models.lens import library as lens
from circuits.models.lens.agreement import Logits, Rows, disagreement, last_logits, require_finite
from circuits.models.lens.bridging import CHECK_PROMPT, check_rows, faithful_bridge
from circuits.models.lens.families import read_config
from circuits.models.lens.library import move
from circuits.models.loading.hub import Checkpoint, locate
from circuits.models.loading.lora import Lora, find_lora
from circuits.models.loading.trainer_runs import tokenizer_folders
from circuits.models.loading.weight_files import read_model
from circuits.support.errors import InputError, first_line
from circuits.support.memory import is_out_of_memory

_CPU = torch.device("cpu")
_TOKENIZER_FILES = ("tokenizer*", "vocab.*", "*.model")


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


class Loaded(NamedTuple):
    model: Any
    original: Any = None
    """For a bridge: Hugging Face's model on the same weights, untouched by TransformerLens."""


@dataclass(frozen=True)
class Pretrained:
    """A checkpoint on disk, from which the model can be loaded as often as it is needed."""

    name: str
    checkpoint: Checkpoint
    lora: Lora | None = None

    @classmethod
    def at(cls, name: str, checkpoint: Checkpoint) -> "Pretrained":
        return cls(name, checkpoint, find_lora(name, checkpoint))

    def load(
        self,
        convert: bool | None = None,
        rows: Rows = (),
        dtype: torch.dtype = torch.float32,
        device: torch.device = _CPU,
    ) -> Loaded:
        """With no weight processing, which would change what zero ablation means.

        `convert` says whether to try for a `HookedTransformer`; by default, only if the fast engine
        needs one. The model is held to Hugging Face's on `rows`, or else on a short prompt.
        """
        with self._loading():
            config = read_config(self._base_name, self._base.folder)
            convert = not bridge_weights.covers(config) if convert is None else convert
            if convert and (model := self._converted(config, rows)):
                return Loaded(move(model, device, dtype))
            return self._bridged(config, rows, dtype, device)

    def original_logits(self, rows: Rows, dtype: torch.dtype) -> Logits:
        """Hugging Face's logits at each row's last token. Its model is not kept."""
        with self._loading():
            config = read_config(self._base_name, self._base.folder)
            return last_logits(self._original(config, dtype, _CPU), rows)

    def _converted(self, config: Any, rows: Rows) -> Any:
        """None if TransformerLens's converter fails, or gives another function."""
        tokenizer, original = self._tokenizer(), self._original(config, torch.float32, _CPU)
        short = check_rows(self.name, original, tokenizer)
        expected = last_logits(original, rows or short)
        require_finite(self.name, expected)
        with suppress(Exception):  # a converter can fail in any way
            label = self.checkpoint.folder.name
            model = lens.converted(original, tokenizer, self._base.official_name, label)
            found = last_logits(model, rows or short)
            return None if disagreement(found, expected, torch.float32) else model
        return None

    def _bridged(self, config: Any, rows: Rows, dtype: torch.dtype, device: torch.device) -> Loaded:
        tokenizer, original = self._tokenizer(), self._original(config, dtype, device)
        short = check_rows(self.name, original, tokenizer)
        label = self._base.official_name or self.checkpoint.folder.name
        bridge = faithful_bridge(self.name, original, rows or short, label, tokenizer)
        return Loaded(bridge, original)

    @property
    def _base_name(self) -> str:
        return self.lora.base_name if self.lora else self.name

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
            if is_out_of_memory(error):
                raise
            raise InputError(f"could not load {self.name}: {first_line(error)}") from error

    def _original(self, config: Any, dtype: torch.dtype, device: torch.device) -> Any:
        name, folder = self._base_name, self._base.folder
        if not self.lora:
            return read_model(name, folder, config, dtype, device)
        merged = self.lora.merged_into(read_model(name, folder, config, torch.float32, _CPU))
        for weight in merged.parameters():  # `to` would round RoPE's frequencies too
            weight.data = weight.data.to(device, dtype)
        return merged.to(device).eval()

    def _tokenizer(self) -> Any:
        folders = [*tokenizer_folders(self.checkpoint.folder), self._base.folder]
        has_one = (x for x in folders if any(any(x.glob(name)) for name in _TOKENIZER_FILES))
        if folder := next(has_one, None):
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            if tokenizer.encode(CHECK_PROMPT, add_special_tokens=False):
                return tokenizer
        raise InputError(
            f"{self.name} has no tokenizer files; save its tokenizer there, with "
            "AutoTokenizer.from_pretrained(BASE_MODEL).save_pretrained(FOLDER)"
        )


def load_tokenizer(name: str) -> Any:
    """A model's tokenizer, without its weights."""
    with quiet_libraries():
        folder = locate(name, weights=False).folder
        try:
            return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:
            raise InputError(f"could not load {name}'s tokenizer: {first_line(error)}") from error
