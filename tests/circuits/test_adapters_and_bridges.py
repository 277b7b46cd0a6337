"""A model that could be taken for another one is never studied in silence."""

import warnings

import pytest
import torch
from transformer_lens.model_bridge import TransformerBridge

import circuits
from circuits.models.in_memory import borrowed
from tests.tiny_models import hugging_face, save_lora, save_model


def test_an_adapter_in_a_subfolder_is_mentioned(tmp_path, capsys):
    base = save_model(tmp_path / "base", "llama")
    save_lora(tmp_path / "output" / "checkpoint-500", base)
    with pytest.raises(circuits.InputError, match="subfolder checkpoint-500; give that folder"):
        circuits.load_model(tmp_path / "output")
    save_lora(tmp_path / "base" / "french", base)
    circuits.load_model(base)
    assert "subfolder french, which is not applied" in capsys.readouterr().err


@pytest.mark.parametrize("family", ["cohere", "llama"])
@torch.no_grad()
def test_a_bridge_is_warned_of_if_it_is_unlike_the_model_that_it_wraps(family, tmp_path):
    folder, tokens = save_model(tmp_path, family), torch.arange(8)[None]
    bridge = TransformerBridge.boot_transformers(str(folder), device="cpu")
    before = bridge(tokens)
    unlike = not torch.allclose(before, hugging_face(folder)(tokens).logits, atol=1e-4)
    with warnings.catch_warnings(record=True, action="always") as shown, borrowed(bridge, None):
        assert torch.equal(bridge(tokens), before)
    assert any("probed as it is" in str(each.message) for each in shown) == unlike
    assert unlike == (family == "cohere")
