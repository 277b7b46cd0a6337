"""A template file goes wherever a pair file does, and gives what its pairs would."""

import pytest

import probes
from circuits import InputError, console
from probes.cli import resuming
from probes.study.opening import Arguments
from probes.study.options import StudyOptions

TEMPLATES = """
templates = ["so {order} met, {S} to", "as {order} sat, {S} to", "if {order} ran, {S} to", "{S} saw {order}:"]
answer = " {IO}"
wrong_answer = " {S}"

[slots]
IO = ["b", "c", "d", "e", "f"]
S = ["b", "c", "d", "e", "f"]
order = ["{IO} & {S}", "{S} & {IO}"]
"""  # noqa: E501
QUICK = {"examples": 8, "probes": "patching", "control": False}


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "letters.toml").write_text(TEMPLATES)
    return path


def test_a_study_patches_a_slot_as_it_does_a_pair_files_span(tiny_folder, file):
    file.write_text(TEMPLATES.replace(', "{S} saw {order}:"', ""))
    study = probes.Study(tiny_folder, file, examples=8, bos=False)
    assert {"IO", "S", "S#2"} <= set(study.places)
    rows = [
        {
            "clean": a,
            "corrupt": b,
            "answer": b[-5:-3],
            "wrong": a[-5:-3],
            "span_x": f",[{a[-5:-3]}]",
        }
        for a, b in zip(study.prompts, study.corrupt_prompts, strict=True)
    ]
    by_hand = probes.Study(tiny_folder, pairs=rows, bos=False).patch("L0MLP", at="x").mean
    assert study.patch("L0MLP", at="S#2").mean == pytest.approx(by_hand) != 0


def test_a_scan_a_search_and_a_comparison_take_it(tiny_folder, file, tmp_path, no_figures):
    scan = probes.run(tiny_folder, task=file, group_by="order", **QUICK)
    scan.save(tmp_path / "scan")
    assert probes.Results.load(tmp_path / "scan")["run"]["task"] == "letters"
    assert sum(scan["audit"]["templates"]["prompts"].values()) == 8
    found = probes.find_circuit(tiny_folder, task=str(file), examples=16, method="eap", size=8)
    assert len(found["split"]["chose"]) == 8
    compared = probes.compare_models({"a": tiny_folder, "b": tiny_folder}, task=file, **QUICK)
    assert not any("failed" in model for model in compared["models"].values())


def test_a_stopped_command_resumes_only_for_the_same_content(
    tiny_folder, file, tmp_path, monkeypatch
):
    folders, open_journal = [], resuming.open_journal

    def stopping(*arguments):
        folders.append(open_journal(*arguments).folder)
        raise KeyboardInterrupt

    monkeypatch.setattr(resuming, "open_journal", stopping)
    monkeypatch.chdir(tmp_path)
    # The last has the same prompts, but a search may also read what it did not draw.
    for text in (TEMPLATES, TEMPLATES, TEMPLATES + 'spare = ["g"]'):
        file.write_text(text)
        console.main(["scan", "--model", str(tiny_folder), "--task", file.name, "--examples", "8"])
    assert folders[0] == folders[1] != folders[2]
    assert folders[0].parent.name.endswith("-letters")


def test_a_search_can_ask_for_a_template_to_be_held_back(tiny_folder, file):
    given = Arguments(tiny_folder, file)
    options = given.options(StudyOptions, examples=32)
    task = probes.Study.from_options(options, given, hold_back=True).task
    seen, unseen = (
        {x.clean.values["template"] for x in t.audited.pairs} for t in (task, task.unseen)
    )
    assert (len(seen), len(unseen), len(seen | unseen)) == (3, 1, 4)


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("counter-built", {"task": "ioi"}, "has no tokenizer"),
        ("never-loaded", {"task": "missing.toml"}, "cannot read missing.toml"),
        ("never-loaded", {"task": "iio"}, "Did you mean 'ioi'"),
        ("never-loaded", {"task": "ioi", "clean_column": "x"}, "applies to --pairs"),
        ("never-loaded", {"task": "ioi", "group_by": "ordr"}, "Did you mean 'order'"),
    ],
)
def test_what_does_not_fit_is_refused(model, flags, message):
    with pytest.raises(InputError, match=message):
        probes.run(model, **flags)
