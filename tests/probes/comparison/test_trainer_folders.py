"""A Hugging Face Trainer's output folder, as a run to compare."""

import shutil

import pytest

import probes
from circuits import InputError
from circuits.models.loading.by_name import load_subject
from probes.comparison.entries import list_entries, one_training_run
from probes.comparison.options import ModelList
from tests import tiny_models

STEPS = (50, 200, 1000)
LABELS = [f"checkpoint-{step}" for step in STEPS]


@pytest.fixture
def run(tmp_path):
    """As a Trainer that was given no tokenizer leaves it, with a save that was cut short."""
    for step in STEPS:
        folder = tmp_path / "run" / f"checkpoint-{step}"
        tiny_models.save_model(folder, "llama", lambda _: None, initializer_range=step / 2000)
    (tmp_path / "run" / "checkpoint-2000").mkdir()
    return tmp_path / "run"


def entries(*models, **flags):
    names = [*map(str, models)]
    return list_entries(ModelList(tuple(names), **flags), names)


def test_checkpoints_come_in_order_of_their_steps(run):
    for found in (entries(run), entries(*sorted(run / label for label in LABELS))):
        assert [(x.label, x.step) for x in found] == [*zip(LABELS, STEPS, strict=True)]
        assert one_training_run(found)


def test_a_final_model_stands_for_its_folder_only_among_other_models(run):
    assert len(entries("gpt2", run)) == 4
    shutil.copytree(run / LABELS[-1], run, dirs_exist_ok=True)
    assert [x.label for x in entries("gpt2", run)] == ["gpt2", "run"]
    assert [x.label for x in entries(run)] == LABELS


@pytest.mark.slow
@pytest.mark.parametrize("where", ["", LABELS[-1]])
def test_the_tokenizer_comes_from_beside_them(run, where):
    tiny_models.byte_tokenizer(run / where)
    pairs = [
        {"clean": f"a {x}", "corrupt": f"b {x}", "answer": " a", "wrong_answer": " b"}
        for x in "cdef"
    ]
    results = probes.compare_models(run, pairs=pairs, probes="patching", control=False)
    assert [(k, x["step"]) for k, x in results["models"].items()] == [
        *zip(LABELS, STEPS, strict=True)
    ]
    assert results["matched_by"] == "number"


def test_a_missing_tokenizer_or_model_is_said_in_full(run):
    with pytest.raises(InputError, match=r"has no tokenizer files; .*save_pretrained\(FOLDER\)$"):
        load_subject(str(run / LABELS[0]))
    with pytest.raises(InputError, match=r"only checkpoints; give one, such as .*checkpoint-1000"):
        load_subject(str(run))
