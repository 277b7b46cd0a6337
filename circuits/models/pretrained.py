"""Turn a Hugging Face checkpoint into a `HookedTransformer` that computes the same function.

`HookedTransformer.from_pretrained` takes only the names on its own list, reads the config of that
name rather than of the weights it is given, and turns on remote code for some of them. So this
calls its converters directly, and checks the result against the Hugging Face model.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub import utils as hub_utils
from transformer_lens import loading_from_pretrained as converters
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as hf_logging

from circuits.errors import InputError, first_line
from circuits.models.hub import Checkpoint, locate
from circuits.models.lens import HookedTransformer, new_transformer

_CHECK_PROMPT = "When the 12 clocks struck, Ada counted 3 + 4 = 7 and wrote it down."
_TOLERANCE = 0.05
"""In log-probability. Rounding alone moves pythia-160m's by about 0.005."""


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


def load_pretrained(name: str, checkpoint: Checkpoint) -> HookedTransformer:
    """In fp32 and with no weight processing, which would change what zero ablation means."""
    folder = checkpoint.folder
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} has no config.json")
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"{name} has no safetensors weights; pickled weights are never opened")
    try:
        with torch.random.fork_rng(devices=[]):
            original, tokenizer = _load_original(name, folder)
            model = _convert(original, tokenizer, checkpoint)
    except InputError:
        raise
    except Exception as error:  # a damaged or unsupported checkpoint can fail in any way
        raise InputError(f"could not load {name}: {first_line(error)}") from error
    _require_agreement(name, model, original)
    return model


def load_tokenizer(name: str) -> Any:
    """A model's tokenizer, without its weights."""
    with quiet_libraries():
        folder = locate(name, weights=False).folder
        try:
            return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:
            raise InputError(f"could not load {name}'s tokenizer: {first_line(error)}") from error


def _load_original(name: str, folder: Path) -> tuple[Any, Any]:
    original, report = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}")
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if not tokenizer.encode(_CHECK_PROMPT, add_special_tokens=False):
        raise InputError(f"{name} has no tokenizer files")
    if len(tokenizer) > original.get_input_embeddings().num_embeddings:
        raise InputError(f"{name}'s tokenizer has more tokens than its model")
    return original.eval(), tokenizer


def _convert(original: Any, tokenizer: Any, checkpoint: Checkpoint) -> HookedTransformer:
    official = checkpoint.official_name
    if official and official.startswith(converters.NEED_REMOTE_CODE_MODELS):
        official = None
    with TemporaryDirectory() as neutral:
        # TransformerLens guesses the architecture from words in the path, such as "llama".
        shutil.copy(checkpoint.folder / "config.json", neutral)
        by_name = official and any(word in official.lower() for word in ("llama", "gemma"))
        config = converters.get_pretrained_model_config(
            official if by_name else neutral, hf_cfg=original.config.to_dict(), device="cpu"
        )
        weights = converters.get_pretrained_state_dict(neutral, config, original)
    config.model_name = official or checkpoint.folder.name
    config.tokenizer_name = tokenizer.name_or_path
    model = new_transformer(config, tokenizer)
    model.load_state_dict(model.fill_missing_keys(weights), strict=False)
    return model.eval()


@torch.no_grad()
def _require_agreement(name: str, model: HookedTransformer, original: Any) -> None:
    ids = model.tokenizer.encode(_CHECK_PROMPT, add_special_tokens=False)
    tokens = torch.tensor([ids[: model.cfg.n_ctx]])
    theirs = original(tokens).logits.log_softmax(-1)
    if not theirs.isfinite().all():
        raise InputError(f"{name} gives non-finite activations (NaN or infinity)")
    gap = float((model(tokens).log_softmax(-1) - theirs).abs().max())
    if not gap <= _TOLERANCE:
        raise InputError(
            f"TransformerLens does not reproduce {name}: log-probabilities differ from "
            f"Hugging Face's by {gap:.2g} (limit {_TOLERANCE})"
        )
