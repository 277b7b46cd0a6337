"""The fast engine against the plain one, and the plain one against TransformerLens's own tools."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformer_lens import patching

from circuits.models.layers.matmul import affine
from circuits.support.errors import InputError
from circuits.tasks.examples import Example, Target
from probes.engine import Blend, Donors, Given, Intervention, Mean, Zero, blocks, make_engine
from probes.engine.interventions import taps_of
from probes.engine.metrics import METRICS
from probes.graph.places import AT_QUERY, Place
from probes.graph.sites import EMBEDDING, Component, Edge, Tap, edges_among
from tests.support import random_transformer, rng

ARCHITECTURES = [
    {},
    {"parallel_attn_mlp": True, "rotary_dim": 4},
    {"positional_embedding_type": "standard"},
    {"rotary_adjacent_pairs": True, "normalization_type": None, "act_fn": "relu", "n_layers": 1},
    {"n_key_value_heads": 2, "gated_mlp": True, "act_fn": "silu", "normalization_type": "RMS"},
    {"attn_only": True, "normalization_type": "LNPre", "output_logits_soft_cap": 2.0},
    {"positional_embedding_type": "alibi", "n_key_value_heads": 2, "n_layers": 2},
    {"rotary_dim": 0, "n_layers": 2},
    {"use_qk_norm": True, "attn_scores_soft_cap": 1.5, "n_key_value_heads": 1, "n_layers": 2}
    | {"use_local_attn": True, "window_size": 3, "attn_types": ["local", "global"]},
]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def ragged_examples(random, count, prefix):
    """Examples that share a prefix, and donors that each differ from somewhere after it."""
    shared, examples, donors = random.integers(17, size=prefix).tolist(), [], []
    for _ in range(count):
        tokens = shared + random.integers(17, size=random.integers(1, 9)).tolist()
        queries = np.unique(random.integers(prefix, len(tokens), size=random.integers(1, 4)))
        targets = tuple(Target(q, *random.permutation(17)[:2].tolist()) for q in queries.tolist())
        cut = int(random.integers(prefix, len(tokens)))
        other = tokens[:cut] + random.integers(17, size=len(tokens) - cut).tolist()
        examples.append(Example(tuple(tokens), targets))
        donors.append(Example(tuple(other), targets))
    return examples, donors


def cases(engine, examples, donors):
    parts = engine.components
    whole = [*(Intervention((c,)) for c in parts), Intervention((parts[1], parts[2], parts[-1]))]
    layers = range(engine.model.cfg.n_layers)
    placed = [
        Intervention((Component("resid", i),), Place.before_last(d)) for i in layers for d in (0, 2)
    ]
    vectors = torch.tensor(rng().normal(size=(len(examples), 16)))
    at_query = [each for each in placed if each.at == AT_QUERY]
    common, sites = (parts[0], parts[-2]), taps_of(whole)
    on_top = [Intervention(common), *(Intervention((*common, c)) for c in parts[1::3])]
    edges = edges_among([*parts[1:3], *parts[-3:]], engine.sizes)
    wired = [Intervention((parts[0], edge)) for edge in edges[len(examples) % 3 :: 3]]
    neurons = [Component("neuron", i, 3 + i) for i in layers if engine.sizes.d_mlp]
    mixed = [Intervention((c, parts[2])) for c in neurons] + [
        Intervention((parts[0],), edit=Blend(0.3))
    ]
    at_one_token = [Intervention((c,), Place.before_last(1)) for c in (*parts[::2], *neurons)]
    return [
        (mixed, Donors(donors)),
        (mixed, Zero()),
        (at_one_token, Donors(donors)),
        (at_one_token, Mean(engine, examples, donors, taps_of(at_one_token))),
        (on_top, Zero()),
        (on_top, Donors(donors)),
        (wired, Donors(donors)),
        (wired[::2], Zero()),
        ([Intervention((EMBEDDING, Edge(EMBEDDING, parts[0], "V")))], Donors(donors)),
        ([Intervention((Edge(parts[2], None),))], Mean(engine, examples, donors, sites)),
        (whole + placed, Donors(donors)),
        (whole, Zero()),
        (placed, Zero()),
        (whole, Mean(engine, examples, donors, sites)),
        (at_query, Given(dict.fromkeys(taps_of(at_query), vectors))),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda a: ",".join(a))
@settings(max_examples=4)
@given(st.integers(0, 999), st.integers(1, 6), st.integers(0, 5), st.booleans())
def test_fast_equals_plain(architecture, device, seed, count, prefix, tight):
    model = random_transformer(seed, dtype=torch.float64, **architecture)
    model.to(device, print_details=False)
    quick, plain = make_engine(model), make_engine(model, plain=True)
    assert (quick.name, plain.name) == ("fast", "plain")
    examples, donors = ragged_examples(rng(seed), count, prefix)
    metric = list(METRICS.values())[seed % 4]
    expected = [
        plain.sweep(examples, *case, metric, top1=True) for case in cases(plain, examples, donors)
    ]
    with pytest.MonkeyPatch.context() as budgets:
        if tight:
            quick.budget.floats = 5000
        if seed % 2:
            budgets.setattr(blocks, "_LONG_SPAN", 1)
        found = [
            quick.sweep(examples, *case, metric, top1=True)
            for case in cases(quick, examples, donors)
        ]
        found.append(quick.score(examples))
    for ours, theirs in zip(found, [*expected, plain.score(examples)], strict=True):
        np.testing.assert_allclose(ours.by_target, theirs.by_target, atol=1e-8)
        np.testing.assert_array_equal(ours.predicted, theirs.predicted)
        np.testing.assert_array_equal(ours.hit, theirs.hit)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("parallel", [False, True])
def test_observed_activations_are_the_hooks_own(plain, parallel):
    model = random_transformer(parallel_attn_mlp=parallel)
    examples, _ = ragged_examples(rng(), 5, 3)
    hooks = {"head": "z", "mlp": "mlp_out", "neurons": "post", "resid": "resid_pre"}
    hooks["mlp_in"] = "resid_pre" if parallel else "resid_mid"
    seen = 0
    for batch, found in make_engine(model, plain).observe(examples, [Tap(k, 1) for k in hooks]):
        for i, row in enumerate(batch.rows):
            _, cache = model.run_with_cache(torch.tensor([examples[row].tokens]))
            for site, values in found.items():
                expected = cache[hooks[site.kind], 1][0, batch.queries[i]]
                torch.testing.assert_close(batch.at_queries(values)[i], expected)
                seen += 1
    assert seen == 25


@pytest.mark.parametrize(
    "norms",
    [
        {"use_normalization_before_and_after": True},
        {"original_architecture": "Olmo2ForCausalLM", "d_head": 4},
    ],
    ids=["before and after", "only after, and across heads"],
)
def test_fast_equals_plain_where_a_norm_follows_attention(norms):
    model = random_transformer(dtype=torch.float64, normalization_type="RMS", **norms)
    quick, plain = make_engine(model), make_engine(model, plain=True)
    examples, donors = ragged_examples(rng(), 4, 2)
    each = [Intervention((c,)) for c in quick.components]
    found, expected = (e.sweep(examples, each, Donors(donors)).metric for e in (quick, plain))
    assert quick.name == "fast"
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_a_sweep_knows_when_the_answer_is_top1():
    model, rows = random_transformer(d_vocab=3), torch.tensor(rng().integers(3, size=(40, 6)))
    examples = [Example(tuple(row), (Target(5, row[0], 2),)) for row in rows.tolist()]
    mlps = [Intervention((Component("mlp", layer),)) for layer in range(3)]
    found = make_engine(model).sweep(examples, mlps, Zero(), top1=True).right
    for layer in range(3):
        hook = (f"blocks.{layer}.hook_mlp_out", lambda value, hook: 0 * value)
        top = model.run_with_hooks(rows, fwd_hooks=[hook])[:, -1].argmax(-1)
        np.testing.assert_array_equal(found[layer], top == rows[:, 0])
    assert 0 < found.mean() < 1


@pytest.mark.parametrize("plain", [False, True])
def test_head_patching_equals_transformer_lens(plain):
    model, targets = random_transformer(), (Target(5, 3, 4),)
    clean, corrupt = (1, 2, 3, 4, 5, 6), (1, 2, 9, 4, 5, 6)
    _, cache = model.run_with_cache(torch.tensor([corrupt]))
    expected = patching.get_act_patch_attn_head_out_all_pos(
        model, torch.tensor([clean]), cache, lambda logits: logits[0, -1, 3] - logits[0, -1, 4]
    )
    engine = make_engine(model, plain)
    heads = [Intervention((head,)) for head in engine.heads]
    found = engine.sweep([Example(clean, targets)], heads, Donors([Example(corrupt, targets)]))
    np.testing.assert_allclose(found.metric.reshape(3, 4), expected, atol=1e-5)


def test_the_mean_lines_up_the_prefix_from_the_start_and_the_rest_from_the_end():
    model, rows = random_transformer(), [(1, 2, 3, 9), (1, 4, 5, 6, 9), (1, 7, 9)]
    example, *references = (Example(row, (Target(len(row) - 1, 0, 1),)) for row in rows)
    long, short = (model.run_with_cache(torch.tensor([r]))[1]["mlp_out", 0][0] for r in rows[1:])
    means = torch.stack([long[0], long[2], (long[3] + short[1]) / 2, (long[4] + short[2]) / 2])
    hook = ("blocks.0.hook_mlp_out", lambda value, hook: means[None])
    logits = model.run_with_hooks(torch.tensor([rows[0]]), fwd_hooks=[hook])[0, -1].detach()
    engine = make_engine(model)
    mean = Mean(engine, [example], references, [Tap("mlp", 0)])
    found = engine.sweep([example], [Intervention((Component("mlp", 0),))], mean)
    assert found.metric.item() == pytest.approx(float(logits[0] - logits[1]), abs=1e-5)


def test_models_that_the_fast_engine_does_not_cover_run_on_hooks():
    assert make_engine(random_transformer(positional_embedding_type="shortformer")).name == "plain"
    hooked = random_transformer()
    hooked.add_hook("blocks.0.hook_mlp_out", lambda value, hook: 0 * value)
    engine = make_engine(hooked)
    logits = hooked(torch.tensor([[1, 2]]))[0, -1].detach()
    margin = engine.score([Example((1, 2), (Target(1, 0, 1),))]).metric
    assert margin.item() == pytest.approx(float(logits[0] - logits[1]), abs=1e-6)
    assert len(hooked.blocks[0].hook_mlp_out.fwd_hooks) == 1


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("weight", ["blocks.1.attn.W_Q", "blocks.2.mlp.W_out", "unembed.b_U"])
def test_non_finite_values_are_an_error(plain, weight):
    model = random_transformer()
    model.get_parameter(weight).data[-1] = torch.nan
    with pytest.raises(InputError, match="non-finite"):
        make_engine(model, plain).score([Example((1, 2, 3), (Target(2, 0, 1),))])


@pytest.mark.parametrize("onednn", [False, torch.backends.mkldnn.is_available()])
def test_the_large_matrix_product_is_a_matrix_product(onednn, monkeypatch):
    monkeypatch.setattr("circuits.models.layers.matmul._ONEDNN", onednn)
    shapes = (2, 3, 50, 300), (300, 400), (400,)
    inputs, weight, bias = (torch.tensor(rng().normal(size=shape)) for shape in shapes)
    found = affine(inputs.float(), weight.float(), bias.float())
    torch.testing.assert_close(found.double(), inputs @ weight + bias, atol=1e-3, rtol=0)
