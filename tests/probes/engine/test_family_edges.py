"""Edge circuits and path patches on today's families, against Hugging Face's own modules."""

import string
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

import probes
from circuits.models.loading.by_name import load_subject
from circuits.models.small.forward import evaluate
from circuits.tasks.examples import Example, Target
from circuits.tasks.rows import Rows
from probes.engine import Donors, Intervention, Mean, Zero, make_engine
from probes.engine.edges import EdgeRunner, forward
from probes.engine.edges.scoring import EdgeScorer
from probes.engine.edges.twin import PlainTwin
from probes.graph.places import divided
from probes.graph.sites import EMBEDDING, Component, Edge
from probes.search.edges.attribution import integrated_gradients
from probes.study.placing import layout_of
from probes.verification.edge_model import EdgeModel
from tests.circuits.models.test_families import FAMILIES, HEADS
from tests.probes.engine.test_engine import ARCHITECTURES, ragged_examples
from tests.probes.engine.test_placed_edges import runner_at_places
from tests.probes.engine.test_size import Watcher
from tests.support import random_transformer, rng
from tests.tiny_models import hugging_face, save_model

CLEAN = (7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18)
CORRUPT = (*CLEAN[:4], 40, *CLEAN[5:9], 41, *CLEAN[10:])
EXAMPLES = [Example(tokens, (Target(11, 5, 6),)) for tokens in (CLEAN, CORRUPT)]

BEFORE = ("input_layernorm", None, "post_attention_layernorm", None)
BOTH = (
    *("input_layernorm", "post_attention_layernorm"),
    *("pre_feedforward_layernorm", "post_feedforward_layernorm"),
)
NORMS = dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "granite"], BEFORE) | {
    "gemma2": BOTH,
    "gemma3_text": BOTH,
    "olmo2": (None, "post_attention_layernorm", None, "post_feedforward_layernorm"),
    "phi": ("input_layernorm", None, "input_layernorm", None),
}
"""Before and after attention, and before and after the MLP."""


class ByHand:
    """Each port builds its own stream, and each head is one call of Hugging Face's attention."""

    def __init__(self, name, folder):
        self.model, self.family, self.names = hugging_face(folder), FAMILIES[name], NORMS[name]
        self.parallel = name == "phi"
        self.groups = self.model.config.num_key_value_heads

    def logits(self, tokens, kept=lambda edge: True, replaced=None):
        """Also gives every sender's output."""
        layers, calls, sent = self.model.model.layers, [], {}
        with ExitStack() as hooks:
            for layer in layers:
                note = layer.self_attn.register_forward_pre_hook(
                    lambda module, args, kwargs: calls.append(kwargs), with_kwargs=True
                )
                hooks.enter_context(note)
            states = self.model(torch.tensor([tokens]), use_cache=False, output_hidden_states=True)
        sent[EMBEDDING] = states.hidden_states[0]

        def read(receiver, port, depth, after_heads=False):
            def heard(sender):
                return sent[sender] if kept(Edge(sender, receiver, port)) else replaced[sender]

            stream = heard(EMBEDDING)
            for i, layer in enumerate(layers[: depth + after_heads]):
                heads = torch.cat([heard(Component("head", i, h)) for h in range(HEADS)], -1)
                summed = layer.get_submodule(self.family.heads)(heads)
                stream = stream + self.family.scale * self.norm(layer, 1, summed)
                stream = stream + (heard(Component("mlp", i)) if i < depth else 0)
            return stream

        for i, (layer, call) in enumerate(zip(layers, calls, strict=True)):
            for h in range(HEADS):
                head, first = (Component("head", i, x) for x in (h, h - h % (HEADS // self.groups)))
                inputs = {
                    "q": read(head, "Q", i),
                    "k": read(first, "K", i),
                    "v": read(first, "V", i),
                }
                sent[head] = self.heads(layer, call, inputs).chunk(HEADS, -1)[h]
            mlp = Component("mlp", i)
            written = layer.mlp(self.norm(layer, 2, read(mlp, "", i, not self.parallel)))
            sent[mlp] = self.family.scale * self.norm(layer, 3, written)
        # The model's own last steps, whatever they are, on the stream that the logits read.
        final = read(None, "", len(layers))
        with layers[-1].register_forward_hook(lambda module, inputs, output: final):
            return self.model(torch.tensor([tokens])).logits[0, -1], sent

    def norm(self, layer, place, stream):
        return layer.get_submodule(self.names[place])(stream) if self.names[place] else stream

    def heads(self, layer, call, inputs):
        found, output = [], layer.get_submodule(self.family.heads)
        with ExitStack() as hooks:
            for part, stream in inputs.items():
                normed, reader = (
                    self.norm(layer, 0, stream),
                    getattr(layer.self_attn, f"{part}_proj"),
                )
                hooks.enter_context(reader.register_forward_pre_hook(lambda *_, x=normed: x))
            hooks.enter_context(output.register_forward_pre_hook(lambda _, x: found.append(x[0])))
            layer.self_attn(**call)
        return found[0]


def saved(name, folder):
    return save_model(folder, name, random_norms=True, **FAMILIES[name].settings)


def runner_for(folder, **options):
    engine = make_engine(load_subject(str(folder), **options).model)
    return EdgeRunner(engine, EXAMPLES[:1], Donors(EXAMPLES[1:]))


def some_edges(runner, share=0.7):
    return np.flatnonzero(rng().random(len(runner.graph)) < share)


def log_probs(runner, edges):
    return runner.log_probs(runner.run(runner.baseline(0), runner.plan(edges)))[0, 0]


@pytest.mark.parametrize("name", NORMS)
@torch.no_grad()
def test_edges_and_paths_equal_those_made_of_hugging_faces_modules(name, tmp_path):
    runner, by_hand = runner_for(saved(name, tmp_path)), ByHand(name, tmp_path)
    corrupt, replaced = by_hand.logits(CORRUPT)
    own = by_hand.model(torch.tensor([CORRUPT])).logits[0, -1]
    torch.testing.assert_close(corrupt, own, atol=2e-4, rtol=0)

    edges = some_edges(runner)
    expected, _ = by_hand.logits(CLEAN, set(runner.graph.edges(edges)).__contains__, replaced)
    torch.testing.assert_close(
        log_probs(runner, edges), expected.log_softmax(-1), atol=2e-4, rtol=0
    )
    assert (expected - corrupt).abs().max() > 0.05

    for path in map(Edge.parse, ("L0H1 -> L1H3.Q", "L0H2 -> L1H2.K", "L0H3 -> logits")):
        logits, _ = by_hand.logits(CLEAN, path.__ne__, replaced)
        patched = [Intervention((path,))]
        for engine in (runner.engine, make_engine(runner.engine.model, plain=name == "llama")):
            found = engine.sweep(EXAMPLES[:1], patched, Donors(EXAMPLES[1:]))
            assert found.metric.item() == pytest.approx(float(logits[5] - logits[6]), abs=2e-4)


@pytest.mark.parametrize("name", ["llama", "qwen3", "olmo2", "gemma3_text"])
@torch.no_grad()
def test_each_head_of_a_group_can_have_its_own_key_and_value_edges(name, tmp_path):
    grouped, by_hand = runner_for(saved(name, tmp_path)), ByHand(name, tmp_path)
    runner = EdgeRunner(grouped.engine.ungrouped(), grouped.examples, grouped.replacement)
    assert grouped.engine.sizes.groups < runner.engine.sizes.groups == HEADS
    by_hand.groups, replaced = HEADS, by_hand.logits(CORRUPT)[1]
    some, silent = some_edges(runner), runner.graph.sender_ids[Component.parse("L1H2")]
    for edges in (some, some[runner.graph.sender_of[some] != silent]):
        logits, _ = by_hand.logits(CLEAN, set(runner.graph.edges(edges)).__contains__, replaced)
        expected = logits.log_softmax(-1)
        torch.testing.assert_close(log_probs(runner, edges), expected, atol=2e-4, rtol=0)
    widened = grouped.graph.ids(runner.graph.edges(edges))
    assert (log_probs(grouped, widened) - expected).abs().max() > 0.05
    if name in ("llama", "qwen3"):  # the others have a norm after attention, and so no twin
        plain = make_engine(runner.engine.model, plain=True).ungrouped()
        found = EdgeScorer(plain, runner.examples, runner.replacement).score([edges])
        assert found.metric.item() == pytest.approx(float(logits[5] - logits[6]), abs=2e-4)


@pytest.mark.parametrize("name", NORMS)
@torch.no_grad()
def test_edges_at_every_place_are_the_whole_edges_in_each_family(name, tmp_path):
    whole = runner_for(saved(name, tmp_path))
    rows = [divided(replace(EXAMPLES[0], spans=(("a", (4,)), ("b", (8, 9)))))]
    placed, edges = (
        EdgeRunner(whole.engine, rows, whole.replacement, layout_of(rows)),
        some_edges(whole),
    )
    found = log_probs(placed, placed.graph.ids(whole.graph.edges(edges)))
    torch.testing.assert_close(found, log_probs(whole, edges), atol=2e-4, rtol=0)

    # Before the corrupt prompt's second change, the input differs only at the place `a`.
    every = placed.graph.edges(placed.graph.every_edge)
    kept = placed.graph.ids(x for x in every if (x.sender, x.at) != (EMBEDDING, "a"))
    mixed = hugging_face(tmp_path)(torch.tensor([CORRUPT[:5] + CLEAN[5:]])).logits[0, -1]
    torch.testing.assert_close(log_probs(placed, kept), mixed.log_softmax(-1), atol=2e-4, rtol=0)


def test_verification_runs_ungrouped_edges_as_the_twin_does():
    engine = make_engine(random_transformer(n_key_value_heads=2)).ungrouped()
    edges = some_edges(EdgeRunner(engine, [], Zero()))
    model, rows = EdgeModel(engine, edges, Zero(), len(CLEAN)), Rows.of(EXAMPLES[:1])
    rows.tokens[:] %= 17
    with torch.no_grad():
        torch.testing.assert_close(evaluate(model, rows), evaluate(model, rows, plain=True))


@pytest.mark.parametrize("kind", ["mean", "zero"])
def test_ungrouped_edges_take_the_grouped_engines_replacements(kind):
    model = random_transformer(n_heads=4, n_key_value_heads=2)
    engine, (examples, donors) = make_engine(model), ragged_examples(rng(), 3, 2)
    sites = {EMBEDDING.tap, *(component.tap for component in engine.components)}
    replacement = Mean(engine, examples, donors, sites) if kind == "mean" else Zero()
    fast, plain = (
        EdgeScorer(each.ungrouped(), examples, replacement)
        for each in (engine, make_engine(model, plain=True))
    )
    circuits = [some_edges(fast.runner)]
    np.testing.assert_allclose(fast.score(circuits).metric, plain.score(circuits).metric, atol=1e-4)


@pytest.mark.parametrize("name", ["gpt2", "gpt_neox", "phi3"])
@torch.no_grad()
def test_edges_on_a_bridge_with_joint_projections_equal_its_hooks(name, tmp_path):
    runner = runner_for(saved(name, tmp_path))
    edges, strengths = some_edges(runner), torch.zeros(len(runner.graph))
    strengths[edges] = 1
    expected = PlainTwin(runner.engine, EXAMPLES[0], runner.replacement).logits(strengths)[0]
    torch.testing.assert_close(
        log_probs(runner, edges), expected.log_softmax(-1), atol=2e-4, rtol=0
    )


@pytest.mark.parametrize("name", ["gemma3_text", "olmo2"])
def test_gradients_pass_through_the_norms_and_survive_half_precision(name, tmp_path):
    exact, half = (runner_for(saved(name, tmp_path), dtype=x) for x in ("float32", "bfloat16"))
    every = exact.graph.every_edge
    model, empty = (log_probs(exact, edges) for edges in (every, every[:0]))
    scores = integrated_gradients(exact, rng(), 12)
    assert scores.sum() == pytest.approx(float((model.exp() * (model - empty)).sum()), rel=0.03)
    assert np.corrcoef(scores, integrated_gradients(half, rng(), 12))[0, 1] > 0.98
    found = log_probs(half, some_edges(half))
    assert found.dtype == torch.float32
    torch.testing.assert_close(found, log_probs(exact, some_edges(exact)), atol=0.2, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("cutting", [{}, {"ablation": "corrupt", "places": False}], ids=str)
def test_a_search_runs_on_gemma_in_half_precision(cutting, tmp_path):
    folder = saved("gemma2", tmp_path)
    model, encode = hugging_face(folder), AutoTokenizer.from_pretrained(folder).encode
    letters, pairs = [f" {letter}" for letter in string.ascii_lowercase], []
    for letter in letters:
        prompts = {"clean": f"x{letter} 1 y", "corrupt": f"x{letter} 2 y"}
        logits = model(torch.tensor([*map(encode, prompts.values())])).logits[:, -1]
        clean, corrupt = logits[:, encode("".join(letters))]
        # Answers that the model prefers, and less so in the corrupt prompt, give it a task.
        margins = torch.minimum(*(x[:, None] - x for x in (clean, clean - corrupt)))
        right, wrong = divmod(int(margins.argmax()), len(letters))
        pairs.append(prompts | {"answer": letters[right], "wrong_answer": letters[wrong]})
    flags = {"method": "eap-ig", "size": 30, "bos": False, "dtype": "bfloat16"} | cutting
    found = probes.find_circuit(folder, pairs=pairs, **flags)
    assert (found["run"]["engine"], found.get("no_circuit")) == ("fast", None)
    assert 0 < len(found["edges"]["named"]) <= 30
    assert found["kl_removed"]["low"] > 0


def test_running_out_of_memory_halves_the_batches_of_edges(monkeypatch):
    examples, donors = ragged_examples(rng(), 12, 2)
    mixed = forward._Mixed.apply

    def results():
        scorer = EdgeScorer(make_engine(random_transformer()), examples, Donors(donors))
        gradients = integrated_gradients(scorer.runner, rng(), 1)
        return gradients, scorer.score([some_edges(scorer.runner)]).kl

    def limited(stream, *args):
        if len(stream) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return mixed(stream, *args)

    expected = results()
    monkeypatch.setattr(forward._Mixed, "apply", limited)
    for found, wanted in zip(results(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("kind", ["whole", "scrambled"])
def test_an_edge_pass_never_waits_for_the_device_and_puts_no_float64_on_it(kind, monkeypatch):
    """A tensor on the meta device has no values, so reading one back raises."""
    model = random_transformer(
        **ARCHITECTURES[-1], normalization_type="RMS", use_normalization_before_and_after=True
    )
    engine = make_engine(
        model.to(torch.bfloat16, print_details=False).to("meta", print_details=False)
    )
    monkeypatch.setattr("probes.engine.edges.baseline.require_finite", lambda *asked: None)
    if kind == "whole":
        examples, donors = ragged_examples(rng(), 3, 3)
        runner = EdgeRunner(engine, examples, Donors(donors))
    else:
        runner = runner_at_places(engine, rng(), kind)
    edges = some_edges(runner, 0.3)
    with Watcher() as watcher, runner.differentiating():
        strengths = torch.ones(1, len(edges), device="meta", requires_grad=True)
        run = runner.run(runner.baseline(0), runner.plan(edges), strengths)
        (gradient,) = torch.autograd.grad(runner.log_probs(run).sum(), strengths)
    assert gradient.is_meta
    assert ("meta", torch.float64) not in {(device, dtype) for device, dtype, _ in watcher.seen}
