"""Edge circuits in files: ours and MIB's, written, judged and given to a scan."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits.models.layers.sizes import Sizes
from probes import Circuit, Results, circuit, scan
from probes.graph.edge_graph import EdgeGraph
from probes.graph.mib import mib_record
from tests.probes.search.test_node_circuits import results_of
from tests.support import rng

pytestmark = pytest.mark.usefixtures("no_figures")

BUILT = "--model counter-built --bits 8 --examples 32"
EDGES = {
    "input->a0.h0<v>": "embed -> L0H0.V",
    "input->m0": "embed -> L0MLP",
    "m0->a1.h0<k>": "L0MLP -> L1H0.K",
    "a0.h0->m1": "L0H0 -> L1MLP",
    "a1.h0->m1": "L1H0 -> L1MLP",
    "m1->logits": "L1MLP -> logits",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("edges")
    results_of(circuit, path, f"{BUILT} --ablation mean --no-places --method eap-ig")
    return path


def judged(tmp_path, content, flags=""):
    (tmp_path / "given.json").write_text(json.dumps(content))
    return results_of(circuit, tmp_path, f"{BUILT} --evaluate {tmp_path}/given.json {flags}")


def test_both_files_list_the_kept_edges(folder):
    ours, mib = (json.loads((folder / name).read_text()) for name in ("circuit.json", "mib.json"))
    assert set(ours["edges"]) == set(EDGES.values())
    assert mib["cfg"] == {"n_layers": 2, "n_heads": 4, "parallel_attn_mlp": False, "d_model": 16}
    assert len(mib["edges"]) == 12 * 1 + 5 + 12 * 6 + 10 + 11
    assert {name for name, edge in mib["edges"].items() if edge["in_graph"]} == set(EDGES)
    kept = {name for name, node in mib["nodes"].items() if node["in_graph"]}
    assert kept == {"input", "a0.h0", "m0", "a1.h0", "m1", "logits"}
    table = Results.load(folder).to_dataframe("edges")
    assert set(table["edge"]) == set(EDGES.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["circuit.json", "results.json"])
def test_judging_our_own_circuit_repeats_its_figures(name, folder, tmp_path):
    again = results_of(circuit, tmp_path, f"{BUILT} --evaluate {folder / name}")
    first = Results.load(folder)
    for key in ("circuit", "alone", "removed", "random_circuits"):
        assert again[key] == first[key]


def test_the_two_areas_by_hand(tmp_path):
    """Of 110 edges, the top 5% are five of the six, and any larger share has them all.

    The embedding's edge into the MLP is the sixth by size, and the last of all by signed score.
    """
    scores = dict.fromkeys(EDGES, 2.0) | {"input->m0": -1.0}
    found = judged(tmp_path, {"edges": {name: {"score": x} for name, x in scores.items()}})
    assert set(found["edges"]["named"]) == set(EDGES.values())
    areas = found["areas"]
    partial = areas["by_absolute_score"][5]
    assert abs(partial) < 0.8
    assert areas["by_absolute_score"] == pytest.approx([0] * 5 + [partial] + [1] * 4, abs=1e-4)
    *signed, whole = areas["by_signed_score"]
    assert signed[:6] == areas["by_absolute_score"][:6] and max(signed) < 0.8
    assert areas["cmd"] == pytest.approx(0.019 + 0.015 + 0.04 * (1 - partial), abs=1e-4)
    widths = [0.04, 0.075, 0.2, 0.4, 0.25]
    assert areas["cpr"] == pytest.approx(np.dot(widths, [*signed[5:], whole]), abs=1e-4)


def test_a_cut_takes_no_edge_that_the_file_neither_scores_nor_keeps(tmp_path):
    edges = {name: {"score": 1} for name in EDGES} | {"input->logits": {"in_graph": True}}
    found = judged(tmp_path, {"edges": edges | {"m0->logits": {"score": 0}}}, "--size 30")
    assert set(found["edges"]["named"]) == {*EDGES.values(), "embed -> logits"}


@pytest.mark.parametrize("flags", ["", "--size 1"])
def test_a_ranking_that_gives_no_circuit_still_has_its_areas(flags, tmp_path):
    scores = {"input->m0": {"score": 2}, "m0->a1.h0<k>": {"score": 1}}
    found = judged(tmp_path, {"edges": scores}, flags)
    assert found["circuit"] == [] and found["no_circuit"]
    # No share below the whole reaches the last MLP, so only the last trapezium has an area.
    assert found["areas"]["cpr"] == pytest.approx(0.25, abs=1e-3)


def test_a_circuit_given_as_its_folder_is_not_replaced(tmp_path):
    given = {"format": 1, "model": "other", "task": "counter", "edges": list(EDGES.values())}
    (tmp_path / "circuit.json").write_text(json.dumps(given))
    flags = f"{BUILT} --evaluate {tmp_path} --out {tmp_path} --overwrite"
    assert circuit.main(flags.split()) == 0
    assert json.loads((tmp_path / "circuit.json").read_text()) == given
    assert Results.load(tmp_path)["search"]["found_in"] == "other"


@pytest.mark.slow
def test_a_circuit_is_judged_where_the_empty_one_hangs_on_the_draw_of_the_means(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps({"circuit": ["L0H0", "L1H0", "L1H1", "L1MLP"]}))
    found = results_of(circuit, tmp_path, f"--model dyck --evaluate {tmp_path}/c.json")
    empty, removed = found["nothing"]["kl"], found["kl_removed"]
    assert empty["low"] == 0 and empty["mean"] > 1
    left = found["alone"]["kl"]["mean"] / empty["mean"]
    assert removed["low"] < removed["mean"] == pytest.approx(1 - left, abs=1e-3)
    assert found["nothing"]["kl_removed"]["high"] == 0


def test_a_circuit_of_components_keeps_every_edge_among_them(tmp_path):
    found = judged(tmp_path, {"circuit": ["L0H0", "L1MLP"], "edges": None, "ablation": "zero"})
    assert len(found["edges"]["named"]) == 3 + 2 + 3
    assert found["run"]["flags"]["ablation"] == "zero" and not found["search"]["meets_bar"]


@pytest.mark.slow
def test_a_scan_ablates_edges_and_not_their_ends(tmp_path):
    """These edges join all four components, but the carry head is cut off from the first MLP."""
    edges = [*EDGES.values(), "L0MLP -> L1MLP"]
    edges.remove("L0MLP -> L1H0.K")
    accuracies = []
    for kept in (list(EDGES.values()), edges):
        (tmp_path / "c.json").write_text(json.dumps({"edges": kept}))
        found = results_of(scan, tmp_path, f"{BUILT} --probes ablation --circuit {tmp_path}/c.json")
        sets = found["probes"]["ablation"]["methods"]["mean"]["sets"]
        assert sets["circuit"]["accuracy"]["mean"] < 0.4
        accuracies.append(sets["all the rest"]["accuracy"]["mean"])
    assert accuracies[0] == 1 and accuracies[1] < 0.5


@given(st.integers(1, 3), st.sampled_from([1, 2, 4]), st.booleans(), st.integers(0, 99))
def test_mib_files_read_back_as_written(layers, groups, parallel, seed):
    graph, random = EdgeGraph(Sizes(layers, 4, groups, 8, 2, 4, parallel)), rng(seed)
    kept, scores = random.permutation(len(graph))[:9], random.normal(size=len(graph))
    record = mib_record(graph.sizes, graph.edges(kept), scores.tolist())
    per_head = EdgeGraph(Sizes(layers, 4, 4, 8, 2, 4, parallel))
    assert len(record["edges"]) == len(per_head)
    saved = Circuit.given(json.loads(json.dumps(record)))
    assert sorted(saved.edge_ids(graph)) == sorted(kept)
    in_groups = [graph.id_of(edge) for edge in per_head.edges(per_head.every_edge)]
    np.testing.assert_allclose(saved.stored.graph.by_edge(per_head), scores[in_groups])


KEPT = {"score": 1, "in_graph": True}


@pytest.mark.parametrize(
    ("flags", "content", "message"),
    [
        ("--level nodes --size 4", None, "--size needs --level edges"),
        ("--level edges --size 0", None, "at least 1"),
        ("--level edges --keep-mlps", None, "only to --level nodes"),
        ("--level edges --no-keep-mlps", None, "only to --level nodes"),
        ("--level edges --path-patching", None, "only to --level nodes"),
        ("", {"neurons": {"m0": [1, 0]}, "edges": {"m0->logits": KEPT}}, "neurons"),
        ("", {"neurons": {"m0": [0]}, "edges": {"m0->logits": {"in_graph": 1}}}, "no circuit"),
        ("", {"neurons": ["L0N1"], "circuit": ["L0H0"]}, "neurons"),
        ("", {"nodes": {"m9": {"score": 1}}}, "has no L9MLP"),
        ("", {"edges": ["embed -> logits"], "origin": {"prompts": 3}}, "damaged"),
        ("--evaluate nowhere.json", None, "not a circuit file"),
        ("--level nodes", {"edges": ["embed -> logits"]}, "--evaluate needs --level edges"),
        ("--method eap", {"edges": ["embed -> logits"]}, "no --method"),
        ("", [1], "needs a list"),
        ("", {"run": 1, "circuit": []}, "damaged"),
        ("", {"edges": []}, "holds no circuit"),
        ("", {"edges": ["embed -> logits"], "ablation": "zeros"}, "unknown ablation 'zeros'"),
        ("", {"edges": [3]}, "list of edges"),
        ("", {"edges": ["embed -> L0H0"]}, "not an edge"),
        ("", {"edges": ["L1H0 -> L0MLP"]}, "does not come first"),
        ("", {"edges": ["L9H9 -> logits"]}, "has no L9H9"),
        ("", {"edges": {"m0->logits": {"score": 0}}}, "holds no circuit"),
        ("", {"edges": {"m0->a1.h0": KEPT}}, "not an edge of MIB"),
        ("", {"edges": {"m0->logits": {"score": float("nan")}}}, "finite score"),
        ("", {"edges": {"m0->logits": True}}, "finite score"),
        ("", {"edges": {"m0->logits": KEPT, "m7->logits": {"score": 2}}}, "has no L7MLP"),
        ("", {"cfg": {"n_layers": 12}, "edges": {"m0->logits": KEPT}}, "n_layers is 12, not 2"),
        ("", {"nodes": {"m0": {"neurons": [1, 0]}}, "edges": {"m0->logits": KEPT}}, "neurons"),
    ],
)
def test_bad_input(flags, content, message, tmp_path, capsys):
    if content is not None:
        (tmp_path / "c.json").write_text(json.dumps(content))
        flags += f" --evaluate {tmp_path / 'c.json'}"
    assert circuit.main([*f"{BUILT} {flags}".split(), "--out", str(tmp_path / "out")]) == 2
    assert message in re.sub(r"\s+", " ", capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_evaluating_a_circuit_leaves_the_search_in_its_default_folder(
    folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    other = json.loads((folder / "circuit.json").read_text())
    other["origin"] = {"model": "another"}
    (tmp_path / "other.json").write_text(json.dumps(other))
    for flags in ("--ablation mean --no-places --method eap --size 6", "--evaluate other.json"):
        assert circuit.main(f"{BUILT} {flags}".split()) == 0
    names = {path.name.partition("built-counter-")[2] for path in (tmp_path / "scans").iterdir()}
    assert names == {"6-edges-eap", "evaluated"}
    assert "found in another, not counter-built" in " ".join(capsys.readouterr().out.split())
