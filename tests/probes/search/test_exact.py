"""Verification of edge circuits, and the loop that makes one exact."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

import circuits
import probes
from circuits import InputError, Prompt, TextTask
from circuits.models.loading.by_name import built_subject, load_subject
from circuits.models.loading.subject import Subject
from circuits.models.small.forward import evaluate
from circuits.support.progress import Progress
from circuits.tasks.rows import counter_rows
from probes import Circuit, circuit, verify
from probes.engine import make_engine
from probes.graph.edge_graph import EdgeGraph
from probes.graph.sites import Edge
from probes.search import exact
from probes.search.edges.ranking import Ranking
from probes.search.edges.search import Chosen
from probes.study.study import Study
from probes.verification import circuit_model, tally
from probes.verification.circuit_model import edge_replacement
from probes.verification.edge_model import EdgeModel
from probes.verification.states import every_state
from tests.probes.engine.test_engine import ARCHITECTURES
from tests.support import own_task, random_transformer, rng

SHIPPED = Path(__file__).parents[3] / "artifacts" / "counter" / "circuit.json"


@pytest.fixture
def few_references(monkeypatch):
    monkeypatch.setattr(circuit_model, "REFERENCES", 64)


class LastBit(TextTask):
    """The last bit of a 4-bit successor, or one before it: prompts of several lengths."""

    symbols = ("0", "1", "#")

    def __init__(self, mislabelled=()):
        self.mislabelled = mislabelled

    def prompt(self, state, written):
        successor = f"{(state + 1) % 16:04b}"
        answer = int(successor[written]) ^ ((state, written) in self.mislabelled)
        return Prompt([*f"{state:04b}#{successor[:written]}"], str(answer))

    def pair(self, rng):
        written = int(rng.integers(1, 4))
        return tuple(self.prompt(int(state), written) for state in rng.integers(16, size=2))

    def every_prompt(self):
        return (self.prompt(*each) for each in product(range(16), range(1, 4)))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mean", "zero"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_fast_pass_equals_the_plain_twin(architecture, method, few_references):
    engine = make_engine(random_transformer(d_vocab=3, dtype=torch.float64, **architecture))
    task, graph = own_task("counter", bits=5), EdgeGraph(engine.sizes)
    replacement = edge_replacement(engine, task, method)
    rows = counter_rows(task, np.arange(32, dtype=np.uint64))
    for seed, share in enumerate((0.3, 0.6, 0.8)):
        edges = np.flatnonzero(rng(seed).random(len(graph)) < share)
        model, some = EdgeModel(engine, edges, replacement, 11), rng(seed).integers(32, size=2)
        expected = evaluate(model, rows[some], plain=True)
        torch.testing.assert_close(evaluate(model, rows)[some], expected)
        torch.testing.assert_close(evaluate(model, rows[some]), expected)  # too few for tables
    whole = EdgeModel(engine, graph.every_edge, replacement, 11)
    torch.testing.assert_close(evaluate(whole, rows), evaluate(engine.model, rows, plain=True))


@pytest.mark.slow
def test_the_built_counter_is_proved_and_verified(tmp_path, few_references, no_figures):
    model = ["--model", "counter-built", "--bits", "6"]
    search = ["--exact", "--method", "eap-ig", "--examples", "32", "--seed", "5"]
    assert circuit.main([*model, *search, "--out", str(tmp_path)]) == 0
    saved = json.loads((tmp_path / "circuit.json").read_text())
    assert set(saved["edges"]) == built_subject(6).expected["edges/mean"]
    assert (saved["exact"]["states"], saved["exact"]["wrong"]) == (64, 0)
    assert set(saved["exact"]["witnesses"]) == set(saved["edges"])
    assert verify.main([*model, "--circuit", str(tmp_path), "--out", str(tmp_path / "v")]) == 0
    assert json.loads((tmp_path / "v" / "results.json").read_text())["wrong"] == 0
    for edge in saved["edges"]:  # every component stays, so only edges can make a difference
        fewer = saved | {"edges": [each for each in saved["edges"] if each != edge]}
        assert probes.verify_model(built_subject(6), circuit=fewer)["wrong"] > 0


@pytest.mark.slow
def test_a_task_of_ones_own_with_a_state_that_the_model_gets_wrong(few_references, monkeypatch):
    model, task = circuits.load_model("counter-built", bits=4), LastBit(mislabelled=[(9, 2)])
    found = probes.find_circuit(model, task, exact=True, method="eap", examples=32)
    assert (found["exact"]["states"], found["exact"]["wrong"]) == (48, 1)
    assert "wrong on 1 of all 48 inputs (only where the model is wrong too)" in str(found)
    monkeypatch.setattr(tally, "CHUNK", 5)  # the means must not depend on the chunk
    checked = probes.verify_model(model, task, circuit=found)
    assert (checked["wrong"], checked["examples"]) == (1, ["1001#10"])
    for edge, witness in found["exact"]["witnesses"].items():
        fewer = {"edges": [each for each in found["edges"]["named"] if each != edge]}
        monkeypatch.setattr(tally, "EXAMPLES", 48)
        assert witness["prompt"][:-1] in probes.verify_model(model, task, circuit=fewer)["examples"]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "method"), [(1, "zero"), (2, "mean")])
def test_any_model_ends_exact_and_minimal(seed, method, few_references, monkeypatch):
    """A random model is right on a few sums, for no good reason, and the ranking is random too."""
    for name, value in (("_CHUNK", 16), ("_FIRST_HARD", 1), ("_FED_BACK", 1), ("_SUSPECTS", 4)):
        monkeypatch.setattr(exact, name, value)
    model = random_transformer(seed, d_vocab=9, n_layers=2, n_heads=2, dtype=torch.float64)
    for name, weight in model.named_parameters():  # so that its answers depend on the operands
        weight.data *= 0 if name.endswith(".b") or ".b_" in name else 3
    subject = Subject("random", model, 8, "modular", {"modulus": 7})
    task, engine = subject.pose(), make_engine(model)
    states = every_state(Study.posed(engine, task, 0, 8), method)
    proposed = Chosen(None, Ranking(rng(seed).permutation(len(states.graph))))
    choice, proof = exact.exact_circuit(states, proposed, rng(seed), Progress())

    tokens = torch.tensor([[a, 7, b, 8] for a, b in product(range(7), repeat=2)])
    answers = (tokens[:, 0] + tokens[:, 2]) % 7

    def by_twin(edges, rows=slice(None)):
        logits = EdgeModel(engine, edges, states.replacement, 4)(tokens[rows])
        return logits[:, -1].argmax(-1) == answers[rows]

    by_model, by_circuit = model(tokens)[:, -1].argmax(-1) == answers, by_twin(choice.edges)
    assert by_model.any() and by_circuit[by_model].all()
    assert proof.wrong == (~by_circuit).sum() and len(proof.rounds) > 1
    for name, witness in proof.witnesses.items():
        fewer = np.setdiff1d(choice.edges, [states.graph.id_of(Edge.parse(name))])
        assert by_model[witness.state] and not by_twin(fewer, [witness.state])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("counter", {"level": "nodes"}, "--exact needs --level edges"),
        ("counter", {"size": 5}, "no --size"),
        ("counter", {"ablation": "corrupt"}, "mean or zero"),
        ("counter-built", {"bits": 23}, "more than 4,194,304 states"),
        ("parity", {"digits": 4}, "states that can be listed"),
    ],
)
def test_what_cannot_be_made_exact(model, options, message):
    with pytest.raises(InputError, match=message):
        probes.find_circuit(model, exact=True, examples=16, **options)


def test_a_list_that_lacks_a_prompt_is_no_proof():
    task = LastBit()
    task.every_prompt = lambda: [task.prompt(0, 1)]
    with pytest.raises(InputError, match=r"every_prompt\(\) lacks"):
        probes.find_circuit(circuits.load_model("counter-built", bits=4), task, exact=True)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"edges": ["L5H0 -> logits"]}, "has no L5H0"),
        ({"edges": ["L1MLP -> logits"], "ablation": "corrupt"}, "mean or zero"),
    ],
)
def test_edges_that_cannot_be_verified(saved, message):
    with pytest.raises(InputError, match=message):
        probes.verify_model(built_subject(4), circuit=saved)


@pytest.mark.slow
def test_the_shipped_circuit_by_the_plain_twin():
    """Right on its witnesses and on rare and random states, and wrong without any one edge."""
    subject, saved = load_subject("counter"), Circuit.load(SHIPPED)
    proof, task = json.loads(SHIPPED.read_text())["exact"], subject.pose()
    assert (proof["states"], proof["wrong"]) == (2**20, 0)
    assert set(proof["witnesses"]) == {edge.name for edge in saved.edges}
    engine = make_engine(subject.model)
    graph, means = EdgeGraph(engine.sizes), edge_replacement(engine, task, saved.ablation)

    def right(edges, states, plain=True):
        rows = counter_rows(task, np.array(states, np.uint64))
        logits = evaluate(EdgeModel(engine, graph.ids(edges), means, 41), rows, plain)
        return (logits.argmax(-1).numpy() == rows.answers).all()

    witnesses = {Edge.parse(name): each["state"] for name, each in proof["witnesses"].items()}
    assert right(saved.edges, [*set(witnesses.values()), *rng().integers(2**20, size=30)])
    assert right(saved.edges, [n for n in range(2**20) if not 3 < n.bit_count() < 17], plain=False)
    for edge, state in witnesses.items():
        assert not right(set(saved.edges) - {edge}, [state]), edge
