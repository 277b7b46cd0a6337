"""Circuits whose edges hold at places, under corrupt prompts, scrambled ones and means at once."""

import json
import re
from collections import Counter
from xml.etree import ElementTree

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

import probes
from circuits import InputError, Prompt, TextTask
from circuits.models.loading.by_name import built_subject, load_subject
from circuits.tasks.examples import Example, Target
from probes import Circuit, Results, Study
from probes.graph.edge_graph import EdgeGraph
from probes.study.cutting import Cutting
from probes.study.scrambling import Scrambler
from tests.support import rng

THREE = ["corrupt", "scrambled", "mean"]
BUILT_IN = {
    "embed -> L0H0.V @ source",
    "L0H0 -> L1MLP @ last",
    "embed -> L0MLP @ other",
    "L0MLP -> L1H0.K @ other",
    "L1H0 -> L1MLP @ last",
    "L1MLP -> logits @ last",
}
TEMPLATES = """
templates = [". {A} : {B} ;", ", . {B} ! {A} ? ;", "; {A} . . {B} ,", "! ! {B} {A} ."]
answer = " {A}"
wrong_answer = " {B}"
[slots]
A = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p"]
B = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p"]
"""


@pytest.fixture(scope="module")
def built():
    return built_subject(8)


@pytest.fixture(scope="module")
def found(built):
    return probes.find_circuit(built, examples=96)


@pytest.fixture(scope="module")
def tiny(tiny_folder):
    return load_subject(str(tiny_folder))


@pytest.fixture(scope="module")
def template_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("templates") / "letters.toml"
    path.write_text(TEMPLATES)
    return path


@pytest.mark.slow
def test_the_default_search_names_what_was_built_in_and_where(built, found):
    assert {str(edge.whole) for edge in found.circuit} == built.expected["edges/mean"]
    # The carry head also reads a zero that stands right after the source bit.
    also = {"embed -> L0MLP @ after source", "L0MLP -> L1H0.K @ after source"}
    assert BUILT_IN <= {*map(str, found.circuit)} <= BUILT_IN | also
    assert found["ablations"] == THREE and found["calibration"]["passed"]
    for method in THREE:
        figures = found["by_ablation"][method]
        assert figures["alone"]["kl_removed"]["mean"] > 0.9
        assert figures["nothing"]["agreement"]["mean"] < 0.8


@pytest.mark.slow
def test_a_stored_circuit_keeps_its_places_its_ablations_and_its_figures(
    built, found, tmp_path, no_figures
):
    found.save(tmp_path)
    stored = json.loads((tmp_path / "circuit.json").read_text())
    assert stored["places"] == ["source", "after source", "last", "other"]
    assert Circuit.load(tmp_path) == found.circuit == Results.load(tmp_path).circuit
    assert Circuit.load(tmp_path / "mib.json") == found.circuit.everywhere()
    again = probes.find_circuit(built, evaluate=tmp_path, examples=32, seed=5)
    assert again["ablations"] == THREE and again["split"]["held_out"]
    assert again["search"]["before"]["kl_removed"] == found["kl_removed"]
    assert again["search"]["before_ablations"] == THREE
    checked = probes.verify_model(built, circuit=tmp_path)
    assert checked["wrong"] == 0 and checked["run"]["circuit"]["widened"]


def test_every_headline_figure_is_the_worst_and_a_wrong_place_carries_nothing(built):
    no_bit = Circuit(BUILT_IN).without("embed -> L0H0.V").plus("embed -> L0H0.V @ after source")
    study = Study(built, examples=48)
    each = [study.score(no_bit, ablation=method) for method in THREE]
    lookup_cut = [study.score(no_bit.without("embed -> L0H0.V"), ablation=x) for x in THREE]
    for score, expected in zip(each, lookup_cut, strict=True):
        assert score.kl_removed.mean == pytest.approx(expected.kl_removed.mean, abs=1e-3)
    judged = probes.find_circuit(built, evaluate=no_bit, examples=48)
    for figure in ("kl_removed", "agreement", "faithfulness"):
        values = [getattr(score, figure).mean for score in each]
        assert max(values) - min(values) > 0.01
        assert getattr(study.score(no_bit), figure).mean == min(values)
        assert judged[figure]["mean"] == pytest.approx(min(values), abs=1e-6)


@pytest.mark.parametrize("method", ["mean", "resample"])
def test_a_scan_ablates_a_circuits_edges_at_their_places(built, method):
    def accuracy_alone(circuit):
        scan = probes.run(built, probes="ablation", ablation=method, circuit=circuit, examples=32)
        sets = scan["probes"]["ablation"]["methods"][method]["sets"]
        return sets["all the rest"]["accuracy"]["mean"]

    right = Circuit(BUILT_IN).plus("embed -> L0MLP", "L0MLP -> L1H0.K")
    astray = right.without("embed -> L0H0.V").plus("embed -> L0H0.V @ other")
    assert accuracy_alone(right) == 1 and accuracy_alone(astray) < 0.8


def test_cutting_the_input_at_one_place_is_hugging_face_on_a_mixed_prompt(tiny, tiny_folder):
    """The templates differ in length and in order, so only the places line them up."""
    model = AutoModelForCausalLM.from_pretrained(tiny_folder).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(tiny_folder)
    formats, rows, mixed = [". {A} : {B} ;", ", . {B} ! {A} ? ;"], [], []

    def log_probs(text):
        return model(torch.tensor([tokenizer.encode(text)])).logits[0, -1].log_softmax(-1)

    for number, (a, b, c, d) in enumerate(
        zip("abcdefgh", "ijklmnop", "qrstuvwx", "ponmlkji", strict=True)
    ):
        form = formats[number % 2]
        clean, corrupt = form.format(A=a, B=b), form.format(A=c, B=d)
        shift = log_probs(clean) - log_probs(corrupt)
        letters = sorted("abcdefghijklmnop", key=lambda x: shift[tokenizer.encode(f" {x}")[0]])
        answers = {"answer": f" {letters[-1]}", "wrong_answer": f" {letters[0]}"}
        rows.append({"clean": clean, "corrupt": corrupt, "span_A": a, "span_B": b} | answers)
        mixed.append(form.format(A=c, B=b))

    def kl(texts):
        pairs = (
            (log_probs(row["clean"]), log_probs(x)) for row, x in zip(rows, texts, strict=True)
        )
        return sum((own.exp() * (own - other)).sum() for own, other in pairs).item()

    study = Study(tiny, pairs=rows, bos=False)
    graph = EdgeGraph(study.sizes, study.places_of_pairs.layout)
    edges = graph.edges(graph.every_edge)
    circuit = Circuit(edge for edge in edges if (edge.sender.name, edge.at) != ("embed", "A"))
    expected = 1 - kl(mixed) / kl([row["corrupt"] for row in rows])
    assert study.score(circuit, ablation="corrupt").kl_removed.mean == pytest.approx(
        expected, abs=1e-4
    )


def test_a_mean_keeps_each_template_and_none_of_its_words(tiny, template_file):
    study = Study(tiny, template_file, examples=24)
    rows, embedding = list(range(24)), study.engine.transformer.token_embedding
    ablator = Cutting("edges", ("mean",), ()).ablator(study, "mean", rows, choosing=False)
    runner = Cutting("edges", ("mean",), ()).judge(ablator, repeats=0).runner
    places = runner.graph.layout.places
    for baseline in runner.baselines():
        at_a_slot = (baseline.places == places.index("A")) | (baseline.places == places.index("B"))
        moved = baseline.embedding_change.norm(dim=-1) / embedding.norm(dim=-1).mean()
        assert (moved[at_a_slot] > 0.5).all()
        assert (moved[~at_a_slot & (baseline.places >= 0)] < 1e-5).all()


@given(st.integers(0, 999))
def test_scrambling_fills_each_occurrence_anew_from_other_prompts(seed):
    spans = (("S", (1,)), ("S#2", (3,)))
    examples = [Example((0, n, 9, n, 9), (Target(4, 0, 1),), spans=spans) for n in range(10, 16)]
    scrambler, random = Scrambler(examples, examples), rng(seed)
    drawn = [scrambler.anew(examples[0], random).tokens for _ in range(60)]
    assert {tokens[::2] for tokens in drawn} == {(0, 9, 9)}
    assert {word for tokens in drawn for word in tokens[1::2]} == set(range(11, 16))
    assert Counter(tokens[1] == tokens[3] for tokens in drawn)[False] > 30


@pytest.mark.slow
def test_a_scan_by_position_patches_every_place_that_a_circuit_has(built):
    scan = probes.run(built, probes="patching", by_position=True, examples=16, control=False)
    rows = scan.to_dataframe("positions").dropna(subset="span")
    assert {*rows["span"]} == {*Study(built, examples=16).places} > {"source", "after source"}
    lookup = rows.query("component == 'L0H0'").groupby("span")["mean"].max()
    assert lookup["last"] > 5 and lookup[["source", "after source", "other"]].abs().max() < 1e-3


def test_a_span_whose_length_no_other_has_keeps_none_of_its_own_tokens():
    examples = [Example((0, n, 9), (Target(2, 0, 1),), spans=(("S", (1,)),)) for n in (10, 11)]
    long = Example((0, 12, 13, 9), (Target(3, 0, 1),), spans=(("S", (1, 2)),))
    scrambler, random = Scrambler([*examples, long], [*examples, long]), rng()
    drawn = {scrambler.anew(long, random).tokens for _ in range(30)}
    assert drawn == {(0, 10, 10, 9), (0, 11, 11, 9)}


def test_scrambled_prompts_are_spaced_as_their_templates_are(tiny, tmp_path):
    """A word that starts a prompt is another token than the same word after a space."""
    file, rest = tmp_path / "spaced.toml", TEMPLATES.split("\n", 2)[2]
    file.write_text(f'templates = ["{{A}}: {{B}};", "; {{A}}: {{B}};"]\n{rest}')
    study = Study(tiny, file, examples=24, bos=False)
    ablator = Cutting("edges", ("scrambled",), ()).ablator(study, "scrambled", [*range(24)], False)
    texts = [study.task.encoding.readable(each.tokens) for each in ablator.replacement.donors]
    assert all(re.fullmatch(r"(; )?[a-p]: [a-p];", text) for text in texts), texts


def test_a_pair_files_places_are_its_changes_and_the_answers_copies(tiny):
    rows = [
        {"clean": f". {a} ; {b} , , {b} ; .", "corrupt": f". {a} ; {b} , , {a} ; ."}
        | {"answer": f" {a}", "wrong_answer": f" {b}"}
        for a, b in zip("abcd", "efgh", strict=True)
    ]
    study = Study(tiny, pairs=rows, bos=False)
    spans = dict(study.places_of_pairs.examples[0].spans)
    words = {name: [study.tokens[0][at] for at in spans[name]] for name in spans}
    assert (words["answer"], words["wrong answer"], words["changed"]) == ([" a"], [" e"], [" e"])
    assert spans["after changed"] == (spans["changed"][0] + 1,) and words["last"] == ["."]
    assert set(spans) <= set(study.places)
    for name, positions in spans.items():
        expected = study.activations("L0MLP")[0, list(positions)].mean(0)
        torch.testing.assert_close(study.activations("L0MLP", at=name)[0], expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("a, b @ <i>c</i> -> $\\q$", "a, b @ <i>c</i> -> $\\q$"),
        (" two\nlines ", "two lines"),
        ("last", "your last"),
    ],
)
def test_a_users_name_for_a_place_survives_every_file(name, place, tmp_path):
    class Bit(TextTask):
        """The top bit of 1010, 0010 and so on is kept when 1 is added."""

        symbols = ("0", "1", "#")

        def pair(self, rng):
            rest = f"{rng.integers(127):07b}#"
            bits = rng.permutation(["0", "1"]).tolist()
            return tuple(Prompt([bit, *rest], bit, spans={name: [0]}) for bit in bits)

    model = built_subject(8).model
    found = probes.find_circuit(model, Bit(), examples=32, method="eap-ig")
    edge = f"embed -> L0H0.V @ {place}"
    assert edge in found.circuit and Circuit(map(str, found.circuit)) == found.circuit
    assert Circuit(", ".join(map(str, found.circuit))) == found.circuit
    found.save(tmp_path)
    assert Circuit.load(tmp_path) == Results.load(tmp_path).circuit == found.circuit
    assert "<i>c</i>" not in (tmp_path / "report.html").read_text()
    ElementTree.fromstring(found.circuit._repr_svg_())
    study = Study(model, Bit(), examples=8)
    assert place in study.places
    assert study.patch(edge).mean == pytest.approx(study.gap.mean, abs=1e-3)


def test_an_ablation_that_cannot_be_built_is_named_and_the_rest_are_used(built, monkeypatch):
    monkeypatch.setattr("probes.study.placing.marked", lambda clean, corrupt: list(clean))
    edges = [edge.replace("source", "other") for edge in BUILT_IN]
    found = probes.find_circuit(built, evaluate=Circuit(edges), examples=32)
    assert found["ablations"] == ["corrupt", "mean"]
    assert "no span" in found["by_ablation"]["scrambled"]["skipped"]


@pytest.mark.slow
def test_a_search_is_also_judged_on_templates_and_words_that_it_never_saw(
    tiny, template_file, monkeypatch
):
    monkeypatch.setattr("probes.measures.behaviour.verdict_on_pairs", lambda *_: "solves")
    found = probes.find_circuit(
        tiny, template_file, examples=24, method="eap", size=20, metric="kl"
    )
    held = found["audit"]["templates"]["held_back"]
    assert len(held["templates"]) == 1 and len(held["words"]["A"]) == 4
    assert held["templates"][0] not in found["audit"]["templates"]["prompts"]
    unseen = found["unseen"]
    assert list(unseen["by_ablation"]) == THREE and unseen["examples"] >= 2
    each = [figures["kl_removed"]["mean"] for figures in unseen["by_ablation"].values()]
    assert unseen["kl_removed"]["mean"] == min(each)


@pytest.mark.slow
def test_a_slot_that_the_held_back_template_lacks_does_not_cost_the_search(
    tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr("probes.measures.behaviour.verdict_on_pairs", lambda *_: "solves")
    file, held = tmp_path / "uneven.toml", "! {B} {A} ."
    templates = [". {A} : {B} {C}", ", {B} ! {A} {C}", "; {A} . {B} {C}", held]
    rest = TEMPLATES.split("\n", 2)[2]
    file.write_text(f'templates = {json.dumps(templates)}\n{rest}C = ["1", "2", "3"]')
    found = probes.find_circuit(tiny, file, examples=24, method="eap", size=20, metric="kl")
    assert found["audit"]["templates"]["held_back"]["templates"] == [held]
    assert "C" in found.circuit.places and found["unseen"]["examples"] >= 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"evaluate": Circuit("embed -> logits @ IO")}, "no place 'IO'; they have source"),
        ({"evaluate": Circuit("embed -> logits"), "places": True}, "--places does not apply"),
        ({"level": "nodes", "places": False}, "--no-places needs --level edges"),
        ({"exact": True, "places": True}, "keeps its edges whole"),
        ({"exact": True, "ablation": "mean,zero"}, "needs mean or zero"),
        ({"ablation": "corrupt,scrambeld"}, "scrambled"),
    ],
)
def test_what_cannot_be_done_is_refused(built, flags, message):
    with pytest.raises(InputError, match=message):
        probes.find_circuit(built, examples=16, **flags)


def test_a_score_and_a_scan_refuse_a_place_that_the_prompts_lack(built, monkeypatch):
    monkeypatch.setattr("probes.measures.behaviour.run", lambda _: pytest.fail("the scan began"))
    circuit = Circuit("embed -> logits @ IO")
    with pytest.raises(InputError, match="no place 'IO'"):
        Study(built, examples=16).score(circuit)
    with pytest.raises(InputError, match="no place 'IO'"):
        probes.run(built, examples=16, circuit=circuit)
