"""Every family's hooks mean the same thing. The references are plain Hugging Face hooks."""

from contextlib import ExitStack
from typing import NamedTuple

import pytest
import torch

from circuits.models.lens.adapter import Adapter
from circuits.models.loading.hub import Checkpoint
from circuits.models.loading.pretrained import Pretrained
from circuits.support.errors import Unavailable
from circuits.tasks.examples import Example, Target
from probes.engine import Donors, Intervention, blocks, make_engine
from probes.graph.sites import Component, Tap
from tests.tiny_models import GROUPED, hugging_face, save_model

TOKENS = torch.randint(1, 290, (2, 11), generator=torch.Generator().manual_seed(0))
HEADS = 4
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}


class Family(NamedTuple):
    """A config's settings, and where Hugging Face keeps the parts of a layer."""

    settings: dict
    layers: str = "model.layers"
    heads: str = "self_attn.o_proj"
    """The module that reads the heads."""
    neurons: str | None = "mlp.down_proj"
    """The module that reads the neurons."""
    mlp: str = "mlp"
    """The module whose output, times `scale`, is added to the stream."""
    scale: float = 1.0
    additive: bool = True
    fast: bool = True


NORMS_AFTER = {"mlp": "post_feedforward_layernorm", "additive": False}
GROUPS = {"num_key_value_heads": 2}
WINDOW = GROUPED | {"sliding_window": 6}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 50.0, "original_max_position_embeddings": 16} | {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [9.0] * 3} | {
    "partial_rotary_factor": 0.75
}
MIXED_LAYERS = {"layer_types": ["sliding_attention", "full_attention"]}
CAPS = {"final_logit_softcapping": 3.0, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 5}
GPT = ("transformer.h", "attn.c_proj", "mlp.c_proj")
FAMILIES = {
    "gpt2": Family({}, *GPT),
    "gpt_bigcode": Family({}, *GPT, fast=False),
    "gpt_neox": Family({}, "gpt_neox.layers", "attention.dense", "mlp.dense_4h_to_h"),
    "gptj": Family({"rotary_dim": 4}, "transformer.h", "attn.out_proj", "mlp.fc_out"),
    "falcon": Family({}, "transformer.h", "self_attention.dense", "mlp.dense_4h_to_h", fast=False),
    "opt": Family(
        {"ffn_dim": 128, "word_embed_proj_dim": 32, "init_std": 0.2},
        *("model.decoder.layers", "self_attn.out_proj", "fc2", "fc2"),
    ),
    "llama": Family(GROUPED | {"rope_parameters": LLAMA_3, "tie_word_embeddings": True}),
    "mistral": Family(WINDOW),
    "qwen2": Family(WINDOW | {"use_sliding_window": True, "max_window_layers": 1}),
    "qwen3": Family(GROUPED),
    "gemma": Family(GROUPED),
    "gemma2": Family(WINDOW | CAPS, **NORMS_AFTER),
    "gemma3_text": Family(WINDOW | MIXED_LAYERS, **NORMS_AFTER),
    "olmo": Family(GROUPS | {"clip_qkv": 1.0}, fast=False),
    "olmo2": Family(GROUPS, **NORMS_AFTER),
    "olmo3": Family(GROUPS | MIXED_LAYERS | {"sliding_window": 6}, **NORMS_AFTER),
    "phi": Family({}, heads="self_attn.dense", neurons="mlp.fc2"),
    "phi3": Family(
        GROUPS
        | {
            "rope_parameters": LONG_ROPE,
            "original_max_position_embeddings": 64,
            "sliding_window": 6,
        }
    ),
    "cohere": Family(GROUPS | {"logit_scale": 0.5}),
    "granite": Family(
        GROUPS | {"logits_scaling": 2.0, "residual_multiplier": 0.3, "embedding_multiplier": 3.0},
        scale=0.3,
    ),
    "falcon_h1": Family(
        GROUPED
        | {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 8}
        | {"mamba_chunk_size": 8, "lm_head_multiplier": 0.3, "attention_out_multiplier": 0.5},
        neurons="feed_forward.down_proj",
        mlp="feed_forward",
        additive=False,
        fast=False,
    ),
    "mixtral": Family(GROUPED | {"num_local_experts": 4}, neurons=None, fast=False),
    "qwen3_moe": Family(GROUPED | EXPERTS | {"num_experts": 4}, neurons=None, fast=False),
}
OTHER_FORMS = {"opt as a bridge": False} | {
    f"{name} converted": True for name in ("gpt_neox", "qwen2", "qwen3")
}


class Loaded(NamedTuple):
    family: Family
    ours: Adapter
    theirs: torch.nn.Module


@pytest.fixture(scope="module", params=[*FAMILIES, *OTHER_FORMS])
def loaded(request, tmp_path_factory):
    name, convert = request.param.split()[0], OTHER_FORMS.get(request.param)
    family = FAMILIES[name]
    folder = save_model(
        tmp_path_factory.mktemp("family"), name, random_norms=True, **family.settings
    )
    model = Pretrained(name, Checkpoint(folder)).load(convert).model
    assert convert is None or (type(model).__name__ == "HookedTransformer") == convert
    family = family._replace(fast=False) if convert is False else family
    return Loaded(family, Adapter(model), hugging_face(folder))


def our_logits(loaded, *edits):
    ours = loaded.ours
    hooks = [
        (ours.hook_name(kind, layer), lambda values, hook, edit=edit: edit(values))
        for kind, layer, edit in edits
    ]
    return ours.unembedding(ours.run_with_hooks(TOKENS, hooks))


def their_logits(loaded, *edits):
    family = loaded.family

    def attach(kind, layer, edit):
        block = loaded.theirs.get_submodule(family.layers)[layer]
        shape = (*TOKENS.shape, HEADS, -1) if kind == "head" else (*TOKENS.shape, -1)

        def shaped(values):
            return edit(values.reshape(shape)).reshape(values.shape)

        if kind == "mlp":
            return block.get_submodule(family.mlp).register_forward_hook(
                lambda module, inputs, output: shaped(output * family.scale) / family.scale
            )
        reader = {"head": family.heads, "neurons": family.neurons, "resid": ""}[kind]
        return block.get_submodule(reader).register_forward_pre_hook(
            lambda module, inputs: (shaped(inputs[0]), *inputs[1:])
        )

    with ExitStack() as hooks:
        for edit in edits:
            hooks.enter_context(attach(*edit))
        return loaded.theirs(TOKENS).logits


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=2e-4)


def seen(loaded, kind, layer, logits=our_logits):
    kept = []
    logits(loaded, (kind, layer, lambda values: kept.append(values.clone()) or values))
    (values,) = kept
    return values


@pytest.mark.parametrize("kind", ["head", "mlp", "neurons", "resid"])
def test_patching_and_its_gradient_equal_hugging_faces(loaded, kind):
    if kind == "neurons" and loaded.family.neurons is None:
        with pytest.raises(Unavailable, match="experts"):
            loaded.ours.hook_name(kind, 0)
        return
    values = seen(loaded, kind, 0)
    assert_close(values, seen(loaded, kind, 0, their_logits))
    sizes = loaded.ours.sizes
    widths = {"head": (sizes.heads, sizes.d_head), "neurons": (sizes.d_mlp,)}
    assert values.shape[2:] == widths.get(kind, (sizes.d_model,))

    def patch(values):
        """Give head 1, or every second unit, the other prompt's values."""
        patched, chosen = values.clone(), 1 if kind == "head" else slice(None, None, 2)
        patched[:, :, chosen] = values.flip(0)[:, :, chosen]
        return patched

    patched = our_logits(loaded, (kind, 0, patch))
    assert_close(patched, their_logits(loaded, (kind, 0, patch)))
    assert (patched - our_logits(loaded)).abs().max() > 0.01

    def gradient(logits):
        nudge = torch.zeros_like(values, requires_grad=True)
        found = logits(loaded, (kind, 0, lambda values: values + nudge))
        return torch.autograd.grad(found[:, -1, 5].sum(), nudge)[0]

    assert_close(gradient(our_logits), gradient(their_logits))


@torch.no_grad()
def test_patterns_and_the_last_norm_equal_hugging_faces(loaded):
    theirs = loaded.theirs(TOKENS, output_attentions=True)
    assert_close(seen(loaded, "pattern", 1), theirs.attentions[1])
    ours = loaded.ours
    assert_close(ours.unembedding(ours.final_norm(seen(loaded, "resid_out", 1))), theirs.logits)
    assert ours.may_be_padded


@torch.no_grad()
def test_the_stream_before_the_mlp_is_read_and_edited_whole(loaded):
    if loaded.ours.sizes.parallel:
        assert loaded.ours.hook_name("mlp_in", 0) == loaded.ours.hook_name("resid", 0)
        return
    stream = seen(loaded, "mlp_in", 0)
    assert_close(stream + seen(loaded, "mlp", 0), seen(loaded, "resid", 1, their_logits))
    swapped = our_logits(loaded, ("mlp_in", 0, lambda values: values.flip(0)))
    assert_close(swapped, their_logits(loaded).flip(0))


@torch.no_grad()
def test_a_head_reaches_later_layers_only_through_their_separate_inputs(loaded):
    ours = loaded.ours
    if not loaded.family.additive:
        with pytest.raises(Unavailable, match="do not simply add"):
            ours.attention_output(0)
        with pytest.raises(Unavailable, match="do not simply add"), ours.separate_inputs():
            pass
        return
    heads = seen(loaded, "head", 0)
    change = torch.zeros_like(heads)
    change[:, :, 1] = heads.flip(0)[:, :, 1] - heads[:, :, 1]
    written = change.flatten(2) @ ours.attention_output(0).weight
    edits = [(f"{part}_input", 1, lambda read: read + written[:, :, None]) for part in "QKV"]
    later = [("mlp_input", 1), ("resid_out", 1), *[("mlp_input", 0)] * (not ours.sizes.parallel)]
    edits += [(*place, lambda read: read + written) for place in later]
    expected = their_logits(loaded, ("head", 0, lambda values: values + change))
    with ours.separate_inputs():
        assert seen(loaded, "K_input", 1).shape[2] == ours.sizes.groups
        assert_close(our_logits(loaded, *edits), expected)


@pytest.mark.parametrize("fused", [False, True])
@torch.no_grad()
def test_the_fast_engine_patches_as_hugging_faces_hooks_do(loaded, fused, monkeypatch):
    engine = make_engine(loaded.ours.model)
    assert (engine.name == "fast") == loaded.family.fast
    if not loaded.family.fast:
        return
    monkeypatch.setattr(blocks, "_LONG_SPAN", 1 if fused else 99)
    # The prompts share three tokens, and are longer than every window.
    tokens = torch.cat([TOKENS[:1, :3].expand(2, -1), TOKENS[:, 3:]], 1)
    monkeypatch.setitem(globals(), "TOKENS", tokens)
    examples = [Example(tuple(row), (Target(10, 5, 6),)) for row in tokens.tolist()]
    parts = [Component(*part) for part in (("head", 0, 1), ("mlp", 0), ("neuron", 0, 7))]
    parts += [Component("head", 1, 2), Component("resid", 1)]

    def patched(part):
        def patch(values):
            chosen, edited = slice(None) if part.index is None else part.index, values.clone()
            edited[:, :, chosen] = values.flip(0)[:, :, chosen]
            return edited

        logits = their_logits(loaded, (*part.tap, patch))[:, -1]
        return logits[:, 5] - logits[:, 6]

    found = engine.sweep(examples, [Intervention((c,)) for c in parts], Donors(examples[::-1]))
    assert_close(torch.tensor(found.metric).float(), torch.stack([patched(c) for c in parts]))
    theirs = loaded.theirs(tokens, output_attentions=True)
    assert_close(engine.last_logits([e.tokens for e in examples]), theirs.logits[:, -1])
    ((_, patterns),) = engine.observe(examples, [Tap("pattern", 0)], start=4)
    assert_close(patterns[Tap("pattern", 0)].transpose(1, 2), theirs.attentions[0][:, :, 4:])
