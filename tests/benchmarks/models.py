"""The models that the benchmarks run on: published weights, or random ones of the same size."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from circuits import ARTIFACTS
from circuits.models.loading.by_name import load_subject
from circuits.models.loading.hub import locate
from circuits.models.loading.pretrained import quiet_libraries


def _sizes(family, vocabulary, width, layers, heads, **others):
    shape = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    return {"model_type": family, "vocab_size": vocabulary, **shape, **others}


def _pythia(width, layers, heads):
    return _sizes("gpt_neox", 50_304, width, layers, heads, intermediate_size=4 * width)


def _llama(vocabulary, width, layers, heads, groups, neurons, **others):
    others |= {"num_key_value_heads": groups, "max_position_embeddings": 8192}
    return _sizes("llama", vocabulary, width, layers, heads, intermediate_size=neurons, **others)


SMOLLM2 = "HuggingFaceTB/SmolLM2-360M"
PUBLISHED = {
    "gpt2": {"model_type": "gpt2"},
    "pythia-70m": _pythia(512, 6, 8),
    "pythia-160m": _pythia(768, 12, 12),
    "pythia-410m": _pythia(1024, 24, 16),
    SMOLLM2: _llama(49_152, 960, 32, 15, 5, 2560, tie_word_embeddings=True),
}
ONLY_RANDOM = {
    "llama-1.5b": _llama(128_256, 2048, 16, 32, 8, 8192),
    "llama-8b": _llama(128_256, 4096, 32, 32, 8, 14_336),
}
_DRAWN = 1_000_003
"""A prime. So many random numbers are repeated to fill a weight, since drawing them all is slow."""


@dataclass(eq=False)
class Bench:
    """Where the benchmarks run, and on which weights."""

    device: torch.device
    random_weights: bool = False
    peer_layers: int | None = None
    """If set, a peer patches only this many layers, and its time is scaled up to all of them."""
    _folder: TemporaryDirectory = field(default_factory=TemporaryDirectory)

    def is_random(self, name):
        return self.random_weights or name in ONLY_RANDOM

    def load(self, name, **options):
        return load_subject(self.source(name), device=str(self.device), **options)

    def source(self, name):
        """What to give `--model`. Any download is over when this returns."""
        if name not in PUBLISHED | ONLY_RANDOM:
            return name
        if not self.is_random(name):
            locate(name)
            return name
        folder = Path(self._folder.name, name)
        if not folder.exists():
            with quiet_libraries():
                _save_random(folder, (PUBLISHED | ONLY_RANDOM)[name])
        return str(folder)


@torch.no_grad()
def _save_random(folder, sizes):
    config = transformers.AutoConfig.for_model(**sizes, bos_token_id=0, eos_token_id=0)
    if config.model_type == "gpt2":
        config.n_ctx = config.n_positions  # TransformerLens's converter reads it
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.to_empty(device="cpu").tie_weights()
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.fill_(not name.endswith("bias"))
            continue
        drawn = 0.02 * torch.randn(min(_DRAWN, weight.numel()), generator=generator)
        for part in weight.view(-1).split(_DRAWN):
            part.copy_(drawn[: len(part)])
    model.save_pretrained(folder)
    _tokenizer().save_pretrained(folder)


@cache
def _tokenizer():
    """It has a token for each word of the benchmarks' prompts, as the published ones do."""
    text = [(ARTIFACTS / "ioi.csv").read_text(), " 0 1 2 3 4 5 6 7 8 9 + = the"]
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(text, min_frequency=1, show_progress=False, special_tokens=["<s>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=trained._tokenizer, bos_token="<s>", eos_token="<s>"
    )
