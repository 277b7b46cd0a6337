"""A Hugging Face model that the user has loaded, held to that model's own forward pass."""

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import circuits
from circuits.models.lens.adapter import Adapter
from circuits.models.loading.by_name import load_subject
from circuits.models.loading.in_memory import borrowed
from tests.circuits.models.test_checkpoints import scored
from tests.circuits.models.test_families import FAMILIES
from tests.support import random_transformer
from tests.tiny_models import byte_tokenizer, save_model

ROW = (5, 9, 33, 2, 71, 8, 140, 17, 60)


def loaded(folder, family="llama", **settings):
    """As a user would: with Hugging Face's default attention, which is fused."""
    save_model(folder, family, random_norms=True, **FAMILIES[family].settings | settings)
    return AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


@torch.no_grad()
def own_logits(model):
    return model(torch.tensor([ROW])).logits[:, -1]


def state(model, tokenizer):
    modules = [
        (name, id(m), m.training, sorted(vars(m)), [*m._forward_hooks, *m._forward_pre_hooks])
        for name, m in model.named_modules()
    ]
    weights = [
        (name, id(w), w.requires_grad, w.tolist(), w.grad is None or w.grad.tolist())
        for name, w in [*model.named_parameters(), *model.named_buffers()]
    ]
    settings = model.config.to_dict(), model.config._attn_implementation
    tokens = tokenizer.special_tokens_map, tokenizer.padding_side, tokenizer.encode("a b")
    return modules, weights, settings, tokens, torch.get_rng_state().tolist()


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "cohere", "opt"])
def test_it_is_scored_as_it_computes_on_the_same_weights(family, tmp_path):
    model, tokenizer = loaded(tmp_path, family)
    embedding = model.get_input_embeddings().weight
    embedding.data[ROW[-1]] *= -1  # so that it is no longer the model in the folder
    with borrowed(model, None, tokenizer) as subject:
        assert subject.checked_on([ROW], scored) is subject
        torch.testing.assert_close(scored(subject, [ROW]), own_logits(model), atol=1e-4, rtol=0)
        assert bool(Adapter(subject.model).uncovered_feature) == (family == "opt")
        assert subject.model.W_E.data_ptr() == embedding.data_ptr()


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama"])
def test_it_is_left_as_it_was_even_after_an_exception(family, tmp_path):
    model, tokenizer = loaded(tmp_path, family, tokenizer=lambda f: byte_tokenizer(f, bos=False))
    model.train().get_input_embeddings().eval().requires_grad_(False)
    model(torch.tensor([ROW])).logits.sum().backward()
    before = state(model, tokenizer)
    with pytest.raises(KeyboardInterrupt), borrowed(model, None, tokenizer) as subject:
        subject.checked_on([ROW], scored)
        raise KeyboardInterrupt
    assert state(model, tokenizer) == before


@pytest.mark.parametrize("family", ["gpt_neox", "llama"])
def test_its_first_token_is_that_of_the_same_model_by_name(family, tmp_path):
    model, tokenizer = loaded(tmp_path, family, tokenizer=lambda f: byte_tokenizer(f, bos=False))
    tokenizer.add_tokens(["<mine>"])
    by_name = load_subject(str(tmp_path))
    with borrowed(model, None, tokenizer) as subject:
        assert subject.default_bos == by_name.default_bos
        assert subject.tokenizer.bos_token_id == by_name.tokenizer.bos_token_id == 0
        assert len(subject.tokenizer.encode("<mine>", add_special_tokens=False)) == 1


@pytest.mark.parametrize("where", ["layers.0", "layers.0.self_attn", "layers.1.mlp", "norm"])
def test_its_hooks_stay_in_force_however_small_their_effect(where, tmp_path):
    model, tokenizer = loaded(tmp_path)
    without = own_logits(model)

    def steer(module, inputs, output):
        stream = output[0] if isinstance(output, tuple) else output
        stream[:, len(ROW) - 1, :4] += 0.02  # fails on a shorter prompt

    model.model.get_submodule(where).register_forward_hook(steer)
    expected = own_logits(model)
    assert (expected - without).abs().max() > 1e-3
    with borrowed(model, None, tokenizer) as subject:
        found = scored(subject.checked_on([ROW], scored), [ROW])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_forward_pass_that_does_more_is_refused(tmp_path):
    model, tokenizer = loaded(tmp_path)
    model.register_forward_hook(lambda _, __, out: type(out)(logits=2 * out.logits))
    refused = pytest.raises(circuits.InputError, match="do not reproduce")
    with borrowed(model, None, tokenizer) as subject, refused:
        subject.checked_on([ROW], scored)


def test_what_cannot_be_borrowed_gets_one_line(tmp_path):
    model, tokenizer = loaded(tmp_path)
    small, _ = loaded(tmp_path / "small", vocab_size=100)
    hooked, _ = loaded(tmp_path)
    hooked.lm_head.register_forward_hook(lambda *seen: None)
    cases = [
        (model, None, "needs its tokenizer"),
        (model, "gpt2", "needs its tokenizer"),
        (random_transformer(), tokenizer, "applies only to a Hugging Face model"),
        (AutoModel.from_pretrained(tmp_path), tokenizer, "not a LlamaModel; use AutoModelFor"),
        (small, tokenizer, "more tokens than its model"),
        (hooked, tokenizer, "hooks on the unembedding"),
        (loaded(tmp_path)[0].to("meta"), tokenizer, "offloaded"),
    ]
    for given, its_tokenizer, reason in cases:
        refused = pytest.raises(circuits.InputError, match=f"^.*{reason}.*$")
        with refused, borrowed(given, None, its_tokenizer):
            pass
