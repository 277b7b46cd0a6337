"""A circuit is edited, compared, stored and handed to the other functions."""

import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

import probes
from circuits import InputError
from circuits.models.layers.sizes import Sizes
from circuits.models.loading.by_name import built_subject
from probes import Circuit
from probes.graph.edge_graph import EdgeGraph
from tests.probes.study.test_study import BUILT

GRAPH = EdgeGraph(Sizes(2, 2, 2, 8, 4, 4))
EDGES = st.sets(st.sampled_from([*map(str, GRAPH.edges(GRAPH.every_edge))]), min_size=1)


@pytest.fixture(scope="module")
def found():
    whole = {"ablation": "mean", "places": False}
    return probes.find_circuit(built_subject(4), **whole, method="eap-ig", examples=32)


@given(EDGES, EDGES)
def test_edits_and_comparisons_are_those_of_sets(first, second):
    one, other = Circuit(first), Circuit(second)
    assert {*map(str, one.plus(other).edges)} == first | second
    assert {*map(str, one.shared(other))} == first & second
    assert one.without(first & second) == Circuit(first - second)
    assert one.overlap(other) == len(first & second) / len(first | second)
    assert {*map(str, one.edges)} == first and eval(repr(one)) == one


def test_a_head_takes_its_edges_with_it():
    rest = Circuit(BUILT).without("l1h0", "embed -> L0MLP")
    assert [*map(str, rest)] == ["embed -> L0H0.V", "L0H0 -> L1MLP", "L1MLP -> logits"]
    assert "L0H0" in rest and "L1H0" not in rest
    assert Circuit(["L0H0", "L1MLP"]).without("L0H0").plus("L1H1") == Circuit("L1H1, L1MLP")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Circuit(["L0H0", "embed -> logits"]), "cannot hold"),
        (lambda: Circuit(["L1RESID"]), "not L1RESID"),
        (lambda: Circuit(BUILT).without("L1H3"), "has no L1H3"),
        (lambda: Circuit(BUILT).plus("L1H3"), "cannot hold"),
        (lambda: Circuit(BUILT).save_mib("never.json"), "give a Study"),
        (lambda: probes.find_circuit("counter", evaluate=Circuit()), "empty"),
        (lambda: probes.run("counter", circuit=BUILT), "must be a Circuit"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_task_of_few_prompts_still_gives_its_circuit(found):
    assert found.circuit == Circuit(BUILT) and found.circuit.ablation == "mean"


def test_saving_keeps_what_chose_it_and_loses_no_other_file(found, tmp_path):
    found.circuit.save(tmp_path / "mine")
    assert Circuit.load(tmp_path / "mine").stored == found.circuit.stored
    found.circuit.without("L1H0").save(tmp_path / "mine")
    edited, earlier = (Circuit.load(tmp_path / "mine" / x) for x in ("", "earlier-circuit.json"))
    assert (len(edited), len(earlier)) == (4, 6)
    assert edited.stored.origin.prompts is None and earlier.stored.origin.prompts


def test_it_is_exported_to_mib_and_drawn(found, tmp_path):
    found.circuit.save_mib(tmp_path)
    edges = json.loads((tmp_path / "mib.json").read_text())["edges"]
    assert len(edges) == 110 and edges["m0->a1.h0<k>"]["in_graph"]
    assert Circuit.load(tmp_path / "mib.json") == found.circuit
    for circuit in (found.circuit, Circuit(found.circuit.components)):
        words = {text.strip() for text in ElementTree.fromstring(circuit._repr_svg_()).itertext()}
        assert {"L0H0", "L0MLP", "L1H0", "L1MLP"} <= words


@pytest.mark.slow
def test_the_other_functions_take_one(found, tmp_path):
    subject, circuit = built_subject(4), found.circuit
    assert probes.verify_model(subject, circuit=circuit)["wrong"] == 0
    assert probes.verify_model(subject, circuit=circuit.without("L1H0"))["wrong"] > 0
    scan = probes.run(subject, probes="ablation", circuit=circuit, examples=16)
    assert (
        scan["probes"]["ablation"]["methods"]["mean"]["sets"]["all the rest"]["accuracy"]["mean"]
        == 1
    )
    again = probes.find_circuit(subject, evaluate=circuit, examples=32)
    assert again["alone"] == found["alone"] and again["run"]["flags"]["evaluate"] == "in memory"


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda path: Circuit().save(path), "nothing to save"),
        (lambda path: Circuit("embed -> logits").save_mib(path, "gpt2"), "must be a probes.Study"),
        (lambda _: Circuit("embed -> logits").overlap(Circuit("L0H1")), "cannot be compared"),
        (lambda _: Circuit.given({"format": "1"}), "has format '1'"),
    ],
)
def test_a_misuse_is_named_and_writes_nothing(use, message, tmp_path):
    with pytest.raises(InputError, match=message):
        use(tmp_path)
    assert not [*tmp_path.iterdir()]
