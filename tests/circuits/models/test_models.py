"""The hand-built counter counts, and a pretrained model loads as itself or not at all."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformer_lens import HookedTransformer
from transformers import AutoModelForCausalLM

import circuits
from circuits.models.small.built_counter import build_counter
from circuits.support.devices import pick_device
from tests.support import rng, save_tiny_checkpoint


@pytest.mark.parametrize("scramble", [None, 1])
@pytest.mark.parametrize("bits", range(2, 33))
def test_the_built_counter_counts(bits, scramble):
    if bits <= 10:
        states = range(2**bits)
    else:
        highs = rng(bits).integers(2**bits, size=8).tolist()
        states = [(h << k + 1 | (1 << k) - 1) % 2**bits for h in highs for k in range(bits + 1)]
    lines = [f"{n:0{bits}b}2{(n + 1) % 2**bits:0{bits}b}" for n in states]
    tokens = torch.tensor([list(map(int, line)) for line in lines])
    logits = build_counter(bits, scramble).model(tokens)
    assert torch.equal(logits[:, bits:-1].argmax(-1), tokens[:, bits + 1 :])


def test_decoys_attend_sharply_and_write_something_that_changes_nothing():
    built, tokens = build_counter(4), torch.tensor([[1, 0, 1, 1, 2, 1, 1, 0, 0]])
    logits, cache = built.model.run_with_cache(tokens)
    decoys = [(int(n[1]), int(n[3])) for role, n in built.heads.items() if "decoy" in role]
    assert len(decoys) == 5
    for layer, head in decoys:
        assert cache["pattern", layer][0, head, 4:].amax(-1).min() > 0.999
        assert cache["z", layer][0, :, head].abs().max() > 0.9
        built.model.blocks[layer].attn.W_O.data[head] = 0
    assert torch.equal(built.model(tokens), logits)


def test_load_model_gives_a_rope_transformer_and_leaves_the_generator_alone(tiny_folder):
    state = torch.get_rng_state()
    model = circuits.load_model("counter-built", bits=6)
    circuits.load_model(tiny_folder)
    assert isinstance(model, HookedTransformer)
    assert (model.cfg.positional_embedding_type, model.cfg.n_ctx) == ("rotary", 13)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("parallel", [True, False])
def test_a_folder_runs_under_its_own_config_whatever_its_name(tmp_path, parallel):
    folder = save_tiny_checkpoint(tmp_path / "my-llama", use_parallel_residual=parallel)
    tokens = torch.arange(1, 40)[None]
    expected = AutoModelForCausalLM.from_pretrained(folder)(tokens).logits
    torch.testing.assert_close(circuits.load_model(folder)(tokens), expected, atol=1e-4, rtol=0)


def test_a_setting_that_transformer_lens_drops_loads_through_the_bridge(tmp_path):
    rope = {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4, "partial_rotary_factor": 1.0}
    folder, tokens = save_tiny_checkpoint(tmp_path, rope_parameters=rope), torch.arange(1, 40)[None]
    expected = AutoModelForCausalLM.from_pretrained(folder)(tokens).logits
    torch.testing.assert_close(circuits.load_model(folder)(tokens), expected, atol=1e-4, rtol=0)


def edit_weights(folder, edit):
    weights = load_file(folder / "model.safetensors")
    edit(weights, "gpt_neox.layers.0.attention.query_key_value.weight")
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def ask_for_remote_code(folder):
    (folder / "evil.py").write_text("raise SystemExit('remote code ran')")
    code = {"AutoConfig": "evil.Config", "AutoModelForCausalLM": "evil.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "evil", "auto_map": code}))


DAMAGE = {
    "no config.json": lambda folder: (folder / "config.json").unlink(),
    "no safetensors": lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"),
    "could not load": lambda folder: (folder / "model.safetensors").write_bytes(b"cut"),
    "tokenizer": lambda folder: [file.unlink() for file in folder.glob("tokenizer*")],
    "lacks 1 of its weights": lambda folder: edit_weights(folder, dict.pop),
    "non-finite": lambda folder: edit_weights(folder, lambda w, k: w[k].fill_(torch.nan)),
    "custom code": ask_for_remote_code,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_folder_is_refused(tiny_folder, tmp_path, message):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    DAMAGE[message](folder)
    with pytest.raises(circuits.InputError) as refusal:
        circuits.load_model(folder)
    assert message in str(refusal.value).replace(str(folder), "")


@pytest.mark.parametrize(("gpus", "expected"), [(0, "cpu"), (2, "cuda")])
def test_auto_takes_a_gpu_if_there_is_one(monkeypatch, gpus, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert pick_device("auto").type == expected
    with pytest.raises(circuits.InputError, match="CUDA GPUs"):
        pick_device(f"cuda:{gpus}")


@pytest.mark.parametrize("name", ["gpu", "GPU", "gpu:0"])
def test_one_who_asks_for_a_gpu_is_not_pointed_to_the_cpu(name):
    with pytest.raises(circuits.InputError, match="write cuda for an NVIDIA GPU"):
        pick_device(name)
