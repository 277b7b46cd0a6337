"""Edges and components patched together, edits along directions, and circuits of components."""

import numpy as np
import pytest
import torch

from circuits.support.errors import InputError
from circuits.tasks.examples import Choice, Example, Target
from probes.engine import Along, Blend, Donors, Intervention, Zero, make_engine
from probes.engine.edges.scoring import EdgeScorer
from probes.engine.nodes import NodeScorer
from probes.graph.places import Place
from probes.graph.sites import Component, Edge, edges_among
from tests.probes.engine.test_engine import ragged_examples
from tests.support import random_transformer, rng

CLEAN, CORRUPT = (Example(row, (Target(3, 1, 2),)) for row in ((1, 2, 3, 4), (1, 7, 8, 4)))
on_both_engines = pytest.mark.parametrize("plain", [False, True])


def named(*names):
    return tuple((Edge if "->" in name else Component).parse(name) for name in names)


def model_and_caches():
    model = random_transformer(n_layers=2, dtype=torch.float64).requires_grad_(False)
    return model, *(model.run_with_cache(torch.tensor([e.tokens]))[1] for e in (CLEAN, CORRUPT))


def by_hooks(model, hooks):
    return model.run_with_hooks(torch.tensor([CLEAN.tokens]), fwd_hooks=hooks)[0, -1]


def assert_patches_to(model, plain, intervention, logits):
    found = make_engine(model, plain).sweep([CLEAN], [intervention], Donors([CORRUPT])).metric
    assert found.item() == pytest.approx(float(logits[1] - logits[2]), abs=1e-9)
    assert abs(found - make_engine(model).score([CLEAN]).metric) > 1e-6


@on_both_engines
def test_two_edges_and_a_neuron_at_one_token(plain):
    model, own, other = model_and_caches()
    seen, here = {}, (torch.arange(4) == 2)[:, None]

    def neuron(values, hook):
        values[:, 2, 5] = other["post", 0][:, 2, 5]

    def new_values(values, hook):
        head = (other["z", 0] - own["z", 0])[:, :, 2] @ model.W_O[0, 2]
        read = seen["resid"] + here * (head + other["mlp_out", 0] - seen["mlp"])
        values[:, :, 1] = model.blocks[1].ln1(read) @ model.W_V[1, 1] + model.b_V[1, 1]

    hooks = [
        ("blocks.0.mlp.hook_post", neuron),
        ("blocks.0.hook_mlp_out", lambda values, hook: seen.update(mlp=values)),
        ("blocks.1.hook_resid_pre", lambda values, hook: seen.update(resid=values)),
        ("blocks.1.attn.hook_v", new_values),
    ]
    sites = named("L0H2 -> L1H1.V", "L0N5", "L0MLP -> L1H1.V")
    assert_patches_to(
        model, plain, Intervention(sites, Place.before_last(1)), by_hooks(model, hooks)
    )


@on_both_engines
@pytest.mark.parametrize("site", ["L0MLP", "L0H2", "L1H2 -> logits"])
def test_only_the_part_along_the_directions_is_swapped(plain, site):
    model, own, other = model_and_caches()
    directions = torch.tensor(rng().normal(size=(2, 8 if site == "L0H2" else 16)))
    basis = torch.linalg.qr(directions.T).Q
    heads = [other["z", layer] - own["z", layer] for layer in (0, 1)]
    point, change = {
        "L0MLP": ("0.hook_mlp_out", other["mlp_out", 0] - own["mlp_out", 0]),
        "L0H2": ("0.attn.hook_z", heads[0] * (torch.arange(4) == 2)[:, None]),
        "L1H2 -> logits": ("1.hook_resid_post", heads[1][:, :, 2] @ model.W_O[1, 2]),
    }[site]
    hook = (f"blocks.{point}", lambda values, hook: values + change @ basis @ basis.T)
    edit = Along(torch.cat([directions, directions[:1]]))
    assert_patches_to(model, plain, Intervention(named(site), edit=edit), by_hooks(model, [hook]))


def test_directions_that_do_not_fit_are_refused():
    engine, edit = make_engine(random_transformer()), Along(torch.ones(1, 16))
    with pytest.raises(InputError, match="8 numbers"):
        engine.sweep([CLEAN], [Intervention(named("L0H1"), edit=edit)], Zero())
    with pytest.raises(InputError, match="neuron"):
        Intervention(named("L0N1"), edit=edit)
    for directions in (torch.zeros(1, 16), torch.full((1, 16), torch.nan), torch.ones(1, 2, 16)):
        with pytest.raises(InputError, match="directions"):
            Along(directions)


@pytest.mark.parametrize(
    "architecture",
    [
        {"n_key_value_heads": 2},
        {"parallel_attn_mlp": True},
        {"use_normalization_before_and_after": True, "normalization_type": "RMS"},
    ],
    ids=["grouped", "parallel", "norm after attention"],
)
def test_many_edges_equal_the_edge_pass_and_unlike_patches_share_a_sweep(architecture):
    model, random = random_transformer(n_layers=2, dtype=torch.float64, **architecture), rng()
    engine, (examples, donors) = make_engine(model), ragged_examples(random, 3, 2)
    scorer = EdgeScorer(engine, examples, Donors(donors))
    graph = scorer.runner.graph
    cuts = [random.permutation(len(graph))[:size] for size in (1, 5, 30)]
    patches = [Intervention(tuple(graph.edges(cut))) for cut in cuts]
    patches += [
        Intervention((*named("L0H1"), *patches[1].sites)),
        Intervention((*named("L1N2"), *patches[2].sites), Place.before_last(1), Blend(0.5)),
        Intervention(named("L0MLP")),
    ]
    found = engine.sweep(examples, patches, Donors(donors)).metric
    expected = scorer.score([np.delete(graph.every_edge, cut) for cut in cuts]).metric
    np.testing.assert_allclose(found[:3], expected, atol=1e-8)
    other = make_engine(model, plain="normalization_type" not in architecture)
    alone = [other.sweep(examples, [each], Donors(donors)).metric[0] for each in patches]
    np.testing.assert_allclose(found, alone, atol=1e-8)


@on_both_engines
def test_circuits_of_components_score_as_their_sweeps_and_their_edges_do(plain, monkeypatch):
    monkeypatch.setattr("probes.engine.readout._UNEMBED_FLOATS", 100)
    engine = make_engine(random_transformer(n_layers=2, dtype=torch.float64), plain)
    (examples, donors), parts = ragged_examples(rng(), 5, 2), engine.components
    circuits = [parts[::2], parts[3:], parts, []]
    found = NodeScorer(engine, examples, Donors(donors)).score(circuits)
    scorer = EdgeScorer(make_engine(engine.model), examples, Donors(donors))
    edges = [scorer.runner.graph.ids(edges_among(each, engine.sizes)) for each in circuits]
    for ours, theirs in list(zip(found, scorer.score(edges), strict=True))[:4]:
        np.testing.assert_allclose(ours, theirs, atol=1e-8)
    assert found.kl[2].max() < 1e-12 < found.kl[3].max()

    long = [Example.choosing(e.tokens, [Choice(((4, 5),), ((7, 8, 9),))]) for e in examples]
    outside = [Intervention(tuple(c for c in parts if c not in each)) for each in circuits]
    swept = engine.sweep(long, outside, Zero(), top1=True)
    found = NodeScorer(engine, long, Zero()).score(circuits)
    np.testing.assert_allclose(found.metric, swept.metric, atol=1e-8)
    np.testing.assert_array_equal(found.right, swept.right)
