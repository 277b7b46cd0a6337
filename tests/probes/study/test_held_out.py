"""What "held out" says is true: of a search's split, and of a stored circuit that is judged."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import probes
from circuits import InputError
from circuits.models.loading.by_name import built_subject, load_subject
from probes.graph.circuit_file import Origin
from probes.study.cutting import Cutting
from probes.study.halves import Halves
from probes.study.series import checkpoint_digest
from tests.reports import headline, render_page, screen_text
from tests.support import random_transformer

QUICK = {"ablation": "mean", "places": False, "method": "eap", "size": 6, "examples": 24}
LETTERS = "abcdefghijklmnopqrstuvwx"


@pytest.fixture(scope="module")
def tiny(tiny_folder):
    return load_subject(str(tiny_folder))


def row(clean, corrupt):
    return {"clean": clean, "corrupt": corrupt, "answer": " y", "wrong_answer": " z"}


def study_of(subject, rows, seed=0):
    return probes.Study(subject, pairs=rows, seed=seed)


def prompts(rows, numbers):
    return {rows[number - 1][side] for number in numbers for side in ("clean", "corrupt")}


LINKS = st.sets(
    st.tuples(*[st.sampled_from(LETTERS)] * 2).filter(lambda x: x[0] != x[1]), min_size=4
)


@pytest.mark.slow
@given(LINKS, st.integers(0, 9), st.sampled_from(["mean", "corrupt"]))
def test_no_prompt_is_on_both_sides_and_every_row_is_accounted_for(tiny, links, seed, method):
    rows = [row(*link) for link in sorted(links)]
    study = study_of(tiny, rows, seed)
    try:
        split = Halves.at_random(study, method).record(study)
    except InputError:
        assert len(prompts(rows, range(len(rows)))) < 2 * len(rows)  # some prompt is shared
        return
    assert prompts(rows, split.chose).isdisjoint(prompts(rows, split.judged))
    assert sorted(split.chose + split.judged + split.left_out) == list(range(1, len(rows) + 1))


def test_a_ring_of_pairs_loses_only_the_two_rows_at_its_cuts(tiny):
    study = study_of(tiny, list(map(row, LETTERS, LETTERS[1:] + "a")))
    split = Halves.at_random(study, "corrupt").record(study)
    assert (len(split.chose), len(split.judged), len(split.left_out)) == (11, 11, 2)


def test_one_corrupt_prompt_for_every_row_cannot_be_split(tiny):
    with pytest.raises(InputError, match="share a prompt"):
        Halves.at_random(study_of(tiny, [row(x, "z") for x in LETTERS]), "corrupt")


@pytest.mark.parametrize("method", ["resample", "scrambled"])
def test_a_search_draws_other_prompts_only_from_its_own_rows(tiny, method):
    study = study_of(tiny, [row(f"{x}1", f"{x.upper()}1") for x in LETTERS])
    rows = Halves.at_random(study, method).choosing
    ablator = Cutting("edges", (method,)).ablator(study, method, rows, choosing=True)
    own = {study.task.encoding.text(each.tokens)[-2] for each in ablator.examples}
    donors = {
        study.task.encoding.text(each.tokens)[-2].lower() for each in ablator.replacement.donors
    }
    assert len(own) == 12 and donors <= own


@pytest.fixture(scope="module")
def built():
    return built_subject(6)


@pytest.fixture(scope="module")
def found(built):
    return probes.find_circuit(built, **QUICK | {"method": "eap-ig"})


def stored(results, tmp_path, **changes):
    (tmp_path / "c.json").write_text(json.dumps(dict(results) | changes))
    return tmp_path / "c.json"


def states(subject, seed, count):
    return [example.tokens for example in probes.Study(subject, seed=seed, examples=count).examples]


@pytest.mark.slow
def test_another_seed_judges_every_example_but_those_that_chose(built, found, tmp_path):
    again = probes.find_circuit(built, evaluate=stored(found, tmp_path), seed=5, examples=40)
    chose = {states(built, 0, 24)[i] for i in found["split"]["chose"]}
    new = [i for i, state in enumerate(states(built, 5, 40)) if state not in chose]
    assert again["split"]["judged"] == new and 20 < len(new) < 40
    assert again["split"]["chose"] == [] and again["origin"] == found["origin"]
    assert "held-out examples" in headline(again)
    assert f"{40 - len(new)} examples left out" in render_page(again)


@pytest.mark.slow
def test_a_placed_circuit_is_judged_only_on_pairs_that_share_no_prompt_with_its_search(built):
    def pairs(seed):
        own = probes.Study(built, seed=seed, examples=48).paired
        return [*map(set, zip(own.prompts, own.corrupt_prompts, strict=True))]

    found = probes.find_circuit(built, method="eap-ig", size=8, examples=48)
    first, second = pairs(0), pairs(5)
    chose = set().union(*(first[row] for row in found["split"]["chose"]))
    assert all(chose.isdisjoint(first[row]) for row in found["split"]["judged"])
    again = probes.find_circuit(built, evaluate=found.circuit, seed=5, examples=48)
    new = [row for row, pair in enumerate(second) if chose.isdisjoint(pair)]
    assert again["split"]["judged"] == new and 0 < len(new) < 48


def test_a_file_without_digests_is_judged_on_all_and_nothing_is_called_held_out(built, tmp_path):
    edges = ["embed -> L0H0.V", "L0H0 -> L1MLP", "L1H0 -> L1MLP", "L1MLP -> logits"]
    file = stored({"edges": edges, "circuit": ["L0H0", "L1H1"]}, tmp_path)
    again = probes.find_circuit(built, evaluate=file, examples=24)
    assert again["split"] == {
        "chose": [],
        "judged": [*range(24)],
        "left_out": [],
        "held_out": False,
    }
    assert "held" not in screen_text(again).lower()
    assert again["edges"]["named"] == edges and again["edges"]["idle"] == ["L1H0 -> L1MLP"]
    assert "along L1H0 → L1MLP" in screen_text(again)


@pytest.mark.slow
def test_another_model_is_told_by_its_weights_and_not_its_name(found, tmp_path):
    def warned(subject, name):
        file = stored(found, tmp_path, origin=found["origin"] | {"model": name})
        scan = probes.run(subject, probes="ablation", circuit=file, examples=8)
        judged = probes.find_circuit(subject, evaluate=file, examples=24)
        return ["was found in" in screen_text(each) for each in (scan, judged)]

    subject = built_subject(6)
    assert warned(subject, "another name") == [False, False]
    with torch.no_grad():
        subject.model.W_U.mul_(1.1)
    assert warned(subject, subject.name) == [True, True]


def test_the_first_sentence_says_when_a_search_misses_its_bar_or_only_equals_chance(found):
    assert "misses" not in headline(found) and "random" not in headline(found)
    unsized = found["run"] | {"flags": found["run"]["flags"] | {"size": None}}
    missed = dict(found, run=unsized, search=found["search"] | {"meets_bar": False})
    assert "misses the bar" in headline(missed)
    lucky = dict(found, random_circuits=[found["alone"] | {"size": 1}])
    assert "not clearly better than random" in headline(lucky)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_not_another_model(dtype):
    origin = Origin(weights=checkpoint_digest(random_transformer(0)))
    assert origin.same_weights(checkpoint_digest(torch.nn.Module.to(random_transformer(0), dtype)))
    assert not origin.same_weights(
        checkpoint_digest(torch.nn.Module.to(random_transformer(1), dtype))
    )


def test_subspaces_are_refused_where_there_is_no_program(tiny):
    with pytest.raises(InputError, match="--subspaces does not apply"):
        probes.find_circuit(tiny, pairs=[row(f"{x}1", f"{x}2") for x in LETTERS], subspaces=True)
