"""Tiny random Hugging Face checkpoints of many families, with tokenizers of their own."""

import io
import json
import string

import sentencepiece
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

GROUPED = {"num_key_value_heads": 2, "head_dim": 8}


def byte_tokenizer(folder, bos=True, eos=True):
    merges = [("Ġ", symbol) for symbol in string.digits + string.ascii_lowercase]
    vocabulary = ["<|end|>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    special = {f"{name}_token": "<|end|>" for name, has in (("bos", bos), ("eos", eos)) if has}
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)
    wrapped.save_pretrained(folder)


def piece_tokenizer(folder):
    """SentencePiece with Llama 2's settings: a word-start marker, byte fallback, split digits."""
    text = [
        "the cat walked home and the dog walks home",
        "she jumped and he jumps to bed",
        "the red fox is in the den",
        "we walk and they jump",
        "I saw (the) cats and dogs",
        "ed is a name, s is a letter",
        "他在北京",
        "她在北海",
        "京 海 京 海",
    ]
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text * 50),
        model_writer=trained,
        model_type="bpe",
        vocab_size=380,
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.model").write_bytes(trained.getvalue())
    tokenizer = transformers.LlamaTokenizer.from_pretrained(
        folder, add_bos_token=True, legacy=False
    )
    tokenizer.save_pretrained(folder)


def save_model(folder, family, tokenizer=byte_tokenizer, random_norms=False, **settings):
    """With `random_norms`, biases and norms are random too, so leaving one out shows."""
    tokenizer(folder)
    sizes = {
        "vocab_size": 384,
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "intermediate_size": 128,
        "max_position_embeddings": 2048,
        "initializer_range": 0.2,
        "bos_token_id": 0,
        "eos_token_id": 0,
        "pad_token_id": 0,
    }
    config = transformers.AutoConfig.for_model(family, **sizes | settings)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for weight in model.parameters():
            if random_norms and weight.ndim == 1:
                weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder


def save_lora(folder, base, **settings):
    """An adapter on the queries of a 32-wide Llama, in peft's file layout."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = torch.Generator().manual_seed(1)
    key = "base_model.model.model.layers.{}.self_attn.q_proj.lora_{}.weight"
    weights = {
        key.format(layer, side): 0.3 * torch.randn(shape, generator=generator)
        for layer in (0, 1)
        for side, shape in (("A", (4, 32)), ("B", (32, 4)))
    }
    save_file(weights, folder / "adapter_model.safetensors", {"format": "pt"})
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": 4,
        "lora_alpha": 4,
        "target_modules": ["q_proj"],
        "base_model_name_or_path": str(base),
    }
    (folder / "adapter_config.json").write_text(json.dumps(config | settings))
    return folder


def hugging_face(folder):
    load = transformers.AutoModelForCausalLM.from_pretrained
    return load(folder, attn_implementation="eager").eval()
