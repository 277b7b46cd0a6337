"""The edge search: on a circuit that is known, on a model that has none, and on a user's pairs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuits
from circuits.models.layers.sizes import Sizes
from circuits.models.loading.by_name import built_subject
from circuits.models.loading.subject import Subject
from circuits.models.small.architecture import untrained_twin
from probes import Circuit, Results, find_circuit
from probes.graph.edge_graph import EdgeGraph
from probes.graph.sites import Edge
from probes.search.edges import learning, sizing
from probes.search.edges.mask import _summing_to
from probes.search.edges.pipeline import _proposal
from probes.search.edges.ranking import Ranking
from probes.search.edges.search import Chosen
from tests.support import rng


def search(subject, **flags):
    return find_circuit(subject, **{"examples": 48, "places": False, "ablation": "mean"} | flags)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scramble", "ablation", "flags"),
    [
        (1, "mean", {}),
        (None, "mean", {"method": "eap-ig"}),
        (2, "resample", {"method": "eap-ig"}),
    ],
)
def test_the_built_counter_gives_exactly_its_edges(scramble, ablation, flags):
    subject = built_subject(8, scramble)
    found = search(subject, ablation=ablation, **flags)
    assert set(found["edges"]["named"]) == subject.expected[f"edges/{ablation}"]
    for key in ("faithfulness", "kl_removed", "agreement"):
        assert found[key]["mean"] == pytest.approx(1, abs=1e-4)
    assert found["removed"]["kl_removed"]["mean"] == pytest.approx(0, abs=1e-4)
    assert max(each["kl_removed"]["mean"] for each in found["random_circuits"]) < 0.6
    for effect in found["edges"]["effects"].values():
        assert effect["low"] > 1 and effect["kl"]["mean"] > 0.1


@pytest.mark.parametrize("flags", [{}, {"ablation": None, "places": None}])
def test_an_untrained_model_has_no_edges(flags, tmp_path):
    built = built_subject(8)
    twin = Subject("untrained", untrained_twin(built.model, 0), 17, "counter", built.fixed_options)
    search(twin, **flags).save(tmp_path)
    found = Results.load(tmp_path)
    assert (found["circuit"], found["no_circuit"]) == ([], "the model does not do the task")
    assert "skipped" in found["kl_removed"] and not (tmp_path / "mib.json").exists()


def test_where_no_size_suffices_the_best_small_one_is_given_and_said_to_miss(monkeypatch):
    monkeypatch.setattr(sizing, "largest_size", lambda graph: 5)
    # Five edges hold the bit's route or the carry's, and each serves one family of pairs.
    found = search(built_subject(8), method="eap-ig", ablation="corrupt", places=True)
    assert 0 < len(found.circuit) <= 5 and not found["search"]["meets_bar"]
    assert 0.05 < found["kl_removed"]["mean"] < 0.95


@pytest.fixture(scope="module")
def own(tiny_folder):
    """Ragged pairs that the random model gets right, with what Hugging Face gives on each side."""
    original = AutoModelForCausalLM.from_pretrained(tiny_folder).requires_grad_(False)
    tokenizer, random, rows = AutoTokenizer.from_pretrained(tiny_folder), rng(), {}
    letters = [f" {letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    ids = [tokenizer.encode(letter)[0] for letter in letters]
    while len(rows) < 24:
        words = random.choice(letters, random.integers(3, 8)).tolist()
        other = [*words[:-2], random.choice(letters), words[-1]]
        texts = ["x" + "".join(each) for each in (words, other)]
        logits = original(torch.tensor([*map(tokenizer.encode, texts)])).logits[:, -1]
        right, wrong = (int(each[ids].argmax()) for each in logits)
        if right != wrong:
            row = {"clean": texts[0], "corrupt": texts[1], "answer": letters[right]}
            margins = logits[:, ids[right]] - logits[:, ids[wrong]]
            rows[texts[0]] = row | {"wrong_answer": letters[wrong]}, logits.log_softmax(-1), margins
    return circuits.load_model(tiny_folder), rows


def on_pairs(own, change=lambda row, place: row, **flags):
    model, rows = own
    pairs = [change(row, place) for place, (row, _, _) in enumerate(rows.values())]
    return search(model, pairs=pairs, bos=False, **{"ablation": "corrupt"} | flags)


@pytest.fixture
def brief_training(monkeypatch):
    for name in ("BROAD_STEPS", "FOCUSED_STEPS"):
        monkeypatch.setattr(learning, name, 20)


@pytest.mark.slow
def test_the_empty_circuit_is_the_corrupt_prompt_on_the_held_out_half(own, monkeypatch):
    monkeypatch.setattr("probes.search.trial.WORST_EXAMPLES", 99)
    found = on_pairs(own, size=10_000)
    assert found["run"]["flags"]["ablation"] == "corrupt"
    assert len(found["edges"]["named"]) == found["edges"]["total"] == 42
    assert found["kl_removed"]["mean"] == pytest.approx(1, abs=1e-4)
    assert found["agreement"]["mean"] == 1
    held_out = [own[1][example["prompt"]] for example in found["worst_examples"]]
    assert len(held_out) == found["search"]["held_out_examples"] == 12
    kl = [float((p.exp() * (p - q)).sum()) for _, (p, q), _ in held_out]
    same = [int(p.argmax() == q.argmax()) for _, (p, q), _ in held_out]
    assert found["nothing"]["kl"]["mean"] == pytest.approx(np.mean(kl), abs=1e-3)
    assert found["nothing"]["agreement"]["mean"] == pytest.approx(np.mean(same))
    margins = np.mean([each.numpy() for *_, each in held_out], 0)
    metrics = [found[part]["metric"]["mean"] for part in ("alone", "nothing")]
    assert metrics == pytest.approx(margins, abs=1e-3)


def test_a_circuit_is_also_tested_under_means_and_gives_each_examples_effect(own):
    found = on_pairs(own, size=12, method="eap-ig")
    under_means = on_pairs(own, evaluate=found.circuit, ablation="mean")
    for part in ("alone", "removed"):
        for method, direct in (("corrupt", found), ("mean", under_means)):
            for results in (found, under_means):
                given = results["by_ablation"][method][part]["faithfulness"]
                assert given == pytest.approx(direct[part]["faithfulness"], abs=1e-4)
    effects = found.to_dataframe("per_example").groupby("edge")["effect"]
    assert set(effects.size()) == {12}
    means = found.to_dataframe("edges").set_index("edge")["mean"]
    assert effects.mean().to_dict() == pytest.approx(means.to_dict(), abs=1e-4)


@pytest.mark.slow
def test_a_trained_mask_beats_its_proposal_where_it_was_chosen(own, brief_training):
    proposed, learned = (on_pairs(own, size=12, method=method) for method in ("eap-ig", "learned"))
    assert len(learned["edges"]["named"]) == 12
    kl = [each["search"]["when_chosen"]["kl"]["mean"] for each in (proposed, learned)]
    assert kl[1] < kl[0]


def with_sets_and_long_answers(row, place):
    answers = [row["answer"], [row["answer"], " 1"], [row["answer"], " 12"]][place % 3]
    return row | {"answer": answers, "wrong_answer": [row["wrong_answer"], " 345"][: 1 + place % 2]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        {"metric": "logprob", "size": 7},
        {"metric": "logit-diff", "size": 7, "method": "eap"},
        {"metric": "kl", "size": 7, "ablation": "mean", "method": "eap-ig"},
        {"metric": "logprob", "size": 12, "method": "eap-ig", "ablation": None, "places": None},
        # Half of the pairs are too few for a significant difference of probabilities.
        {"metric": "prob-diff", "evaluate": Circuit(["embed -> L0H0.V", "L0H0 -> logits"])},
    ],
    ids=lambda flags: flags["metric"] + " at places" * ("places" in flags),
)
def test_the_plain_engine_scores_the_same_circuit_alike(own, flags, brief_training, monkeypatch):
    monkeypatch.setattr("probes.search.trial.Trial._random_circuits", lambda *_: [])
    monkeypatch.setattr("probes.search.edges.pipeline._CURVE_FACTORS", ())
    fast, plain = (
        on_pairs(own, with_sets_and_long_answers, engine=engine, **flags)
        for engine in ("fast", "plain")
    )
    assert fast["edges"]["named"] == plain["edges"]["named"]
    for part in ("alone", "removed"):
        for key, estimate in fast[part].items():
            assert estimate == pytest.approx(plain[part][key], abs=1e-3)
    effects = ([x["mean"] for x in each["edges"]["effects"].values()] for each in (fast, plain))
    np.testing.assert_allclose(*effects, atol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_circuit_is_joined_up_and_of_its_size(seed):
    graph, size = EdgeGraph(Sizes(3, 4, 2, 8, 2, 4, seed % 2 == 0)), 5 + 9 * seed
    edges = graph.random_paths(size, rng(seed))
    assert len(edges) == size and graph.connected(edges).all()


def ranked_and_cut(names, layers):
    """The edges in this order, and their circuits of sizes 1, 2 and 3."""
    graph = EdgeGraph(Sizes(layers, 2, 2, 8, 2, 4))
    runner = SimpleNamespace(connected=lambda edges: edges[graph.connected(edges)])
    edges = graph.ids(Edge.parse_all(names))
    return edges, [Ranking(edges).circuit(runner, size).tolist() for size in (1, 2, 3)]


def test_a_ranking_passes_over_an_edge_that_would_overfill_the_circuit():
    names = "L0MLP -> logits, L0H0 -> L0MLP, embed -> L0H0.V, embed -> L0MLP, embed -> logits"
    edges, cuts = ranked_and_cut(names, layers=1)
    assert cuts == [edges[places].tolist() for places in ([4], [0, 3], [0, 1, 2])]


def test_a_ranking_whose_only_way_in_comes_last_still_gives_a_circuit():
    names = "L0MLP -> logits, L0MLP -> L1MLP, L1MLP -> logits, embed -> L0MLP"
    edges, cuts = ranked_and_cut(names, layers=2)
    assert cuts == [edges[places].tolist() for places in ([], [0, 3], [1, 2, 3])]


def test_the_smaller_circuits_of_the_curve_are_parts_of_one_that_was_pruned():
    graph = EdgeGraph(Sizes(1, 2, 2, 8, 2, 4))
    runner = SimpleNamespace(connected=lambda edges: edges[graph.connected(edges)])
    dropped = "embed -> L0H1.V, L0H1 -> logits"
    kept = "embed -> L0H0.V, L0H0 -> logits, embed -> L0MLP, L0MLP -> logits"
    ranked = graph.ids(Edge.parse_all(f"{dropped}, {kept}"))
    judge = SimpleNamespace(graph=graph, runner=runner)
    others = _proposal(judge, Chosen(ranked[2:], Ranking(ranked))).other_sizes
    assert [each.tolist() for each in others] == [ranked[2:4].tolist(), ranked.tolist()]


def test_a_mask_keeps_its_size_however_its_scores_move():
    scores = torch.tensor(rng().normal(size=(2, 30)) * 3, requires_grad=True)
    strengths = _summing_to(scores, torch.tensor([3.0, 20.0]))
    assert strengths.sum(1).tolist() == pytest.approx([3, 20], abs=1e-3)
    assert torch.autograd.grad(strengths.sum(), scores)[0].abs().max() < 1e-6
