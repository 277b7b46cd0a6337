"""A model that could be taken for another one is never studied in silence."""

import pytest
import torch
from transformer_lens.model_bridge import TransformerBridge

import circuits
from circuits.models.loading.in_memory import borrowed
from tests.circuits.models.test_checkpoints import scored
from tests.tiny_models import hugging_face, save_lora, save_model


def test_an_adapter_in_a_subfolder_is_mentioned(tmp_path, capsys):
    base = save_model(tmp_path / "base", "llama")
    save_lora(tmp_path / "output" / "checkpoint-500", base)
    with pytest.raises(circuits.InputError, match=r"give one, such as .*checkpoint-500"):
        circuits.load_model(tmp_path / "output")
    save_lora(tmp_path / "named" / "german", base)
    with pytest.raises(circuits.InputError, match="subfolder german; give that folder"):
        circuits.load_model(tmp_path / "named")
    save_lora(tmp_path / "base" / "french", base)
    circuits.load_model(base)
    assert "subfolder french, which is not applied" in capsys.readouterr().err


@pytest.mark.parametrize("processed", [False, True])
@torch.no_grad()
def test_a_bridge_that_is_unlike_its_model_is_mended_while_it_is_studied(processed, tmp_path):
    folder, tokens = save_model(tmp_path, "cohere", random_norms=True), torch.arange(8)[None]
    bridge = TransformerBridge.boot_transformers(str(folder), device="cpu")
    if processed:
        bridge.enable_compatibility_mode(disable_warnings=True)
    rows, before = [tuple(range(8))], bridge(tokens)
    expected = hugging_face(folder)(tokens).logits[:, -1].log_softmax(-1)
    assert not torch.allclose(before[:, -1].log_softmax(-1), expected, atol=1e-3)
    with borrowed(bridge, None) as subject:
        assert subject.checked_on(rows, scored) is subject
        for logits in (scored(subject, rows), bridge(tokens)[:, -1]):
            torch.testing.assert_close(logits.log_softmax(-1), expected, atol=1e-4, rtol=0)
    assert torch.equal(bridge(tokens), before)

    bridge.add_hook("blocks.0.attn.hook_pattern", lambda pattern, hook: pattern / 2)
    with pytest.raises(circuits.InputError, match="cannot be mended"), borrowed(bridge, None):
        pass
