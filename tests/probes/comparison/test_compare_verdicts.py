"""When two models are said to differ, and that they are given the same prompts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

import probes
from circuits import InputError
from circuits.models.loading.by_name import built_subject
from probes.comparison.agreement import Showing, statuses
from probes.comparison.entries import list_entries
from probes.comparison.options import CompareOptions
from probes.measures import screening
from probes.report.comparison import words
from probes.stats.statistics import proportion
from probes.study.keywords import from_keywords
from tests.probes.comparison.test_compare import save_run
from tests.support import save_tiny_checkpoint


def right_on(count):
    """Of 100 examples, where 90 are needed."""
    return [Showing(count >= 90, {"accuracy": proportion([i < count for i in range(100)])})]


def test_a_near_miss_is_no_difference():
    """Fisher's exact test gives p = 0.8 for 91 against 89 of 100, and below 1e-6 against 60."""
    (found,) = statuses([{"a": right_on(91), "b": right_on(89), "c": right_on(60), "d": None}])
    assert list(found.values()) == ["yes", "unclear", "no", "not measured"]


@given(st.lists(st.integers(0, 100), min_size=2, max_size=4))
def test_one_head_that_is_not_clearly_weaker_keeps_a_finding_open(counts):
    heads = [each for count in counts for each in right_on(min(count, 89))]
    assert statuses([{"a": right_on(90), "b": heads + right_on(88)}])[0]["b"] == "unclear"


def test_among_many_findings_a_weak_difference_is_not_named():
    """Fisher's exact test gives p = 0.006 for 92 against 77 of 100: one in 50 tries may."""
    weak, strong, none = ({"a": right_on(92), "b": right_on(count)} for count in (77, 50, 89))
    assert statuses([weak])[0]["b"] == "no"
    found = statuses([weak, strong, *[none] * 48])
    assert [each["b"] for each in found[:3]] == ["unclear", "no", "unclear"]


@pytest.mark.parametrize(
    ("verdicts", "said"),
    [
        ("prefers prefers", "Both models prefer the right answer"),
        ("prefers fails", "1 of 2 models prefers the right answer"),
        ("solves prefers", "1 of 2 models solves the task, and 1 prefers the right answer"),
        ("partial fails", "None of 2 models solves the task, and 1 partly solves the task"),
    ],
)
def test_models_that_prefer_the_right_answer_are_said_to(verdicts, said):
    assert words.behaviour_clause(verdicts.split(), "models") == said


@pytest.mark.slow
def test_what_a_screen_passed_over_does_not_differ(monkeypatch):
    monkeypatch.setattr(screening, "LEAST_SAMPLE", 1)
    models = {"plain": built_subject(5), "no carry": built_subject(5)}
    models["no carry"].model.blocks[1].attn.W_O.data[0] = 0
    flags = {"examples": 16, "probes": "patching", "find_circuit": False}
    about = {"part": "late heads for the carry pairs", "detail": "patching/carry/noising"}
    screened = probes.compare_models(models, screen=4, **flags)
    assert len(screened["models"]["no carry"]["effects"][about["detail"]]["components"]) < 10
    (finding,) = (x for x in screened["findings"] if about.items() <= x.items())
    assert finding["by_model"] == {"plain": "yes", "no carry": "not measured"}
    assert "undecided" in repr(screened)


def test_a_fine_tune_with_another_bos_gets_the_first_models(tmp_path):
    base, tuned = (save_tiny_checkpoint(tmp_path / name) for name in ("base", "tuned"))
    tokenizer = AutoTokenizer.from_pretrained(tuned)
    tokenizer.bos_token = "#"
    tokenizer.save_pretrained(tuned)
    tokenizer = AutoTokenizer.from_pretrained(base, extra_special_tokens=["#"])
    tokenizer.save_pretrained(base)
    pairs = [
        {"clean": f"{x} 1", "corrupt": f"{x} 2", "answer": " a", "wrong_answer": " b"} for x in "xy"
    ]
    flags = {"pairs": pairs, "probes": "diagonal", "control": False, "bos": True}
    results = probes.compare_models([base, tuned], **flags)
    found = results["models"]["tuned"]
    assert (found["starts_with"], found["own_start"]) == ("<|endoftext|>", "#")
    assert found["copy_of"] == "base"  # the same weights give the same outputs on the same tokens


def test_heads_are_not_matched_by_number_across_depths(tmp_path):
    models = [save_run(tmp_path / f"depth-{layers}", layers=layers) for layers in (1, 2)]
    with pytest.raises(InputError, match="depth-2 has other layers or heads"):
        probes.compare_models(models, match="number", examples=2, probes="patching")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"target": 0.8, "find_circuit": False}, "--target or --no-find-circuit"),
        ({"level": "edges", "find_circuit": False}, "--level or --no-find-circuit"),
        ({"size": 8}, "--size needs --level edges"),
        ({"match": "number", "probes": "diagonal"}, "--match needs"),
        ({"revisions": ["step1"]}, "--revisions applies to a model on the Hub"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(flags, message, tmp_path):
    (tmp_path / "snapshots").mkdir()
    with pytest.raises(InputError, match=message):
        options = from_keywords(CompareOptions, {"models": [tmp_path / "snapshots"], **flags})
        list_entries(options.listed, options.listed.models)
