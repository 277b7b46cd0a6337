"""The trainable models: their sizes, and the quick forward pass against each model's own."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.models.mamba2 import modeling_mamba2

from circuits.models.small.architecture import Architecture, parameter_count
from circuits.models.small.forward import evaluate, fused_pass, logit_groups
from circuits.tasks.rows import UNSCORED, Rows, counter_rows
from tests.support import own_task, random_transformer, rng
from trainers.loop import accumulate_gradients


def test_parameter_counts_by_hand():
    block = 2 * 128 + 4 * (64 * 64 + 64) + (64 * 256 + 256) + (256 * 64 + 64)
    counter = Architecture("transformer", 64, 2, 3, 41, heads=4, positions="rope")
    assert parameter_count(counter.build()) == 3 * 64 + 2 * block + 128 + (64 * 3 + 3) == 100_483
    parity = Architecture("transformer", 64, 4, 17, 256, classes=2, heads=4, positions="learned")
    assert parameter_count(parity.build()) == 217_664  # the parity paper's figure
    for kind, gates in (("lstm", 4), ("gru", 3)):
        expected = 3 * 64 + gates * 128 * (64 + 128 + 2) + (128 * 3 + 3)
        assert parameter_count(Architecture(kind, 128, 1, 3, 41).build()) == expected


def ragged_rows(seed, symbols=17):
    """Some rows share a prefix with the one before, and the last repeats the first."""
    random = rng(seed)
    tokens, queries = random.integers(symbols, size=(12, 20)), random.integers(20, size=(12, 2))
    for row in range(1, 12, 1 + seed % 11):
        shared = random.integers(20)
        tokens[row, :shared] = tokens[row - 1, :shared]
    tokens[-1], queries[-1] = tokens[0], queries[0]
    return Rows(tokens, np.sort(queries), queries, queries[:, 0])


def own_logits(model, rows):
    return model(torch.tensor(rows.tokens))[np.arange(len(rows))[:, None], rows.queries]


@pytest.mark.parametrize("symbols", [3, 17])
@pytest.mark.parametrize(
    "config",
    [
        {},
        {"positional_embedding_type": "standard"},
        {"positional_embedding_type": "alibi", "n_layers": 2},
        {"rotary_dim": 0, "n_layers": 2},
        {"rotary_dim": 4, "n_layers": 1},
        {"parallel_attn_mlp": True, "rotary_adjacent_pairs": True},
        {"attn_only": True, "normalization_type": None, "output_logits_soft_cap": 2.0},
        {"n_key_value_heads": 2, "gated_mlp": True, "normalization_type": "RMS"},
    ],
)
@settings(max_examples=3)
@given(st.integers(0, 999))
def test_the_quick_forward_matches_logits_and_gradients(config, symbols, seed):
    model = random_transformer(seed, dtype=torch.float64, d_vocab=symbols, **config)
    rows = ragged_rows(seed, symbols)
    assert fused_pass(model)
    ((order, ours),) = logit_groups(model, rows)
    theirs = own_logits(model, rows)[order]
    torch.testing.assert_close(ours, theirs)
    weights = list(model.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sin().sum(), weights, allow_unused=True) for x in (ours, theirs))
    )


@pytest.mark.parametrize(
    "config",
    [
        {"positional_embedding_type": "shortformer"},
        {"use_local_attn": True, "window_size": 3, "attn_types": ["local"] * 3},
        {"post_embedding_ln": True, "positional_embedding_type": "standard"},
        {"scale_attn_by_inverse_layer_idx": True},
        {},
    ],
)
def test_a_model_with_other_features_still_gives_its_own_logits(config):
    model, rows = random_transformer(**config), ragged_rows(0)
    if not config:
        model.add_hook("blocks.0.hook_mlp_out", lambda values, hook: 2 * values)
    torch.testing.assert_close(evaluate(model, rows), own_logits(model, rows), atol=1e-4, rtol=0)


def test_a_stream_beyond_the_2048_positions_that_transformer_lens_starts_with():
    model = random_transformer(d_vocab=3, n_ctx=4160, n_layers=2, n_heads=1)
    rows = counter_rows(own_task("counter", bits=32, numbers=64), np.array([12345], np.uint64))
    assert rows.tokens.shape == (1, 2111)
    torch.testing.assert_close(evaluate(model, rows), own_logits(model, rows), atol=1e-4, rtol=0)


@pytest.mark.parametrize("plain", [False, True])
def test_a_batch_in_groups_has_the_whole_batchs_loss_and_gradient(plain):
    model, task = random_transformer(dtype=torch.float64, d_vocab=3), own_task("counter", bits=9)
    rows = counter_rows(task, rng().integers(512, size=400, dtype=np.uint64))
    rows.answers[::3, :4] = UNSCORED
    loss = torch.nn.functional.cross_entropy(own_logits(model, rows).mT, torch.tensor(rows.answers))
    assert accumulate_gradients(model, rows, plain) == pytest.approx(loss.item())
    weights = list(model.parameters())
    torch.testing.assert_close([w.grad for w in weights], torch.autograd.grad(loss, weights))


def test_groups_on_several_threads_come_back_in_order():
    model, task = random_transformer(d_vocab=3), own_task("counter", bits=10)
    rows, threads = (
        counter_rows(task, rng().permutation(1024).astype(np.uint64)),
        torch.get_num_threads(),
    )
    torch.set_num_threads(2)
    found, after = evaluate(model, rows), torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.testing.assert_close(found, own_logits(model, rows), atol=1e-4, rtol=0)
    assert after == 2


@pytest.mark.parametrize("kind", ["lstm", "gru", "mamba", "mamba2"])
def test_a_baseline_cannot_see_the_future_and_its_seed_is_its_own(kind):
    shape, rows, state = Architecture(kind, 32, 2, 17, 20), ragged_rows(0), torch.get_rng_state()
    model = shape.build(seed=1).eval()
    assert torch.equal(torch.get_rng_state(), state)
    # `evaluate` cuts off what follows a row's queries; the model's own pass does not.
    torch.testing.assert_close(evaluate(model, rows), own_logits(model, rows), atol=1e-5, rtol=0)
    assert torch.equal(model.head.weight, shape.build(seed=1).head.weight)
    assert not torch.equal(model.head.weight, shape.build(seed=2).head.weight)


@pytest.mark.parametrize("width", [16, 32, 48, 64, 96])
def test_mamba2_gives_its_convolution_strides_that_the_cuda_kernel_accepts(width, monkeypatch):
    """causal-conv1d requires that 8 divide both the strides of a channel-last input."""
    model, tokens = (
        Architecture("mamba2", width, 1, 3, 9).build().eval(),
        torch.tensor([[0, 1, 2]] * 2),
    )
    convolve, strides = modeling_mamba2.causal_conv1d_fn, []

    def recorded(values, *arguments, **options):
        strides.append([stride % 8 for stride in values.stride()])
        return convolve(values, *arguments, **options)

    monkeypatch.setattr(modeling_mamba2, "causal_conv1d_fn", recorded)
    ours = model(tokens)
    model.backbone.layers[0].mixer.in_proj._forward_hooks.clear()
    torch.testing.assert_close(ours, model(tokens))
    assert strides[0] == [0, 1, 0]
    assert (strides[1] == [0, 1, 0]) == (width == 64)


@given(st.integers(2, 64), st.sampled_from(["big", "little"]), st.integers(2, 4), st.integers(0))
def test_bulk_counter_rows_are_the_tasks_examples(bits, endian, numbers, state):
    task = own_task("counter", bits=bits, endian=endian, numbers=numbers)
    states = [state % 2**bits, 0, 2**bits - 1]
    found = counter_rows(task, np.array(states, np.uint64), every_increment=True)
    np.testing.assert_equal(vars(found), vars(Rows.of([task.example(s) for s in states])))


def test_the_wheel_lists_every_package():
    root = Path(__file__).parents[3]
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    markers = [
        p for top in ("circuits", "probes", "trainers") for p in (root / top).rglob("__init__.py")
    ]
    found = {".".join(marker.parent.relative_to(root).parts) for marker in markers}
    assert set(listed) == found | {"circuits.shipped"}
