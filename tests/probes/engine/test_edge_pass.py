"""The edge graph, and the edge pass against its plain twin and against the model itself."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.models.layers import matmul
from circuits.models.lens.adapter import Adapter, Sizes
from circuits.support.errors import InputError
from circuits.tasks.examples import Example, Target
from probes.engine import Donors, Mean, Zero, make_engine
from probes.engine.edges import EdgeRunner, divergence
from probes.engine.edges import runner as runner_module
from probes.engine.edges.forward import _ByHead
from probes.engine.edges.scoring import EdgeScorer
from probes.engine.edges.twin import PlainTwin
from probes.graph.edge_graph import EdgeGraph
from probes.graph.sites import Edge, components_of, edges_among
from probes.search.edges.attribution import integrated_gradients, mean_gradients
from tests.probes.engine.test_engine import ARCHITECTURES, ragged_examples
from tests.support import random_transformer, rng


def test_gpt2_has_the_edges_that_mib_counts():
    assert len(EdgeGraph(Sizes(12, 12, 12, 768, 64, 3072))) == 32_491


@pytest.mark.parametrize(
    "sizes", [Sizes(2, 4, 2, 8, 2, 4), Sizes(3, 2, 2, 8, 2, 4, True), Sizes(2, 2, 1, 8, 2, 0)]
)
def test_the_graph_numbers_every_edge_once(sizes):
    graph, expected = EdgeGraph(sizes), edges_among(components_of(sizes), sizes)
    assert graph.edges(graph.ids(expected)) == expected
    assert sorted(graph.ids(expected)) == list(range(len(graph)))


def test_a_group_shares_its_ports_and_dangling_edges_are_found():
    graph = EdgeGraph(Sizes(2, 4, 2, 8, 2, 4))
    assert graph.id_of(Edge.parse("embed -> L0H3.K")) == graph.id_of(Edge.parse("embed -> L0H2.K"))
    text = "embed -> L0H2.V, L0H3 -> logits, L0H0 -> logits, embed -> L0MLP, L0MLP -> L1H0.Q"
    edges = graph.ids(Edge.parse_all(text))
    assert graph.connected(edges).tolist() == [True, True, False, False, False]
    assert graph.connected(edges, False).tolist() == [True, True, True, False, False]
    for name, problem in (("L1H0 -> L1H1.Q", "come first"), ("L2H0 -> logits", "no L2H0")):
        with pytest.raises(InputError, match=problem):
            graph.id_of(Edge.parse(name))


def make_runner(architecture, seed, kind, count=3):
    engine, random = (
        make_engine(random_transformer(seed, dtype=torch.float64, **architecture)),
        rng(seed),
    )
    examples, donors = ragged_examples(random, count, seed % 4)
    sites = {sender.tap for sender in EdgeGraph(Adapter(engine.model).sizes).senders}
    replacement = {
        "donors": lambda: Donors(donors),
        "mean": lambda: Mean(engine, examples, donors, sites),
        "zero": Zero,
    }[kind]()
    end = len(examples[0].tokens)  # one row goes on with an answer under test
    targets = (Target(end - 1, 1, 2), Target(end, 3, 4))
    examples[0] = Example((*examples[0].tokens, 1), targets, continuation=1)
    return EdgeRunner(engine, examples, replacement), random


def twin_of(runner, row):
    return PlainTwin(runner.engine, runner.examples[row], runner.replacement.for_rows([row]))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda a: ",".join(a))
@pytest.mark.parametrize("kind", ["donors", "mean", "zero"])
@settings(max_examples=4)
@given(st.integers(0, 999), st.sampled_from([0.05, 0.15, 0.5, 0.9]), st.booleans())
def test_any_set_of_edges_equals_the_twin(architecture, kind, seed, density, soft):
    runner, random = make_runner(architecture, seed, kind)
    edges = random.permutation(np.flatnonzero(random.random(len(runner.graph)) < density))
    strengths = torch.tensor(random.random(len(edges)) if soft else np.ones(len(edges)))
    everywhere = torch.zeros(len(runner.graph), dtype=torch.float64)
    everywhere[edges] = strengths
    for baseline in runner.baselines():
        found = runner.log_probs(runner.run(baseline, runner.plan(edges), strengths[None]))
        for place, row in enumerate(baseline.examples.tolist()):
            expected = twin_of(runner, row).logits(everywhere).log_softmax(-1)
            torch.testing.assert_close(found[place, : len(expected)], expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda a: ",".join(a))
def test_every_edge_is_the_model_and_none_is_the_corrupt_run(architecture, monkeypatch):
    monkeypatch.setattr(runner_module, "_OVERHEAD", 25_000)
    runner, _ = make_runner(architecture, 5, "donors", count=6)
    every, model = runner.graph.every_edge, runner.engine.model
    for baseline in runner.baselines():
        whole, empty = (
            runner.log_probs(runner.run(baseline, runner.plan(e))) for e in (every, every[:0])
        )
        for place, row in enumerate(baseline.examples.tolist()):
            example, donor = runner.examples[row], runner.replacement.donors[row]
            queries = [target.query for target in example.targets]
            corrupt = donor.tokens + (1,) * example.continuation
            for found, tokens in ((whole, example.tokens), (empty, corrupt)):
                expected = model(torch.tensor([tokens]))[0, queries].log_softmax(-1)
                torch.testing.assert_close(
                    found[place, : len(queries)], expected, atol=1e-6, rtol=0
                )


@pytest.mark.parametrize("kind", ["donors", "mean"])
@pytest.mark.parametrize("architecture", [ARCHITECTURES[1], ARCHITECTURES[4]], ids=["par", "gqa"])
def test_removing_one_edge_reuses_only_what_it_leaves_alone(architecture, kind):
    runner, random = make_runner(architecture, 2, kind)
    edges = runner.connected(np.flatnonzero(random.random(len(runner.graph)) < 0.35))
    assert len(edges) > 10
    baseline = runner.baseline(0)
    earlier = runner.run(baseline, runner.plan(edges))
    for edge in edges:
        quick = runner.run(baseline, runner.plan_without(edges, edge), earlier=earlier)
        afresh = runner.run(baseline, runner.plan(edges[edges != edge]))
        torch.testing.assert_close(quick.normed, afresh.normed)


def test_integrated_gradients_match_the_twin_and_sum_to_the_divergence():
    runner, _ = make_runner(ARCHITECTURES[4], 3, "donors")
    example = replace(runner.examples[1], targets=runner.examples[1].targets[-1:])
    runner = runner.on([example], runner.replacement.for_rows([1]))
    twin, baseline = twin_of(runner, 0), runner.baseline(0)
    expected = 0
    for level in (0.25, 0.75):
        strengths = torch.full((len(runner.graph),), level, dtype=torch.float64).requires_grad_()
        kl = divergence(baseline, twin.logits(strengths).log_softmax(-1)).sum()
        expected -= torch.autograd.grad(kl, strengths)[0].numpy() / 2
    np.testing.assert_allclose(integrated_gradients(runner, rng(), 2), expected, atol=1e-6)

    empty = runner.run(baseline, runner.plan(runner.graph.every_edge[:0]))
    at_stake = float(divergence(baseline, runner.log_probs(empty)))
    assert at_stake > 1e-3
    assert integrated_gradients(runner, rng(), 40).sum() == pytest.approx(at_stake, rel=0.01)
    assert all(w.requires_grad and w.grad is None for w in runner.engine.model.parameters())


def test_eap_is_the_gradient_of_the_logit_difference_in_the_twin():
    runner, _ = make_runner(ARCHITECTURES[4], 3, "donors")
    example = runner.examples[1]
    scorer = EdgeScorer(runner.engine, [example], runner.replacement.for_rows([1]))
    found = mean_gradients(scorer.runner, scorer.linearised_metric(), np.ones((1, 1)))
    strengths = torch.ones(len(runner.graph), dtype=torch.float64, requires_grad=True)
    by_target = zip(twin_of(runner, 1).logits(strengths), example.targets, strict=True)
    margin = torch.stack([logits[t.answer] - logits[t.rival] for logits, t in by_target]).mean()
    np.testing.assert_allclose(found, torch.autograd.grad(margin, strengths)[0], atol=1e-6)


def test_eap_on_examples_with_few_and_many_targets_is_the_mean_of_each_alone():
    engine = make_engine(random_transformer(n_layers=1, dtype=torch.float64))
    targets = tuple(Target(query, 1, 2) for query in (2, 3, 4))
    examples = [Example((3, 4, 5, 6, 7), targets[-count:]) for count in (1, 2, 3)]

    def eap(some):
        scorer = EdgeScorer(engine, some, Donors([Example((8, 4, 5, 6, 7), targets)] * len(some)))
        return mean_gradients(scorer.runner, scorer.linearised_metric(), np.ones((1, len(some))))

    alone = np.mean([eap([example]) for example in examples], 0)
    assert alone.any()
    np.testing.assert_allclose(eap(examples), alone, atol=1e-9)


@pytest.mark.parametrize("large", [False, True])
def test_a_large_model_keeps_no_baseline_past_its_two_steps(large, monkeypatch):
    monkeypatch.setattr(runner_module, "_LARGE_WEIGHTS", 0 if large else 1e18)
    runner, random = make_runner(ARCHITECTURES[0], 0, "donors", count=1)
    first, second, third = islice(runner.endless_baselines(random), 3)
    assert first is second
    assert (third is first) != large
    torch.testing.assert_close(third.final, first.final)


def test_long_prompts_make_smaller_batches_even_if_little_of_them_differs():
    runner, _ = make_runner(ARCHITECTURES[0], 0, "donors")
    largest = []
    for length in (4, 250):
        target = (Target(length, 1, 2),)
        examples, donors = ([Example((5,) * length + (last,), target)] * 4000 for last in (6, 7))
        largest.append(max(map(len, runner.on(examples, Donors(donors)).batch_rows)))
    assert largest[1] < largest[0] / 5


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_a_product_with_frozen_weights_has_the_usual_gradient(monkeypatch):
    monkeypatch.setattr(matmul, "_ONEDNN", True)
    monkeypatch.setattr(matmul, "_WORTH_IT", 0)
    inputs, weight, bias = (
        torch.tensor(rng().normal(size=s)).float() for s in ((2, 3, 4), (4, 5), 5)
    )
    inputs.requires_grad_()
    outputs = matmul.affine(inputs, weight, bias), inputs @ weight + bias
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), inputs) for x in outputs))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("emulated", [True, False])
def test_half_precision_multiplies_alike_on_any_processor(dtype, emulated, monkeypatch):
    monkeypatch.setattr(matmul, "_EMULATED", {dtype} if emulated else set())
    monkeypatch.setattr(matmul, "_WIDENED_AT_ONCE", 16)
    monkeypatch.setattr(matmul, "_LEAST_COLUMNS", 1)
    inputs, weight, bias = (  # so small and whole that nothing is rounded
        torch.tensor(rng().integers(-3, 4, size=shape)) for shape in ((4, 5, 8), (8, 5), 5)
    )
    half = inputs.to(dtype).requires_grad_()
    product = matmul.affine(half, weight.to(dtype), bias.to(dtype))
    product.sum().backward()
    assert product.dtype == dtype
    assert torch.equal(product.long(), inputs @ weight + bias)
    assert torch.equal(half.grad.long(), weight.sum(1).expand_as(inputs))
    values, by_head = inputs.view(1, -1, 8), torch.stack([weight * 0, weight]).to(dtype)
    assert torch.equal(_ByHead.apply(values.float(), by_head, [1]).long(), values @ weight)


def test_senders_stacked_a_few_at_a_time_give_the_same_gradients(monkeypatch):
    examples, donors = ragged_examples(rng(), 4, 2)
    runner = EdgeRunner(make_engine(random_transformer()), examples, Donors(donors))
    expected = integrated_gradients(runner, rng(), 1)
    monkeypatch.setattr("probes.engine.edges.forward._STACKED_SENDERS", 2)
    np.testing.assert_allclose(integrated_gradients(runner, rng(), 1), expected, atol=1e-5)
