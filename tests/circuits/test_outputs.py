"""`--out` replaces a command's own earlier output, and destroys nothing else."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits import InputError
from circuits.outputs import OutputFolder, default_folder

TELLING_KEY = {"scan": "probes", "circuit": "circuit", "verify": "states"}


def output(command, stamp="first", extras=(), **flags):
    """A command's files, in the shape of format 1."""
    run = {"versions": {}, "flags": flags, "command": stamp}
    page = f"<title>m on t · circuit-probes</title>{command} {stamp}"
    circuit = {"format": 1, "model": stamp, "task": "t", "circuit": ["L0H0"]}
    texts = {
        "scan": {"components.csv": f"component,kind,layer,head,x,format\r\n{stamp}"},
        "circuit": {"circuit.json": json.dumps(circuit)},
        "verify": {},
    }[command]
    texts |= {} if command == "verify" else {"report.html": page}
    texts |= {name: f"{name} {command} {stamp}" for name in extras}
    texts["results.json"] = json.dumps({"format": 1, "run": run, TELLING_KEY[command]: []})
    return {name: text.encode() for name, text in texts.items()}


def write(folder, command, files, **options):
    return OutputFolder(folder, command, list(files), **options).write(files)


def visible(folder):
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def under(subfolder, files):
    return {f"{subfolder}/{name}": content for name, content in files.items()}


@pytest.mark.parametrize("command", TELLING_KEY)
def test_a_rerun_replaces_its_own_output_and_leaves_none_of_it_behind(command, tmp_path):
    write(tmp_path, command, output(command, extras=["mib.json", "figures/a.svg"]))
    (tmp_path / "figures/mine.svg").write_bytes(b"mine")
    second = output(command, "second", extras=["figures/a.svg"])
    assert write(tmp_path, command, second) == []
    assert visible(tmp_path) == second | {"figures/mine.svg": b"mine"}


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"model": "other"}, True),
        ({"task": "other"}, True),
        ({"flags": {"pairs": "b/pairs.csv"}}, True),
        ({"flags": {"pairs": "a/pairs.csv", "revision": "step1"}}, True),
        ({"model": "./m", "flags": {"pairs": "./a/pairs.csv", "seed": 1}}, False),
        ({"revision": "step 500"}, False),  # a run folder that has trained further
    ],
)
def test_a_study_of_another_model_or_other_prompts_is_no_rerun(change, kept, tmp_path):
    def scan(**run):
        run = {"versions": {}, "model": "m", "task": "t", "flags": {"pairs": "a/pairs.csv"}} | run
        return {"results.json": json.dumps({"format": 1, "run": run, "probes": []}).encode()}

    write(tmp_path, "scan", scan())
    write(tmp_path, "scan", scan(**change))
    assert visible(tmp_path) == scan(**change) | (under("earlier-scan", scan()) if kept else {})


def test_another_commands_output_is_moved_aside_whole(tmp_path):
    scan, verify = output("scan", extras=["figures/a.svg"]), output("verify")
    write(tmp_path, "scan", scan)
    (note,) = write(tmp_path, "verify", verify)
    assert str(tmp_path / "earlier-scan") in note and "report.html" in note
    assert visible(tmp_path) == verify | under("earlier-scan", scan)


def test_a_circuit_file_stays_where_later_commands_look_for_it(tmp_path):
    circuit, scan = output("circuit"), output("scan")
    write(tmp_path, "circuit", circuit)
    write(tmp_path, "scan", scan)
    kept = {"circuit.json": circuit["circuit.json"]}
    assert visible(tmp_path) == scan | kept | under("earlier-circuit", circuit)


@pytest.mark.parametrize("name", ["results.json", "report.html", "components.csv", "figures"])
@pytest.mark.parametrize("content", [b'{"format": 1, "kind": "scan"}', b'{"format":' + b"[" * 9999])
def test_a_strangers_file_is_moved_aside_even_from_our_own_folder(name, content, tmp_path):
    write(tmp_path, "scan", output("scan"))
    (tmp_path / name).write_bytes(content)
    second = output("scan", "second", extras=["figures/a.svg"])
    (note,) = write(tmp_path, "scan", second)
    assert name in note
    assert visible(tmp_path).items() >= (second | {f"earlier-files/{name}": content}).items()


def test_overwrite_replaces_what_is_in_the_way_and_no_more(tmp_path):
    write(tmp_path, "scan", output("scan"))
    (tmp_path / "report.html").write_bytes(b"mine")
    assert write(tmp_path, "verify", output("verify"), overwrite=True) == []
    assert visible(tmp_path) == output("verify") | {"report.html": b"mine"}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("name", ["results.json", "components.csv"])
def test_an_input_is_never_touched(name, link, overwrite, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (pairs := out / name).write_bytes(b"pairs")
    if link:
        link(pairs, pairs := tmp_path / "link")
    for stamp in ("first", "second"):
        files = output("scan", stamp)
        (note,) = write(out, "scan", files, inputs=[pairs], overwrite=overwrite)
        assert str(out / f"new-{name}") in note
        assert visible(out) == files | {name: b"pairs", f"new-{name}": files[name]}


def test_a_model_folder_with_an_outputs_name_is_left_alone(tmp_path):
    (model := tmp_path / "figures").mkdir()
    write(tmp_path, "scan", output("scan", extras=["figures/a.svg"]), inputs=[model])
    assert not any(model.iterdir()) and (tmp_path / "new-figures/a.svg").exists()


def test_a_link_that_is_moved_aside_still_leads_to_its_file(tmp_path):
    (tmp_path / "mine").write_bytes(b"mine")
    (tmp_path / "results.json").symlink_to("mine")
    write(tmp_path, "verify", output("verify"))
    assert (tmp_path / "earlier-files/results.json").read_bytes() == b"mine"


def test_a_failed_write_moves_nothing(tmp_path, monkeypatch):
    write(tmp_path, "scan", output("scan"))
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="could not write"):
        write(tmp_path, "verify", output("verify"))
    assert visible(tmp_path) == output("scan") and len(list(tmp_path.iterdir())) == 3


def test_what_cannot_work_is_refused_early_and_nothing_is_created(tmp_path):
    OutputFolder(tmp_path / "new/deep", "scan", ["results.json"])
    assert not any(tmp_path.iterdir())
    (tmp_path / "results.json").mkdir()
    with pytest.raises(InputError, match=r"results\.json is a folder"):
        OutputFolder(tmp_path, "scan", ["results.json"])


@given(st.lists(st.sampled_from([*TELLING_KEY, "report.html", "results.json"]), max_size=6))
def test_no_order_of_commands_and_strangers_loses_anything(tmp_path_factory, steps):
    folder, safe, latest = tmp_path_factory.mktemp("out"), set(), {}
    for number, step in enumerate(steps):
        if step in TELLING_KEY:
            safe -= set(latest.get(step, {}).values())  # a rerun may replace these
            latest[step] = output(step, str(number), extras=["figures/a.svg"])
            write(folder, step, latest[step])
            safe |= set(latest[step].values())
            assert visible(folder).items() >= latest[step].items()
        else:
            (folder / step).write_bytes(b"stranger %d" % number)
            safe = (safe & set(visible(folder).values())) | {b"stranger %d" % number}
        assert safe <= set(visible(folder).values())


def test_pair_files_of_one_name_get_a_default_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def scan(pairs):
        folder = default_folder("org/gpt2", None, "pairs", pairs=Path(pairs))
        write(folder, "scan", output("scan", model="org/gpt2", pairs=str(pairs)))
        return folder

    folders = [scan(pairs) for pairs in ("a/pairs.csv", "b/pairs.csv", "a/pairs.json")]
    assert folders[0] == Path("scans/org-gpt2-pairs") and len(set(folders)) == 3
    assert [scan(tmp_path / "a/pairs.csv"), scan("a/../b/pairs.csv")] == folders[:2]
