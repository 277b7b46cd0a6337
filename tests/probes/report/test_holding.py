"""What the page and the terminal say of a circuit's ablations, its controls and its later tests."""

import json

import pytest

import probes
from circuits.models.loading.by_name import built_subject
from circuits.support.json_text import to_json
from tests.reports import headline, render_page, screen_text, visible

EDGES = [
    "embed -> L0H0.V @ source",
    "L0H0 -> L1MLP @ last",
    "embed -> L0MLP @ other",
    "embed -> L0MLP @ after source",
    "L0MLP -> L1H0.K @ other",
    "L1H0 -> L1MLP @ last",
    "L1MLP -> logits @ last",
]


@pytest.fixture(scope="module")
def judged():
    return probes.find_circuit(built_subject(6), evaluate=probes.Circuit(EDGES), examples=32)


@pytest.fixture
def found(judged, no_figures):
    return json.loads(to_json(dict(judged)))


def both(results):
    return screen_text(results), visible(render_page(results))


def estimate(mean, spread=0.01):
    return {"mean": mean, "low": mean - spread, "high": mean + spread, "n": 32}


def figures(*kl_removed):
    return dict.fromkeys(("kl_removed", "agreement", "faithfulness"), estimate(*kl_removed))


def test_every_ablation_is_shown_beside_no_edge(found):
    for number, each in enumerate(found["by_ablation"].values(), 1):
        each["alone"]["kl_removed"] = estimate(0.11 * number)
        each["nothing"]["agreement"] = estimate(0.07 * number)
    assert "at worst under corrupt, scrambled and mean ablation" in headline(found)
    screen, page = both(found)
    for number, method in enumerate(("corrupt", "scrambled", "mean"), 1):
        assert f"{method} 0.{11 * number}," in screen
        assert f"{method} 0.{11 * number} [" in page and f"no edge: {7 * number}%" in page


def test_an_ablation_that_was_not_built_is_named_with_those_that_were(found):
    found |= {"ablations": ["corrupt", "mean"], "hardest": "mean", "control_examples": 9}
    found["by_ablation"]["scrambled"] = {"skipped": "there is no span"}
    assert "scrambled" not in headline(found)
    for text in both(found):
        assert "scrambled ablation, as there is no span" in text
        assert "figures are under corrupt and mean ablation" in text
        assert "at best, under mean ablation only, on 9 of the examples" in text


def test_a_placed_circuit_counts_its_distinct_edges_and_lists_their_places(judged, found):
    assert "7 edges, each at one place" in headline(found)
    assert f"use 6 of the model's {found['edges']['total']} connections" in both(found)[1]
    table = judged.to_dataframe("edges")
    assert dict(zip(table["edge"], table["place"], strict=True)) == {
        edge: edge.partition(" @ ")[2] for edge in EDGES
    }


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ((0.88, 0.02), "the circuit held"),
        ((0.99, 0.1), "the circuit held"),
        ((0.88, 0.1), "the examples cannot tell"),
        ((0.83, 0.03), "the examples cannot tell"),
        ((0.7, 0.1), "the circuit did not hold"),
    ],
)
def test_whether_a_circuit_held_goes_by_the_intervals(found, after, verdict):
    found["search"]["before"] = figures(0.9)
    found |= figures(*after)
    assert f"when it was found, {verdict}" in screen_text(found)


def test_a_retest_is_compared_under_the_ablations_of_the_first_test(found):
    found["search"] |= {"before": figures(0.9), "before_ablations": ["corrupt", "mean"]}
    found |= figures(0.95) | {"ablations": ["corrupt"], "hardest": "corrupt"}
    found["by_ablation"]["mean"]["alone"] |= figures(0.31)
    for text in both(found):
        assert "did not hold: KL removed goes from 0.90 [0.89, 0.91] to 0.31 [" in text
    page = visible(render_page(found))
    assert "0.31 [" in page.partition("in this test, under corrupt and mean ablation")[2][:20]
    found["by_ablation"]["mean"] = {"skipped": "few"}
    assert "cannot say whether the circuit held: its first had mean ablation" in screen_text(found)


def test_an_ablation_that_unseen_prompts_lack_is_left_out_on_both_sides(found):
    found |= figures(0.3)
    found["by_ablation"]["corrupt"]["alone"] |= figures(0.9)
    each = {"corrupt": found["alone"]} | {x: {"skipped": "few"} for x in ("mean", "scrambled")}
    found["unseen"] = figures(0.5) | {"examples": 12, "by_ablation": each}
    assert "did not hold: KL removed goes from 0.90 [0.89, 0.91] to 0.50" in screen_text(found)


@pytest.mark.parametrize(
    ("removed", "said"),
    [((-0.35, 0.1), "are no better than"), ((0.05, 0.1), "is not clearly better than")],
)
def test_a_circuit_that_does_not_beat_the_empty_one_says_so(found, removed, said):
    found["alone"] |= figures(0.05, 0.04)
    assert "no circuit" not in headline(found)
    found["alone"] |= figures(*removed)
    assert f"{said} no circuit at all" in headline(found) and "-35%" not in headline(found)


def test_a_useless_circuit_is_not_said_to_hold(found):
    found["search"]["before"] = figures(-0.2)
    assert "nothing to hold, as it was no better than no circuit" in screen_text(found)


def test_a_size_with_room_for_every_edge_claims_no_search(found):
    found["search"] |= {"method": "learned", "examples": 16}
    found["run"]["flags"]["size"] = 10**6
    page = visible(render_page(found))
    assert "Kept without a search" in page and "a mask" not in page


def test_unseen_prompts_and_the_first_test_stand_beside_the_headline(found):
    found |= figures(0.9)
    found["search"]["before"] = figures(0.77)
    for method in ("corrupt", "mean"):
        found["by_ablation"][method]["alone"] |= figures(0.9)
    each = dict.fromkeys(["corrupt", "mean"], found["alone"]) | {"scrambled": {"skipped": "few"}}
    found["unseen"] = figures(0.33) | {"examples": 12, "by_ablation": each}
    for text in both(found):
        assert "prompts, the circuit did not hold" in text
        assert "scrambled ablation could not be used there" in text
    page = visible(render_page(found))
    assert "new prompts of the seen" in page
    assert "0.77 [0.76, 0.78]" in page.partition("efore, when it was found")[2][:40]
    assert "0.33 [0.32, 0.34]" in page.partition("12 prompts of unseen")[2][:50]


@pytest.mark.parametrize("size", [None, 7])
def test_a_search_that_misses_its_bar_says_how_far_it_gets(found, size):
    found["search"] |= {"meets_bar": False, "examples": 16}
    found["run"]["flags"]["size"] = size
    found["alone"]["kl_removed"] = estimate(0.61)
    assert "get 61% of the way" in headline(found)
    assert "the bar" in headline(found) and "(a KL removed of 0.9 or more)" in headline(found)


def test_a_verification_says_that_it_kept_placed_edges_everywhere():
    placed = probes.Circuit(EDGES)
    said = [
        "kept at every token" in screen_text(probes.verify_model(built_subject(4), circuit=each))
        for each in (placed, placed.everywhere())
    ]
    assert said == [True, False]
