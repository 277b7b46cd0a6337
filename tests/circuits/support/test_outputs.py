"""`--out` destroys nothing: earlier output that would change is moved to a subfolder."""

import hashlib
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits import InputError
from circuits.support.files import locked
from circuits.support.outputs import FILE_LIST, OutputFolder, default_folder

NAMES = {
    "scan": ["components.csv", "report.html"],
    "circuit": ["circuit.json", "report.html"],
    "verify": [],
}


def output(command, stamp="first", extras=(), **flags):
    texts = {name: f"{name} {command} {stamp}" for name in [*NAMES[command], *extras]}
    texts["results.json"] = json.dumps({"run": {"flags": flags, "command": f"{command} {stamp}"}})
    return {name: text.encode() for name, text in texts.items()}


def write(folder, files, **options):
    with locked(folder):
        return OutputFolder(folder, **options).write(files)


def visible(folder):
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def under(subfolder, files):
    return {f"{subfolder}/{name}": content for name, content in files.items()}


@pytest.mark.parametrize("command", NAMES)
def test_a_rerun_moves_nothing_and_another_run_moves_all_of_the_first(command, tmp_path):
    first = output(command, extras=["mib.json", "figures/a.svg", "figures/b.svg"])
    assert write(tmp_path, first) == write(tmp_path, first) == []
    (tmp_path / "figures/mine.svg").write_bytes(b"mine")
    second = output(command, "second", extras=["figures/a.svg"])
    (note,) = write(tmp_path, second)
    assert str(tmp_path / "earlier-1") in note
    assert visible(tmp_path) == second | under("earlier-1", first) | {"figures/mine.svg": b"mine"}


def test_a_folder_of_an_earlier_release_is_moved_whole(tmp_path):
    """Its hidden list had only the figures."""
    scan = output("scan", extras=["figures/a.svg"])
    write(tmp_path, scan)
    digests = {"figures/a.svg": hashlib.sha256(scan["figures/a.svg"]).hexdigest()}
    (tmp_path / FILE_LIST).write_text(json.dumps({"format": 1, "files": digests}))
    write(tmp_path, output("verify"))
    assert visible(tmp_path) == output("verify") | under("earlier-1", scan)


@pytest.mark.parametrize("listing", ['{"files": {"../other": "DIGEST"}}', '{"files": 3}', "[", ""])
def test_a_damaged_list_costs_nothing(listing, tmp_path):
    (tmp_path / "other").write_bytes(b"mine")
    write(out := tmp_path / "out", output("verify"))
    (out / FILE_LIST).write_text(listing.replace("DIGEST", hashlib.sha256(b"mine").hexdigest()))
    write(out, second := output("verify", "second"), overwrite=True)
    assert visible(tmp_path) == under("out", second) | {"other": b"mine"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_circuit_file_stays_where_later_commands_look_for_it(overwrite, tmp_path):
    circuit, scan = output("circuit"), output("scan")
    write(tmp_path, circuit)
    write(tmp_path, scan, overwrite=overwrite)
    kept = {"circuit.json": circuit["circuit.json"]}
    assert visible(tmp_path) == scan | kept | ({} if overwrite else under("earlier-1", circuit))


def test_evaluating_a_circuit_in_its_own_folder_keeps_the_search(tmp_path):
    search, tested = output("circuit"), output("circuit", "tested")
    write(tmp_path, search)
    for _ in range(2):
        write(tmp_path, tested, inputs=[tmp_path / "circuit.json"])
    beside = {"circuit.json": search["circuit.json"], "new-circuit.json": tested["circuit.json"]}
    assert visible(tmp_path) == tested | beside | under("earlier-1", search)


@pytest.mark.parametrize("name", ["results.json", "report.html", "figures/a.svg"])
def test_an_edited_file_survives_a_rerun(name, tmp_path):
    files = output("scan", extras=["figures/a.svg"])
    write(tmp_path, files)
    (tmp_path / name).write_bytes(edited := files[name].upper())
    write(tmp_path, files)
    assert visible(tmp_path) == files | under("earlier-1", files | {name: edited})


def test_overwrite_spares_an_edited_file_that_is_not_in_the_way(tmp_path):
    write(tmp_path, output("scan"))
    (tmp_path / "report.html").write_bytes(b"mine")
    write(tmp_path, output("verify"), overwrite=True)
    assert visible(tmp_path) == output("verify") | {"earlier-1/report.html": b"mine"}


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
        note, *_ = write(out, files, inputs=[pairs], overwrite=overwrite)
        assert str(out / f"new-{name}") in note
        assert (
            visible(out).items() >= (files | {name: b"pairs", f"new-{name}": files[name]}).items()
        )


def test_a_model_folder_with_an_outputs_name_is_left_alone(tmp_path):
    (model := tmp_path / "figures").mkdir()
    write(tmp_path, output("scan", extras=["figures/a.svg"]), inputs=[model])
    assert not any(model.iterdir()) and (tmp_path / "new-figures/a.svg").exists()


def test_a_link_that_is_moved_aside_still_leads_to_its_file(tmp_path):
    (tmp_path / "mine").write_bytes(b"mine")
    (tmp_path / "results.json").symlink_to("mine")
    write(tmp_path, output("verify"))
    assert (tmp_path / "earlier-1/results.json").read_bytes() == b"mine"


def test_a_failed_write_moves_nothing(tmp_path, monkeypatch):
    write(tmp_path, output("scan"))
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="could not write"):
        write(tmp_path, output("verify"))
    assert visible(tmp_path) == output("scan") and len(list(tmp_path.iterdir())) == 4


def test_a_folder_has_one_writer_and_a_run_that_writes_nothing_leaves_nothing(tmp_path):
    with locked(tmp_path / "new/deep"):
        for _ in range(2):  # being refused does not free it
            with pytest.raises(InputError, match="another run is using"):
                write(tmp_path / "new/deep", output("verify"))
    assert not any(tmp_path.iterdir())
    (tmp_path / "results.json").mkdir()
    with pytest.raises(InputError, match="is a folder"), locked(tmp_path, ["results.json"]):
        pass


@given(st.lists(st.sampled_from([*NAMES, "report.html", "results.json", "figures"]), max_size=6))
def test_no_order_of_commands_and_edits_loses_anything(tmp_path_factory, steps):
    folder, safe = tmp_path_factory.mktemp("out"), set()
    for number, step in enumerate(steps):
        if step in NAMES:
            files = output(step, str(number), extras=["figures/a.svg"])
            write(folder, files)
            safe |= set(files.values())
            assert visible(folder).items() >= files.items()
        elif not (folder / step).is_dir():
            (folder / step).write_bytes(b"edit %d" % number)
            safe = (safe & set(visible(folder).values())) | {b"edit %d" % number}
        assert safe <= set(visible(folder).values())


@pytest.mark.parametrize("flag", ["pairs", "evaluate"])
def test_files_of_one_name_get_a_default_folder_each(flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(file):
        folder = default_folder("org/gpt2", None, "pairs", **{flag: Path(file)})
        write(folder, output("scan", model="org/gpt2", **{flag: str(file)}))
        return folder

    folders = [run(file) for file in ("a/pairs.csv", "b/pairs.csv", "a/pairs.json")]
    assert folders[0] == Path("scans/org-gpt2-pairs") and len(set(folders)) == 3
    assert [run(tmp_path / "a/pairs.csv"), run("a/../b/pairs.csv")] == folders[:2]
