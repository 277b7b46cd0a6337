"""Small models and shortcuts that several test files use."""

import string

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GPTNeoXConfig, GPTNeoXForCausalLM, PreTrainedTokenizerFast

import probes
from circuits.models.lens.library import HookedTransformerConfig, new_transformer
from circuits.tasks.encoding import Vocabulary
from circuits.tasks.registry import TASKS


def rng(seed=0):
    return np.random.default_rng(seed)


def own_task(name, **options):
    """A task in its own vocabulary."""
    return TASKS[name](Vocabulary(TASKS[name].symbols, 10_000), **options)


def text(task, example):
    return "".join(task.encoding.decode(example.tokens))


def scan(subject, **flags):
    return dict(probes.run(subject, **flags))


def random_transformer(seed=0, **overrides):
    """Every parameter is random, biases and norms too, so leaving one out changes the output."""
    config = {
        "n_layers": 3,
        "n_heads": 4,
        "d_model": 16,
        "d_head": 8,
        "d_mlp": 24,
        "d_vocab": 17,
        "n_ctx": 256,
        "act_fn": "gelu",
        "positional_embedding_type": "rotary",
        "device": "cpu",
    }
    model = new_transformer(HookedTransformerConfig(**config | overrides))
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(0.35 * torch.randn(parameter.shape, generator=generator))
    return model.eval()


def save_tiny_checkpoint(folder, **overrides):
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [("Ġ", symbol) for symbol in string.digits + string.ascii_lowercase + "+=#"]
    vocabulary = ["<|endoftext|>", *symbols, *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    special = {"bos_token": vocabulary[0], "eos_token": vocabulary[0]}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    config = {
        "vocab_size": len(vocabulary),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 48,
        "max_position_embeddings": 160,
        "initializer_range": 0.3,
    }
    with torch.random.fork_rng():
        torch.manual_seed(0)
        GPTNeoXForCausalLM(GPTNeoXConfig(**config | overrides)).save_pretrained(folder)
    return folder
