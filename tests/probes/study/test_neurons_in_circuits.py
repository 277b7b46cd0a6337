"""A circuit that lists neurons of an MLP keeps only those, wherever a circuit can be used."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import probes
from circuits import InputError, Prompt, TextTask
from circuits.models.loading.by_name import built_subject
from circuits.tasks.examples import Example, Target
from probes import Circuit
from probes.engine import Donors, Mean, Zero, make_engine
from probes.engine.edges.neurons import edits_keeping
from probes.engine.edges.scoring import EdgeScorer
from probes.engine.edges.twin import PlainTwin
from probes.engine.nodes import NodeScorer
from probes.graph.sites import Component, edges_among
from tests.probes.engine.test_engine import ARCHITECTURES
from tests.probes.engine.test_placed_edges import placed_runner
from tests.probes.study.test_study import BUILT
from tests.reports import screen_text
from tests.support import random_transformer, rng

XOR = ("L1N0", "L1N1")
NODES = ["L0H0", "L1H0", "L0MLP", "L1MLP"]
NEURONS = [f"L{layer}N{index}" for layer in (0, 1) for index in range(3)]


@pytest.fixture(scope="module")
def subject():
    return built_subject(4)


@pytest.fixture(scope="module")
def study(subject):
    return probes.Study(subject, examples=32)


def some_neurons(random, layers=3, width=24):
    return [
        Component("neuron", int(layer), int(index))
        for layer in random.permutation(layers)[: random.integers(1, layers + 1)]
        for index in random.permutation(width)[: random.integers(1, width)]
    ]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("method", ["corrupt", "mean", "zero"])
@settings(max_examples=3)
@given(st.integers(0, 999))
def test_both_levels_give_what_plain_hooks_on_the_neurons_give(plain, method, seed):
    model, random = random_transformer(seed, dtype=torch.float64), rng(seed)
    clean, other = torch.tensor(random.integers(17, size=(2, 4, 6)))
    clean[:, 0] = other[:, 0] = 0
    neurons, hooks = some_neurons(random), []
    with torch.no_grad():
        _, cache = model.run_with_cache(other)
        for layer in {neuron.layer for neuron in neurons}:
            name, kept = f"blocks.{layer}.mlp.hook_post", torch.zeros(24, dtype=torch.bool)
            kept[[neuron.index for neuron in neurons if neuron.layer == layer]] = True
            value = {"corrupt": cache[name], "mean": cache[name].mean(0), "zero": 0}[method]
            hooks.append((name, lambda own, hook, kept=kept, value=value: own.where(kept, value)))
        logits = model.run_with_hooks(clean, fwd_hooks=hooks)[:, -1]

    engine = make_engine(model, plain)
    examples, donors = (
        [Example(tuple(row), (Target(5, 1, 2),)) for row in rows.tolist()]
        for rows in (clean, other)
    )
    mean = Mean(engine, examples, donors, engine.outputs)
    replacement = {"corrupt": Donors(donors), "mean": mean, "zero": Zero()}[method]
    of_edges = EdgeScorer(engine, examples, replacement)
    for scores in (
        of_edges.score([of_edges.runner.graph.every_edge], neurons),
        NodeScorer(engine, examples, replacement).score([[*engine.components, *neurons]]),
    ):
        np.testing.assert_allclose(scores.metric[0], logits[:, 1] - logits[:, 2], atol=1e-5)


@pytest.mark.parametrize("kind", ["scrambled", "mean", "zero"])
@settings(max_examples=6)
@given(st.integers(0, 999), st.sampled_from(ARCHITECTURES), st.sampled_from([0.3, 0.9]))
def test_placed_edges_with_neurons_equal_the_twin(kind, seed, architecture, density):
    """On ragged prompts, of which one goes on with an answer under test."""
    runner, random = placed_runner(architecture, seed, kind)
    strengths = torch.tensor(random.random(len(runner.graph)) < density).double()
    sizes, plan = runner.engine.sizes, runner.plan(np.flatnonzero(strengths))
    neurons = some_neurons(random, sizes.layers, sizes.d_mlp) if sizes.d_mlp else []
    for baseline in runner.baselines():
        run = runner.run(baseline, plan, edits=edits_keeping(neurons, runner, baseline))
        for found, row in zip(runner.log_probs(run), baseline.examples.tolist(), strict=True):
            own = runner.examples[row], runner.replacement.for_rows([row])
            twin = PlainTwin(runner.engine, *own, runner.graph, neurons)
            expected = twin.logits(strengths).log_softmax(-1)
            torch.testing.assert_close(found[: len(expected)], expected, atol=1e-6, rtol=0)


@given(st.sampled_from([NODES, BUILT]), *[st.sets(st.sampled_from(NEURONS))] * 2)
def test_edits_and_comparisons_follow_the_neurons_that_are_kept(base, first, second):
    def kept(circuit):
        listed = {*map(str, circuit.neurons)}
        whole = {c.layer for c in circuit.components if c.kind == "mlp"}
        whole -= {neuron.layer for neuron in circuit.neurons}
        return listed | {name for name in NEURONS if int(name[1]) in whole}

    one, other = Circuit(base).plus(first), Circuit([*second, *base])
    assert {*map(str, one.neurons)} == first and one.components == Circuit(NODES).components
    assert all((name in one) == (name in first) for name in NEURONS) and "L1MLP" in one
    assert (one == other) == (first == second) == (one.overlap(other) == 1)
    assert kept(one.shared(other)) == kept(one) & kept(other)
    assert one.shared(other) == other.shared(one)
    assert kept(one.without(first & second)) == kept(one) - (first & second)
    assert kept(one.without("L1MLP")) == {name for name in kept(one) if name[1] == "0"}
    assert Circuit.given(json.loads(json.dumps(one.to_record()))) == eval(repr(one)) == one


def test_neurons_go_with_their_mlps_last_edge_and_stay_when_places_go():
    circuit = Circuit("L1N0, embed -> L0MLP @ last, L1MLP -> logits @ last")
    assert circuit.everywhere() == Circuit("embed -> L0MLP, L1MLP -> logits, L1N0")
    assert circuit.without("L1MLP -> logits") == Circuit("embed -> L0MLP @ last")
    for each in (circuit, Circuit("L0H0, L1N0")):
        words = {text.strip() for text in ElementTree.fromstring(each._repr_svg_()).itertext()}
        assert {"L1MLP", "only L1N0"} <= words and "L1N0" not in words


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda *_: Circuit("embed -> logits, L1N0"), "no edge joins L1MLP"),
        (lambda *_: Circuit(NODES).without("L1N0"), "does not list L1N0"),
        (lambda study, path: Circuit(BUILT).plus(XOR).save_mib(path, study), "MIB's format cannot"),
        (lambda study, _: study.score([*BUILT, "L1N99999"]), "has no L1N99999"),
        (lambda study, _: study.score("L1N99999"), "has no L1N99999"),
        (lambda *_: Circuit.given({"edges": BUILT, "neurons": XOR}), "list them as in"),
        (lambda *_: Circuit.given({"edges": BUILT, "circuit": [0]}), "not a component"),
    ],
)
def test_neurons_are_never_ignored(use, message, study, tmp_path):
    with pytest.raises(InputError, match=message):
        use(study, tmp_path)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("ablation", ["corrupt", "scrambled", "mean", "resample", "zero"])
@pytest.mark.parametrize("level", ["nodes", "edges"])
def test_the_built_counter_needs_both_neurons_of_its_xor_and_no_other(study, level, ablation):
    parts = sorted(Component.parse_all(NODES, "L0H1"))  # a zero cannot stand in for the separator
    base = parts if level == "nodes" else edges_among(parts, study.sizes)
    whole, both, one = (
        study.score(Circuit(base).plus(neurons), ablation=ablation) for neurons in ((), XOR, XOR[0])
    )
    assert both.agreement.mean == whole.agreement.mean == 1 > one.agreement.mean
    assert both.faithfulness.mean == pytest.approx(whole.faithfulness.mean, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("places", [False, True])
def test_evaluating_honours_and_records_them(subject, places, no_figures, tmp_path):
    edges = [f"{name} @ last" if places and "logits" in name else name for name in BUILT]
    whole, circuit = Circuit(edges), Circuit(edges).plus(XOR[0])
    circuit.save(tmp_path / "given")
    before, after = (
        probes.find_circuit(subject, evaluate=each, examples=32)
        for each in (whole, tmp_path / "given")
    )
    expected = probes.Study(subject, examples=32).score(circuit).kl_removed.mean
    assert after["kl_removed"]["mean"] == pytest.approx(expected, abs=1e-4) and expected < 0.9
    assert after["removed"] == before["removed"]
    assert after["edges"]["effects"] != before["edges"]["effects"]
    assert after["kept_neurons"] == [XOR[0]] and "areas" not in after
    assert f"with only {XOR[0]} of L1MLP, " in repr(after) and "only" not in repr(before)
    after.save(tmp_path / "out")
    assert not (tmp_path / "out" / "mib.json").exists()
    stored = probes.Results.load(tmp_path / "out").circuit, Circuit.load(tmp_path / "out")
    assert all(each.neurons == circuit.neurons for each in (after.circuit, *stored))


@pytest.mark.slow
@pytest.mark.parametrize("base", [NODES, BUILT], ids=["nodes", "edges"])
def test_a_verification_and_a_scan_honour_them(subject, base):
    both, one = Circuit(base).plus(XOR), Circuit(base).plus(XOR[0])
    assert probes.verify_model(subject, circuit=both)["wrong"] == 0
    fast, plain = (probes.verify_model(subject, circuit=one, engine=x) for x in ("fast", "plain"))
    assert fast["wrong"] == plain["wrong"] > 0 and fast["run"]["circuit"]["neurons"] == [XOR[0]]
    assert f"with only {XOR[0]} of L1MLP" in screen_text(fast)
    scan = probes.run(subject, probes="ablation", circuit=one, examples=16, control=False)
    rest = scan["probes"]["ablation"]["methods"]["mean"]["sets"]["all the rest"]
    assert rest["accuracy"]["mean"] < 1 and [x in rest["members"] for x in XOR] == [False, True]


class TopBit(TextTask):
    """Where no carry reaches it, the top bit is kept, so a 1 there is `bit AND NOT carry`."""

    symbols = ("0", "1", "#")

    def pair(self, rng):
        rest = f"{rng.integers(7):03b}#"
        return tuple(Prompt([bit, *rest], bit) for bit in rng.permutation(["0", "1"]).tolist())


@pytest.mark.slow
@pytest.mark.parametrize("base", [NODES, BUILT], ids=["nodes", "edges"])
def test_a_verification_on_a_task_of_ones_own_honours_them(subject, base):
    right, wrong = (
        probes.verify_model(subject.model, TopBit(), circuit=Circuit(base).plus(x), samples=100)
        for x in XOR
    )
    assert right["wrong"] == 0 < wrong["wrong"]
