"""Named spans on a task of one's own, sums and shares of measurements, and the manual's lines."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import circuits
import probes
from circuits import InputError, Prompt, TextTask
from circuits.models.loading.pretrained import load_tokenizer
from circuits.tasks.encoding import Tokenized
from docs.examples.how_the_counter_counts import Case

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def model():
    return circuits.load_model("counter")


@pytest.fixture(scope="module")
def study(model):
    return probes.Study(model, Case(0, 1, 0), examples=12)


def ids(text):
    return torch.tensor([[*map("01#".index, text)]])


@torch.no_grad()
def test_a_patch_and_attention_at_a_prompts_span_are_those_of_hooks(model, study):
    patched = study.patch("L1RESID", at="source")
    looks = study.attention("L1H1", at="last", to="below")
    assert patched.prompts == study.prompts
    for row, (clean, corrupt) in enumerate(zip(study.prompts, study.corrupt_prompts, strict=True)):
        source = len(clean) - 21
        (own, cache), (other, donor) = (model.run_with_cache(ids(x)) for x in (clean, corrupt))
        stream = cache["resid_pre", 1].clone()
        stream[:, source] = donor["resid_pre", 1][:, source]
        lost = (own - model(stream, start_at_layer=1))[0, -1].tolist()
        assert patched.per_example[row] == pytest.approx(lost[1] - lost[0], abs=1e-3)
        gap = (own - other)[0, -1].tolist()
        assert study.gap.per_example[row] == pytest.approx(gap[1] - gap[0], abs=1e-3)
        expected = cache["pattern", 1][0, 1, -1, source + 1 : 20].sum().item()
        assert looks[row].item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_scan_by_position_patches_a_prompts_spans(model, study):
    found = probes.run(
        model, Case(0, 1, 0), probes="patching", by_position=True, examples=12, control=False
    )
    row = found.to_dataframe("positions").query("component == 'L0H0' and span == 'below'")
    assert row["mean"].item() == pytest.approx(study.patch("L0H0", at="below").mean, abs=1e-4)


def test_sums_and_shares_are_paired(study):
    first, second = study.patch("L0H0"), study.patch("L0MLP")
    total = stats.ttest_1samp(first.per_example + second.per_example, 0).confidence_interval()
    assert ((first + second).low, (first + second).high) == pytest.approx(total)
    share = second / study.gap
    assert share.mean == pytest.approx(second.mean / study.gap.mean)
    for bound in (share.low, share.high):  # Fieller's bounds are where a t-test just rejects
        rest = second.per_example - bound * study.gap.per_example
        assert stats.ttest_1samp(rest, 0).pvalue == pytest.approx(0.05)
    with pytest.raises(InputError, match="may be zero"):
        first / (first - first)
    with pytest.raises(InputError, match="same prompts can be divided"):
        study.patch("L0H0", source="zero") / study.gap


@torch.no_grad()
def test_an_ablation_of_a_task_says_which_prompts_it_ran_on(model, study):
    found = study.patch("L1MLP", source="zero")
    hooks = [("blocks.1.hook_mlp_out", lambda values, hook: 0 * values)]
    rows = [ids(text) for text in found.prompts]
    lost = [(model(x) - model.run_with_hooks(x, fwd_hooks=hooks))[0, -1] for x in rows]
    assert found.per_example == pytest.approx(np.array([x[1] - x[0] for x in lost]), abs=1e-3)


def test_circuits_of_edges_and_of_heads_are_subtracted_under_a_mean(study):
    """The two rerun different numbers of examples to learn how uncertain the mean is."""
    edges = study.score(["embed -> L0H0.V", "L0H0 -> logits"], ablation="mean").faithfulness
    heads = study.score(["L0H0", "L0MLP"], ablation="mean").faithfulness
    found, opposite = edges - heads, heads - edges
    assert (found.low, found.high) == pytest.approx((-opposite.high, -opposite.low))
    paired = stats.ttest_rel(edges.per_example, heads.per_example).confidence_interval()
    assert found.mean == pytest.approx(sum(paired) / 2)


def test_directions_may_be_a_list_of_tensors(model, study):
    every = study.patch("L0H0", along=list(torch.eye(model.cfg.d_head)))
    assert every.per_example == pytest.approx(study.patch("L0H0").per_example, abs=1e-3)


def test_a_mapping_is_scored_as_the_circuit_that_it_holds(study):
    found = study.score({"circuit": ["L0H0"], "ablation": "zero"})
    assert found.kl_removed.mean == study.score(["L0H0"], ablation="zero").kl_removed.mean


def test_a_notebook_can_complete_every_public_name():
    assert {"Study", "Circuit", "mean_estimate"} <= set(dir(probes))


def test_ablations_may_be_listed_with_commas(study):
    each = [study.score(["L0H0"], ablation=name) for name in ("corrupt", "resample")]
    worst = min(each, key=lambda score: score.kl_removed.mean)
    assert study.score(["L0H0"], ablation="corrupt, resample").ablation == worst.ablation


def test_an_empty_circuit_takes_heads_as_well_as_edges():
    empty, heads = probes.Circuit(), probes.Circuit(["L0H0", "L1MLP"])
    assert empty.plus("L0H0", "L1MLP") == heads
    assert empty.plus("L0H0").level == "nodes"
    assert empty.overlap(heads) == heads.overlap(empty) == 0


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ({"far": [3]}, "a span of the custom task is not the index of a piece"),
        ({"one": 1}, "spans must be a dictionary from names to lists"),
        ({"text": "01"}, "spans must be a dictionary from names to lists"),
        ([1], "spans must be a dictionary from names to lists"),
    ],
)
def test_a_bad_span_is_refused(model, spans, message):
    class Task(TextTask):
        symbols = ("0", "1", "#")

        def pair(self, rng):
            clean = Prompt(list("01#"), "0", spans=spans)
            return clean, replace(clean, pieces=list("11#"), answer="1")

    with pytest.raises(InputError, match=message):
        probes.Study(model, Task(), examples=2)


@pytest.mark.pretrained
@pytest.mark.parametrize("bos", [False, True])
def test_a_span_holds_every_token_of_its_pieces(bos):
    encoding = Tokenized(load_tokenizer("gpt2"), 64, bos)
    pieces = ["The", " hippopotamus", "", " 漢", " wal", "ks"]
    tokens = encoding.encode(pieces).tokens
    held = [encoding.text([tokens[at] for at in each]) for each in encoding.covering(pieces)]
    assert held == [*pieces[:4], " walks", " walks"]


def test_a_run_is_read_and_its_model_built_anew(model, tmp_path):
    run = circuits.load_run(circuits.ARTIFACTS / "counter")
    assert run.settings["task"] == "counter"
    assert run.metrics[-1]["step"] == run.settings["steps"]
    names = ("kind", "width", "layers", "vocabulary", "context", "heads", "positions")
    fresh = circuits.new_model(**{name: run.settings[name] for name in names})
    assert [x.shape for x in fresh.parameters()] == [x.shape for x in model.parameters()]
    assert not torch.equal(fresh.W_E, model.W_E)
    with pytest.raises(InputError, match="not a run folder"):
        circuits.load_run(tmp_path)
    with pytest.raises(InputError, match="kind"):
        circuits.new_model("rnn", width=8, layers=1, vocabulary=3, context=4)


def run_from_the_manual(marker, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.S)
    (code,) = (block for block in blocks if marker in block)
    monkeypatch.chdir(tmp_path)
    exec(code.replace('"artifacts/', f'"{circuits.ARTIFACTS.as_posix()}/'), scope := {})
    return code, scope


@pytest.mark.pretrained
def test_the_manuals_hypothesis_gives_the_figures_in_its_comments(tmp_path, monkeypatch, capsys):
    code, _ = run_from_the_manual("study.patch(", tmp_path, monkeypatch)
    said = " ".join(re.findall(r"^print.*# (.*)", code, re.M))
    quoted, printed = (
        [*map(float, re.findall(r"\d\.\d+", text))] for text in (said, capsys.readouterr().out)
    )
    assert len(quoted) == 7
    assert printed == pytest.approx(quoted, abs=0.011)


def test_the_manuals_edit_costs_the_circuit_something(tmp_path, monkeypatch):
    _, scope = run_from_the_manual("circuit.without(", tmp_path, monkeypatch)
    study, circuit, smaller = (scope[name] for name in ("study", "circuit", "smaller"))
    assert (study.score(circuit) - study.score(smaller)).kl_removed.low > 0
    assert probes.Circuit.load(tmp_path / "scans" / "smaller.json") == smaller


def test_the_manual_lists_every_public_name():
    listed = (ROOT / "docs" / "python.md").read_text().partition("## Public API")[2]
    for package in (probes, circuits):
        for name in package.__all__:
            assert getattr(package, name) and f"`{package.__name__}.{name}" in listed
