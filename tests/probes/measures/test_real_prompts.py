"""Positions, metrics, neurons, conditions and the lens on Pythia-70M, against Hugging Face."""

import numpy as np
import pytest
import torch
from scipy import stats

import probes
from circuits.models.loading.by_name import load_subject
from tests.probes.reference import Reference

pytestmark = pytest.mark.pretrained

# Pythia-70M's logits exceed 1,000. Rounding to float32 moves an effect on them by about 0.005,
# differently on each processor, so the reference runs in float64.
LOGITS = 0.01
FRAMES = [
    ("The", "author", "behind the keys"),
    ("The old", "farmer", "near the very long roads"),
    ("Yesterday I saw that the", "key", "to the cabinet"),
    ("The", "doctor", "beside the tall student"),
    ("A note says the", "table", "under the windows"),
    ("The", "dog", "near the door"),
]


def agreement(place, before, subject, after):
    plural = place % 2
    nouns, verbs = [subject, f"{subject}s"], [[" is", " was"], [" are", " were"]]
    verbs = verbs if place < 2 else [each[0] for each in verbs]
    return {
        "clean": f"{before} {nouns[plural]} {after}",
        "corrupt": f"{before} {nouns[1 - plural]} {after}",
        "answer": verbs[plural],
        "wrong_answer": verbs[1 - plural],
        "span_preposition": after.split()[0],
        "number": ("singular", "plural")[plural],
    }


ROWS = [agreement(place, *frame) for place, frame in enumerate(FRAMES)]


@pytest.fixture(scope="module")
def subject():
    return load_subject("pythia-70m")


@pytest.fixture(scope="module")
def reference():
    return Reference("EleutherAI/pythia-70m", torch.float64)


@pytest.fixture(scope="module")
def scanned(subject):
    return probes.run(
        subject,
        pairs=ROWS,
        probes="patching,ablation",
        ablation="corrupt",
        sets=["both=L2H3,L5H5,L0N1276"],
        by_position=True,
        position_of="L2H3,L1MLP",
        neurons="L0N1276,L4N100",
        group_by="number",
        control=False,
    )


def assert_effects(found, expected, tolerance=LOGITS):
    assert np.abs(expected).max() > 2 * tolerance, "too small an effect to tell right from wrong"
    np.testing.assert_allclose(found["per_example"], expected, atol=tolerance)


def test_patching_at_a_distance_and_in_a_span(scanned, reference):
    patching = scanned["probes"]["patching"]
    for name, distance in (("L2H3", 0), ("L2H3", 2), ("L1MLP", 3)):
        expected = [reference.effect(row, [name], [-1 - distance]) for row in ROWS]
        assert_effects(patching["by_position"][f"{name}@{distance}"], expected)
    for name, span, after_subject in (("L1MLP", "changed", 0), ("L2H3", "preposition", 1)):
        places = [len(reference.ids(before)) + after_subject for before, _, _ in FRAMES]
        expected = [reference.effect(r, [name], [at]) for r, at in zip(ROWS, places, strict=True)]
        assert_effects(patching["by_span"][f"{name}@{span}"], expected)
    assert patching["spans"]["preposition"]["words"][0] == " near"


def test_neurons_and_sets_under_corrupt_ablation(scanned, reference):
    ablation = scanned["probes"]["ablation"]["methods"]["corrupt"]
    joint = [reference.effect(row, ["L2H3", "L5H5", "L0N1276"]) for row in ROWS]
    assert_effects(ablation["sets"]["both"], joint)
    expected = [reference.effect(row, ["L0N1276"]) for row in ROWS]
    for found in (ablation, scanned["probes"]["patching"]):
        assert_effects(found["neurons"]["L0N1276"], expected)


@pytest.mark.parametrize(
    ("metric", "tolerance"), [("logprob", LOGITS), ("prob-diff", LOGITS / 5), ("kl", LOGITS / 5)]
)
def test_other_metrics(metric, tolerance, subject, reference):
    rows = ROWS[:3]
    results = probes.run(subject, pairs=rows, probes="patching", metric=metric, control=False)
    for name in ("L5H5", "L0MLP"):
        expected = [reference.effect(row, [name], metric=metric) for row in rows]
        assert_effects(results["probes"]["patching"]["components"][name], expected, tolerance)
    on_clean, on_corrupt = (
        np.array([reference.metric(row, reference.logits(row[side]), metric) for row in rows])
        for side in ("clean", "corrupt")
    )
    assert_effects(results["behaviour"]["pairs"]["given"]["gap"], on_clean - on_corrupt)


def test_conditions_differ_by_at_least_students_adjusted_intervals(scanned, reference):
    effects = np.array([reference.effect(row, ["L5H5"]) for row in ROWS])
    found = scanned["conditions"]["effects"]["patching/given/noising"]["L5H5"]
    singular, plural, difference = effects[::2], effects[1::2], found["differences"]["plural"]
    assert found["values"]["singular"]["mean"] == pytest.approx(singular.mean(), abs=LOGITS)
    assert difference["mean"] == pytest.approx(plural.mean() - singular.mean(), abs=LOGITS)
    tested = 4 + 2 * 54  # measures of behaviour, and components under each of two probes
    assert scanned["conditions"]["tested"] == tested
    widths = [
        np.ptp(stats.ttest_1samp(each, 0).confidence_interval(1 - 0.05 / tested))
        for each in (plural, singular)
    ]
    assert 0.99 < (difference["high"] - difference["low"]) / np.hypot(*widths) < 1.6


def test_the_logit_lens(scanned, reference):
    model, margins = reference.model, []
    for row in ROWS:
        run = model(torch.tensor([reference.ids(row["clean"])]), output_hidden_states=True)
        early = torch.cat(run.hidden_states[:-1])[:, -1]
        logits = model.get_output_embeddings()(model.gpt_neox.final_layer_norm(early))
        margins.append([reference.metric(row, each) for each in (*logits, run.logits[0, -1])])
    found = [each["logit_difference"]["mean"] for each in scanned["logit_lens"]["after"].values()]
    np.testing.assert_allclose(found, np.mean(margins, 0), atol=LOGITS)


def test_direct_attribution_to_answer_sets(scanned, reference):
    neox, direct = reference.model.gpt_neox, []
    norm, unembedding = neox.final_layer_norm, reference.model.get_output_embeddings().weight
    for row in ROWS:
        streams = []
        with norm.register_forward_pre_hook(lambda _, x, seen=streams: seen.append(x[0][0, -1])):
            logits = reference.logits(row["clean"])
        written = reference.output(row["clean"], "L5MLP")[-1]
        scale = (streams[0].var(unbiased=False) + norm.eps).sqrt()
        share = unembedding @ ((written - written.mean()) / scale * norm.weight)
        right, wrong = (logits[ids].softmax(0) @ share[ids] for ids in reference.answers(row))
        direct.append(float(right - wrong))
    found = scanned["attribution"]
    assert found["components"]["L5MLP"]["mean"] == pytest.approx(np.mean(direct), abs=LOGITS)
    whole = np.mean([reference.metric(row, reference.logits(row["clean"])) for row in ROWS])
    assert found["sum"]["mean"] == pytest.approx(whole, abs=LOGITS)


def test_the_tables_are_tidy(scanned):
    effects, cells = scanned.to_dataframe("per_example"), scanned.to_dataframe("positions")
    own = effects.query("probe == 'patching' and component == 'L5H5'")
    assert list(own["prompt"]) == [row["clean"] for row in ROWS]
    assert list(own["condition"]) == [row["number"] for row in ROWS]
    assert own["effect"].mean() == pytest.approx(scanned.to_dataframe()["patching_given"]["L5H5"])
    assert not cells.duplicated(["component", "distance", "span"]).any()
    assert list(scanned.to_dataframe("neurons")["neuron"]) == ["L0N1276", "L4N100"] * 2


def test_answers_assigned_by_a_coin_or_reversed_do_not_count_as_solved(subject):
    def verdict(swapped):
        rows = [
            row | {"answer": row["wrong_answer"], "wrong_answer": row["answer"]} if swap else row
            for row, swap in zip(many, swapped, strict=True)
        ]
        results = probes.run(subject, pairs=rows, probes="counterfactuals", control=False)
        return results["behaviour"]["verdict"]

    many = [
        agreement(2, before, noun, after)
        for before, _, after in FRAMES[:4]
        for _, noun, _ in FRAMES
    ]
    assert verdict([False] * len(many)) == "prefers"
    assert verdict([True] * len(many)) == "fails"
    assert verdict(np.random.default_rng(0).random(len(many)) < 0.5) == "fails"
