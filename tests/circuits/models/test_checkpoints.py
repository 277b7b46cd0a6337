"""What is scored is what the checkpoint computes, adapter and all, or it is refused."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformer_lens import HookedTransformer
from transformer_lens.model_bridge import TransformerBridge

import circuits
from circuits.models.lens.adapter import Adapter
from circuits.models.loading import lora
from circuits.models.loading.by_name import load_subject
from circuits.models.loading.in_memory import borrowed
from tests.support import random_transformer
from tests.tiny_models import hugging_face, save_lora, save_model

SHORT, LONG = tuple(range(5, 12)), tuple(range(1, 281)) * 3


def scored(subject, rows):
    adapter = Adapter(subject.model)
    normed = [adapter.run_with_hooks(torch.tensor([row]), [])[0, -1] for row in rows]
    return adapter.unembedding(torch.stack(normed))


def assert_computes(subject, reference, row=SHORT):
    expected = reference(torch.tensor([row])).logits[:, -1]
    torch.testing.assert_close(scored(subject, [row]), expected, atol=1e-4, rtol=0)


def edit_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("base"), "llama", num_key_value_heads=2)


def test_a_conversion_that_is_wrong_only_on_long_prompts_gives_way_to_the_bridge(tmp_path):
    rope = {"rope_type": "linear", "factor": 1.0002, "rope_theta": 1e4}
    folder = save_model(tmp_path, "llama", rope_parameters=rope)
    subject = load_subject(str(folder), convert=True)
    assert subject.checked_on([SHORT], scored) is subject
    assert subject.record() == {"loaded_as": "HookedTransformer", "lora": None}
    checked = subject.checked_on([SHORT, LONG], scored)
    assert checked.record()["loaded_as"] == "TransformerBridge"
    assert_computes(checked, hugging_face(folder), LONG)


@pytest.mark.parametrize("name", ["counter", "folder"])
@pytest.mark.parametrize("factor", [1.05, torch.nan])
def test_an_engine_that_scores_something_else_is_refused(base, name, factor):
    subject = load_subject(str(base) if name == "folder" else name)
    with pytest.raises(circuits.InputError, match="do not reproduce"):
        subject.checked_on([(1, 0, 1)], lambda *asked: factor * scored(*asked))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_allows_rounding_but_not_a_wrong_scale(base, dtype):
    subject = load_subject(str(base), dtype=dtype)
    assert subject.checked_on([SHORT, LONG[:80]], scored) is subject
    with pytest.raises(circuits.InputError, match="do not reproduce"):
        subject.checked_on([SHORT], lambda *asked: 2 * scored(*asked))


@pytest.mark.parametrize("processed", [False, True])
def test_a_bridge_in_memory_is_scored_with_its_own_scale_and_hooks(tmp_path, processed):
    folder = save_model(tmp_path, "granite", logits_scaling=4.0)
    bridge = TransformerBridge.boot_transformers(str(folder), device="cpu")
    if processed:
        bridge.enable_compatibility_mode(disable_warnings=True)

    def silence(heads, hook):
        return heads.index_fill(1, torch.tensor([6]), 0)  # fails on a prompt of under 7 tokens

    bridge.add_hook("blocks.0.attn.hook_z", silence)
    expected, state = bridge(torch.tensor([SHORT]))[:, -1], torch.get_rng_state()
    with borrowed(bridge, None) as subject:
        assert subject.checked_on([SHORT], scored) is subject
        torch.testing.assert_close(scored(subject, [SHORT]), expected)
        assert not Adapter(bridge).may_be_padded
    assert torch.equal(bridge(torch.tensor([SHORT]))[:, -1], expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_model_in_memory_whose_forward_pass_does_more_is_refused():
    model = random_transformer()
    model.forward = lambda *args, **options: 2 * HookedTransformer.forward(model, *args, **options)
    with borrowed(model, "counter") as subject, pytest.raises(circuits.InputError, match="do not"):
        subject.checked_on([SHORT], scored)


def test_a_bidirectional_model_in_memory_is_refused():
    model = random_transformer(attention_dir="bidirectional")
    with pytest.raises(circuits.InputError, match="bidirectional"), borrowed(model, "counter"):
        pass


@pytest.mark.parametrize(
    ("field", "value"), [("hidden_size", "32"), ("num_hidden_layers", 2.5), ("rms_norm_eps", "x")]
)
def test_a_mistyped_field_is_named_in_one_line(base, tmp_path, field, value):
    folder = shutil.copytree(base, tmp_path / "model")
    edit_json(folder / "config.json", **{field: value})
    with pytest.raises(circuits.InputError, match=rf"\A.*config\.json.*{field}.*\Z"):
        circuits.load_model(folder)


@pytest.mark.parametrize("place", ["beside the base", "alone", "with a relative base"])
def test_a_lora_adapter_is_applied_and_recorded(base, tmp_path, place):
    folder, named = tmp_path / "adapter", base
    if place == "beside the base":
        named = shutil.copytree(base, folder)
    elif place == "with a relative base":
        named = shutil.copytree(base, tmp_path / "the-base").name
    save_lora(folder, named, lora_alpha=8)
    merged, weights = hugging_face(base), load_file(folder / lora.WEIGHTS)
    for index, layer in enumerate(merged.model.layers):
        key = f"base_model.model.model.layers.{index}.self_attn.q_proj.lora_"
        layer.self_attn.q_proj.weight.data += (
            2 * weights[key + "B.weight"] @ weights[key + "A.weight"]
        )
    subject = load_subject(str(folder)).checked_on([SHORT], scored)
    assert_computes(subject, merged)
    expected = {"adapter": str(folder), "base": str(named), "base_revision": None, "rank": 4}
    assert subject.record() == {"loaded_as": "TransformerBridge", "lora": expected}


def rename_weights(folder):
    weights = load_file(folder / lora.WEIGHTS)
    save_file(
        {k.replace("layers.1", "layers.7"): w for k, w in weights.items()}, folder / lora.WEIGHTS
    )


def with_another_adapter(folder):
    base = json.loads((folder / lora.CONFIG).read_text())["base_model_name_or_path"]
    return save_lora(shutil.copytree(base, folder.parent / "other"), base)


BAD_ADAPTERS = {
    "not LoRA": lambda folder: edit_json(folder / lora.CONFIG, peft_type="PROMPT_TUNING"),
    "pickled": lambda folder: (folder / lora.WEIGHTS).rename(folder / "adapter_model.bin"),
    "does not fit": rename_weights,
    "could not apply": lambda folder: edit_json(folder / lora.CONFIG, r=8),
    "could not read": lambda folder: (folder / lora.CONFIG).write_text("{"),
    "without its adapter_config": lambda folder: (folder / lora.CONFIG).unlink(),
    "has one too": lambda f: edit_json(
        f / lora.CONFIG, base_model_name_or_path=str(with_another_adapter(f))
    ),
    "if that has moved": lambda f: edit_json(f / lora.CONFIG, base_model_name_or_path="/not/here"),
}


@pytest.mark.parametrize("message", BAD_ADAPTERS)
def test_an_adapter_that_cannot_be_applied_is_refused(base, tmp_path, message):
    folder = save_lora(tmp_path / "adapter", base)
    BAD_ADAPTERS[message](folder)
    with pytest.raises(circuits.InputError, match=rf"\A.*{message}.*\Z"):
        circuits.load_model(folder)


def test_without_peft_an_adapter_is_refused_with_the_remedy(base, tmp_path, monkeypatch):
    monkeypatch.setattr(lora, "find_spec", lambda name: None)
    with pytest.raises(circuits.InputError, match=r"pip install .*\[lora\]"):
        circuits.load_model(save_lora(tmp_path, base))
