"""From a checkpoint's folder to a scan's numbers, held to plain Hugging Face code."""

import pytest
import torch
from transformers import AutoTokenizer

import probes
from tests.circuits.models.test_families import FAMILIES
from tests.tiny_models import GROUPED, hugging_face, piece_tokenizer, save_lora, save_model


def pair(clean, corrupt, answer=" a", wrong_answer=" b"):
    return {"clean": clean, "corrupt": corrupt, "answer": answer, "wrong_answer": wrong_answer}


SHORT = [pair("x 1 y", "x 2 y"), pair("one two 3 four", "one two 4 four")]
FILLER = " q w e r t y u i o p" * 20
WINDOW = GROUPED | {"use_sliding_window": True, "sliding_window": 96, "max_window_layers": 0}


# A family, its settings, the pairs, and the clean logit difference by Hugging Face and peft.
CASES = {
    "an answer inside a word": (
        "llama",
        {"tokenizer": piece_tokenizer},
        [pair("the cat 他在北", "the dog 他在北", "京", "海")],
        -0.265,
    ),
    "a sliding window": ("qwen2", WINDOW, [pair("k 1" + FILLER, "k 2" + FILLER)], 0.971),
    "an adapter": ("llama", {"num_key_value_heads": 2}, SHORT, 1.158),
    "a fresh GPT-2": ("gpt2", {}, SHORT, 1.899),
    "Phi": ("phi", {}, SHORT, -3.807),
}


@pytest.mark.parametrize("case", CASES)
def test_the_clean_logit_difference_is_the_models_own(case, tmp_path):
    family, settings, pairs, expected = CASES[case]
    save_model(tmp_path, family, **settings)
    if case == "an adapter":
        save_lora(tmp_path, tmp_path)
    results = probes.run(tmp_path, pairs=pairs, probes="patching")
    assert results["behaviour"]["logit_difference"]["mean"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["cohere", "gemma2", "granite"])
@torch.no_grad()
def test_patching_through_a_bridge_equals_hugging_faces(name, tmp_path):
    family = FAMILIES[name]
    folder = save_model(tmp_path, name, random_norms=True, **family.settings)
    original, ids = hugging_face(folder), AutoTokenizer.from_pretrained(folder).encode
    (right,), (wrong,), block = ids(" a"), ids(" b"), original.model.layers[0]

    def margin(text):
        logits = original(torch.tensor([ids(text)])).logits[0, -1]
        return float(logits[right] - logits[wrong])

    def head_effect(row):
        donors, reader = [], block.self_attn.o_proj
        with reader.register_forward_pre_hook(lambda module, inputs: donors.append(inputs[0])):
            margin(row["corrupt"])

        def patch(module, inputs):
            inputs[0][..., 8:16] = donors[0][..., 8:16]

        with reader.register_forward_pre_hook(patch):
            patched = margin(row["clean"])
        return margin(row["clean"]) - patched

    def mlp_effect(row):
        donors, writer = [], block.get_submodule(family.mlp)
        with writer.register_forward_hook(lambda module, inputs, output: donors.append(output)):
            margin(row["corrupt"])
        with writer.register_forward_hook(lambda module, inputs, output: donors[0]):
            patched = margin(row["clean"])
        return margin(row["clean"]) - patched

    results = probes.run(folder, pairs=SHORT, probes="patching", bos=False)
    found = results["probes"]["patching"]["components"]
    for component, effect in (("L0H1", head_effect), ("L0MLP", mlp_effect)):
        expected = [effect(row) for row in SHORT]
        assert found[component]["per_example"] == pytest.approx(expected, abs=1e-4)
