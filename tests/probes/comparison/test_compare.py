"""Comparing models: matching by role on a known circuit, and what the command does around it."""

import csv
import json
import re
import shutil
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import probes
from circuits import InputError
from circuits.models.loading import by_name as loading
from circuits.models.loading.by_name import built_subject
from circuits.models.small.architecture import Architecture
from circuits.models.small.built_counter import LOGIT_DIFFERENCE, build_counter
from circuits.runs import folder as runs
from probes import Results, compare
from probes.comparison import profile
from probes.comparison.entries import list_entries, one_training_run
from probes.comparison.options import ModelList, Searching
from probes.results.storage import parse_results
from tests.reports import render_page, screen_text
from tests.support import save_tiny_checkpoint
from tests.tiny_models import byte_tokenizer

pytestmark = pytest.mark.slow

BITS, EXAMPLES, SHUFFLES = 8, 32, {"plain": None, "shuffled": 3}
LOOKUP, CARRY = "early heads for the bit pairs", "late heads for the carry pairs"
WIRING = {
    ("embed", LOOKUP, "V"),
    ("embed", "L0MLP", None),
    ("L0MLP", CARRY, "K"),
    (LOOKUP, "L1MLP", None),
    (CARRY, "L1MLP", None),
    ("L1MLP", "logits", None),
}
ON_EDGES = {"examples": 64, "probes": "patching", "level": "edges", "method": "eap-ig"}
QUICK = ["--examples", "8", "--probes", "patching", "--no-find-circuit"]


def with_two_lookups(bits=BITS):
    """The decoy that looks at the same token takes over half of the lookup head's work."""
    subject = built_subject(bits)
    writes = subject.model.blocks[0].attn.W_O.data
    writes[0] = writes[2] = writes[0] / 2
    return subject


def without_carry():
    subject = built_subject(BITS)
    subject.model.blocks[1].attn.W_O.data[0] = 0
    return subject


@pytest.fixture(scope="module")
def built():
    models = {label: built_subject(BITS, seed) for label, seed in SHUFFLES.items()}
    models |= {"two lookups": with_two_lookups(), "no carry": without_carry()}
    return probes.compare_models(models, examples=EXAMPLES, probes="diagonal,patching,ablation")


def finding(results, **about):
    (found,) = (x for x in results["findings"] if about.items() <= x.items())
    return found


def save_run(folder, seed=0, kind="transformer", layers=1, step=0, positions="rope"):
    shape = {"heads": 2, "positions": positions} if kind == "transformer" else {}
    architecture = Architecture(kind, 8, layers, 3, 16, **shape)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        weights = {k: torch.randn_like(x) for k, x in architecture.build().named_parameters()}
    config = runs.RunConfig("counter", {"bits": 4, "endian": "big", "numbers": 2}, architecture, {})
    folder.mkdir(parents=True)
    (folder / runs.CONFIG).write_bytes(config.to_bytes())
    (folder / runs.WEIGHTS).write_bytes(runs.tensor_bytes(weights, step))
    return str(folder)


def test_shuffled_heads_are_matched_by_role(built):
    heads = {label: build_counter(BITS, seed).heads for label, seed in SHUFFLES.items()}
    for role, part in (("lookup", LOOKUP), ("carry", CARRY)):
        assert heads["plain"][role] != heads["shuffled"][role]
        for label in SHUFFLES:
            assert built["parts"][part]["members"][label] == [heads[label][role]]
    assert built["matched_by"] == "role"
    assert all(x["by_model"]["plain"] == x["by_model"]["shuffled"] for x in built["findings"])
    assert built["circuits"]["parts"]["shuffled"] == [LOOKUP, "L0MLP", CARRY, "L1MLP"]
    assert built["circuits"]["alike"][0] == ["plain", "shuffled", "two lookups"]
    edges = [x for x in built["findings"] if x["kind"] == "edge"]
    assert {(x["part"], x["detail"], x.get("port")) for x in edges if x["holds_in"] > 2} == WIRING


@pytest.mark.slow
def test_circuits_of_edges_are_compared_by_the_roles_that_they_join(no_figures):
    models = {label: built_subject(5, seed) for label, seed in SHUFFLES.items()}
    results = probes.compare_models(models, **ON_EDGES | {"method": None})
    plain, shuffled = (model["circuit"] for model in results["models"].values())
    assert len(plain["edges"]) == len(shuffled["edges"]) == 6
    assert set(plain["edges"]) != set(shuffled["edges"])
    edges = [x for x in results["findings"] if x["kind"] == "edge"]
    assert {(x["part"], x["detail"], x.get("port")) for x in edges if x["holds_in"] == 2} == WIRING
    assert "Their circuits have the same parts and wiring" in repr(results)
    assert "the worst under corrupt, scrambled, mean." in render_page(results)
    assert "misses" not in screen_text(results)
    table = results.to_dataframe().query("measure == 'kl_removed'")
    assert list(table["mean"]) == pytest.approx([1, 1], abs=0.01)


def test_edges_must_hold_under_the_three_replacements_and_the_scans():
    search = Searching(level="edges").options(("zero", "mean"))
    assert (search.ablation, search.places) == (("corrupt", "scrambled", "mean", "zero"), True)


def test_a_circuit_of_edges_that_misses_its_bar_is_said_to():
    flags = ON_EDGES | {"size": 3, "examples": 16}
    results = probes.compare_models(
        {"plain": built_subject(5), "other": built_subject(5, 1)}, **flags
    )
    assert "the circuit misses the search's bar" in screen_text(results)


def test_an_edge_that_one_model_needs_and_another_lacks_differs():
    models = {"plain": built_subject(5), "two lookups": with_two_lookups(5)}
    results = probes.compare_models(models, match="number", **ON_EDGES)
    shared, own = (finding(results, kind="edge", part=head) for head in ("L0H0", "L0H2"))
    assert shared["by_model"] == {"plain": "yes", "two lookups": "yes"}
    assert own["by_model"] == {"plain": "no", "two lookups": "yes"}
    assert results["circuits"]["same_wiring"] is False


def test_a_role_that_two_heads_share_is_patched_as_a_whole(built):
    setting, gap = "patching/bit/noising", 2 * LOGIT_DIFFERENCE
    assert built["parts"][LOOKUP]["members"]["two lookups"] == ["L0H0", "L0H2"]
    alone = built["models"]["two lookups"]["effects"][setting]["components"]
    assert [alone[head]["mean"] for head in ("L0H0", "L0H2")] == pytest.approx([gap / 2] * 2)
    together = built["parts"][LOOKUP]["effects"][setting]
    assert [each["mean"] for each in together.values()] == pytest.approx([gap] * 4, abs=0.01)


def test_a_finding_that_one_model_lacks_does_not_hold_in_all(built):
    carry = finding(built, kind="effect", part=CARRY, detail="patching/carry/noising")
    assert list(carry["by_model"].values()) == ["yes", "yes", "yes", "no"]
    assert finding(built, kind="behaviour")["holds_in"] == 3
    table = built.to_dataframe("findings").set_index("finding")
    assert table.in_all[f"{LOOKUP} matter under patching, bit pairs"].all()
    assert not table.in_all[f"{CARRY} matter under patching, carry pairs"].any()
    assert "3 of 4 models solve the task" in repr(built)


def test_the_figures_are_those_of_a_scan_and_a_search(built):
    subject, model = with_two_lookups(), built["models"]["two lookups"]
    scan = probes.run(subject, examples=EXAMPLES, probes="ablation").to_dataframe()
    table = built.to_dataframe().query("model == 'two lookups' and level == 'component'")
    ours = table[table.measure == "ablation"].set_index("component")
    assert ours["mean"].to_dict() == scan.ablation_mean.to_dict()
    assert ours["low"].to_dict() == scan.ablation_mean_low.to_dict()
    found = probes.find_circuit(subject, examples=EXAMPLES, path_patching=False, subspaces=False)
    assert model["circuit"]["members"] == found["circuit"]
    assert model["circuit"]["faithfulness"] == pytest.approx(found["faithfulness"], abs=1e-5)


def test_a_head_that_works_before_the_last_token_has_a_role_of_its_own():
    flags = {"examples": 16, "probes": "patching", "find_circuit": False}
    results = probes.compare_models(["counter", "counter-built"], **flags)
    # The trained counter's carry goes through the tokens below the source.
    earlier = "early heads for the carry pairs, before the last token"
    assert results["parts"][earlier]["members"] == {"counter": ["L0H2"]}
    assert results["parts"][CARRY]["members"] == {"counter": ["L1H0"], "counter-built": ["L1H0"]}


def test_a_heatmap_prints_the_shares_that_colour_it(built):
    axes = built.figure("patching-bit-pairs").axes[0]
    printed = {text.get_position(): text.get_text().split("\n")[0] for text in axes.texts}
    shares = axes.collections[0].get_array()
    assert "100%" in printed.values(), "in the built counter, one head carries all of the bit"
    for (column, row), text in printed.items():
        assert text == "-" or float(text[:-1]) == pytest.approx(100 * shares[row, column], abs=0.5)


def test_saved_results_open_again_and_labels_stay_text(built, tmp_path):
    label = "=1+$x_$<script>window.ran = 1</script>"
    stored = json.loads(json.dumps(dict(built)).replace("no carry", label))
    results = Results(parse_results(stored), stored)
    (tmp_path / "comparison.csv").write_text("mine")
    results.save(tmp_path)
    assert (tmp_path / "earlier-1" / "comparison.csv").read_text() == "mine"
    loaded = Results.load(tmp_path)
    assert loaded == results and loaded.kind == "compare"
    assert {path.stem for path in tmp_path.glob("figures/*.svg")} == set(loaded.figures) != set()
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;window.ran" in page and "<script>window.ran" not in page
    assert not re.search(r"""(src|href)=["']?(https?:)?//""", page)
    with (tmp_path / "comparison.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(loaded.to_dataframe()) and rows[-1]["model"] == f"'{label}"

    (tmp_path / "results.json").write_text(json.dumps(dict(results) | {"format": 2}))
    with pytest.raises(InputError, match="has format 2"):
        Results.load(tmp_path)


def test_odd_models_are_set_apart_and_only_one_is_held(tmp_path, monkeypatch, capsys):
    first, deeper = save_run(tmp_path / "a"), save_run(tmp_path / "deeper", 1, layers=3)
    lstm, broken = save_run(tmp_path / "lstm", kind="lstm"), save_run(tmp_path / "broken", 2)
    whole = (tmp_path / "broken" / runs.WEIGHTS).read_bytes()
    (tmp_path / "broken" / runs.WEIGHTS).write_bytes(whole[:100])
    copy = str(shutil.copytree(first, tmp_path / "copy"))
    held, measured, load, measure = [], [], loading.load_subject, profile.measure

    def loading_alone(name, **options):
        assert not any(model() for model in held)
        held.append(weakref.ref((subject := load(name, **options)).model))
        return subject

    monkeypatch.setattr(loading, "load_subject", loading_alone)
    monkeypatch.setattr(
        profile, "measure", lambda *x: measured.append(x[0].subject.name) or measure(*x)
    )
    flags = ["--models", first, broken, deeper, copy, lstm, *QUICK, "--out", str(tmp_path / "out")]
    assert compare.main(flags) == 1
    assert measured == [first, deeper, lstm] and len(held) == 4
    assert "broken is left out" in capsys.readouterr().err
    results = Results.load(tmp_path / "out")
    assert "damaged or truncated" in results["models"]["broken"]["failed"]
    assert (
        results["models"]["copy"]["copy_of"] == results["models"]["copy"]["same_weights_as"] == "a"
    )
    assert "same_weights_as" not in results["models"]["deeper"]
    assert results["findings"]
    for each in results["findings"]:
        assert list(each["by_model"]) == ["a", "deeper", "lstm"]
        assert each["by_model"]["lstm"] == "not measured"
    assert not any(re.fullmatch(r"L\d+(H\d+|MLP)", part) for part in results["parts"])
    assert list(tmp_path.glob("out/.unfinished-compare-*/*.json.gz")), "a rerun needs these"


def test_a_finding_is_not_said_to_hold_where_it_was_not_measured(tmp_path):
    models = {label: built_subject(4, seed) for label, seed in SHUFFLES.items()}
    models["lstm"] = save_run(tmp_path / "lstm", kind="lstm")
    flags = {"examples": 16, "probes": "diagonal"}
    results = probes.compare_models(models, **flags)
    assert "1 of 2 findings holds wherever measured." in repr(results)
    assert "some head attends to the needed tokens (measured in 2 of 3)" in screen_text(results)


def test_alibi_has_as_many_parameters_as_rope(tmp_path):
    models = [save_run(tmp_path / each, positions=each) for each in ("rope", "alibi", "learned")]
    results = probes.compare_models(models, examples=8, probes="diagonal")
    rope, alibi, learned = results.to_dataframe("models").parameters
    assert rope == alibi == learned - 16 * 8 > 0


def test_snapshots_are_in_order_and_matched_by_number(tmp_path):
    for step in (0, 200, 1000):
        save_run(tmp_path / "run" / "snapshots" / f"step-{step}", step, step=step)
    results = probes.compare_models(tmp_path / "run", snapshots=True, examples=8, probes="patching")
    assert list(results["models"]) == ["step-0", "step-200", "step-1000"]
    assert results["matched_by"] == "number" and results["parts"]
    for name, part in results["parts"].items():
        assert list(part["members"].values()) == [[name]] * 3
    (line,) = results.figure("behaviour").axes[0].containers
    assert list(line[0].get_xdata()) == [0, 200, 1000]


def test_other_tokenizers_and_configs_on_a_pair_file(tmp_path):
    first = save_tiny_checkpoint(tmp_path / "first")
    rotated = save_tiny_checkpoint(tmp_path / "rotated", rotary_emb_base=3)
    other = save_tiny_checkpoint(tmp_path / "other", num_hidden_layers=1)
    byte_tokenizer(other)
    rows = [(f"{x} 1 {y}", f"{x} 2 {y}", x < "c") for x in "abcd" for y in "xy"]
    pairs = (
        {"clean": a, "corrupt": b, "answer": " a", "wrong_answer": " b", "early": early}
        for a, b, early in rows
    )
    with pytest.warns(UserWarning, match="counter is left out: counter has no tokenizer"):
        results = probes.compare_models(
            [first, "counter", rotated, other],
            pairs=pairs,
            group_by="early",
            probes="patching",
            control=False,
        )
    models = results["models"]
    assert models["rotated"]["same_weights_as"] == "first" and "copy_of" not in models["rotated"]
    assert models["other"]["prompts"] == models["first"]["prompts"]
    gaps = results.to_dataframe().query("measure == 'gap'").dropna(subset="condition")
    assert list(gaps.model) == ["first"] * 2 + ["rotated"] * 2 + ["other"] * 2
    assert "Gap for each value of early" in results._repr_html_()


@pytest.mark.parametrize(
    ("models", "revisions", "labels", "one_run"),
    [
        ("x/m", "step1000 step200", ["step200", "step1000"], True),
        ("x/m@step2 x/m@step1", "", ["step1", "step2"], True),
        ("x/m", "seed1 seed2", ["seed1", "seed2"], False),
        ("x/m y/m", "step1", ["x/m@step1", "y/m@step1"], False),
        ("r/snapshots/step-10 r/snapshots/step-9", "", ["step-9", "step-10"], True),
        ("r/snapshots/step-1 s/snapshots/step-2", "", ["r@step-1", "s@step-2"], False),
        (
            "a/seed0 b/seed0 b/seed1 b/seed1",
            "",
            ["a/seed0", "b/seed0", "seed1", "seed1 (2)"],
            False,
        ),
    ],
)
def test_labels_and_which_models_are_one_run(models, revisions, labels, one_run):
    listed = ModelList(models.split(), revisions.split())
    entries = list_entries(listed, listed.models)
    assert [entry.label for entry in entries] == labels
    assert one_training_run(entries) == one_run


def test_each_revision_is_the_one_that_is_loaded(monkeypatch):
    def load(name, revision, **options):
        return built_subject(3, int(revision[-1]))

    monkeypatch.setattr(loading, "load_subject", load)
    flags = {"examples": 8, "probes": "diagonal"}
    results = probes.compare_models("x/m", revisions=["a1", "b1", "a2"], **flags)
    assert [x.get("copy_of") for x in results["models"].values()] == [None, "a1", None]


@given(st.lists(st.lists(st.sampled_from(["a", "b", "/", " (2)", "@1"]), min_size=1), min_size=2))
def test_every_model_gets_a_label_of_its_own(names):
    listed = ModelList(["".join(pieces) for pieces in names])
    assert len({entry.label for entry in list_entries(listed, listed.models)}) == len(names)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--models counter", "at least two"),
        ("--models", "at least two"),
        ("--models counter parity --snapshots", "counter has no snapshots"),
        ("--models a@b c --revisions d", "one revision after the @"),
        ("--models counter parity --probes patchng", "Did you mean 'patching'"),
        ("--models counter parity --pairs missing.csv", "missing.csv"),
        ("--models counter parity --find-circuit --examples 2", "--examples must be from 8"),
        ("--models counter counter-built --task parity", "no model could be measured"),
    ],
)
def test_bad_input(flags, message, tmp_path, capsys):
    assert compare.main([*flags.split(), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
