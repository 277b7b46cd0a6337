"""The circuit search, on a circuit that is known, on models that have none, and as a command."""

import json

import numpy as np
import pytest
import torch

from circuits.models.loading.by_name import built_subject
from circuits.models.loading.subject import Subject
from circuits.models.small.ablated import Ablated
from circuits.models.small.architecture import untrained_twin
from circuits.models.small.forward import evaluate
from circuits.tasks.examples import Example, Target
from circuits.tasks.rows import counter_rows
from probes import circuit, find_circuit, scan, verify
from probes.engine import Donors, Intervention, make_engine
from probes.explain.logit_attribution import attribute
from probes.graph.sites import Component, Edge
from tests.reports import headline, render_page
from tests.support import own_task, random_transformer, rng
from trainers import train


def search(subject, **flags):
    return find_circuit(subject, level="nodes", examples=96, **flags)


def results_of(command, folder, flags):
    assert command.main([*flags.split(), "--out", str(folder)]) == 0
    return json.loads((folder / "results.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ablation", "scramble"), [("mean", None), ("mean", 1), ("resample", 2), ("zero", 3)]
)
def test_the_built_counter_gives_exactly_what_was_built(ablation, scramble):
    subject = built_subject(8, scramble)
    found = search(subject, ablation=ablation)
    assert set(found["circuit"]) == subject.expected[f"circuit/{ablation}"]
    assert set(found["edges"]["named"]) == subject.expected[f"edges/{ablation}"]
    assert [found["faithfulness"][k] for k in ("low", "high")] == pytest.approx([1, 1], abs=1e-4)
    assert max(each["faithfulness"]["mean"] for each in found["random_circuits"]) < 0.9
    assert found["removed"]["faithfulness"]["mean"] < 0.1
    assert found["attribution"]["sum"]["mean"] == pytest.approx(10, abs=1e-3)
    for variable, layer in (("bit", "L0H"), ("carry", "L1H")):
        swaps = found["interchange"]["variables"][variable]
        assert swaps["site"].startswith(layer)
        assert variable in found["nodes"][swaps["site"]]["variables"]
        assert {stratum["mean"] for stratum in swaps["by_stratum"].values()} == {1}
        assert all(control["accuracy"]["mean"] < 0.75 for control in swaps["controls"].values())
    assert found["nodes"]["L1MLP"]["computes"] == ["bit XOR carry"]


def test_an_untrained_model_has_no_circuit():
    built = built_subject(8)
    twin = untrained_twin(built.model, 0)
    found = search(Subject("untrained", twin, 17, "counter", built.fixed_options))
    assert found["circuit"] == []
    assert "skipped" in found["faithfulness"]
    assert headline(found).startswith("No circuit: the model does not do the task")
    assert "No circuit" in render_page(found)


@pytest.mark.parametrize("plain", [False, True])
def test_an_edge_into_values_by_hand(plain):
    model, targets = random_transformer(n_layers=2, dtype=torch.float64), (Target(3, 1, 2),)
    clean, corrupt = (1, 2, 3, 4), (1, 7, 3, 4)
    own, other = (model.run_with_cache(torch.tensor([row]))[1] for row in (clean, corrupt))
    read = own["resid_pre", 1] + (other["z", 0] - own["z", 0])[:, :, 2] @ model.W_O[0, 2]

    def new_values(values, hook):
        values[:, :, 1] = model.blocks[1].ln1(read) @ model.W_V[1, 1] + model.b_V[1, 1]

    hooks = [("blocks.1.attn.hook_v", new_values)]
    logits = model.run_with_hooks(torch.tensor([clean]), fwd_hooks=hooks)[0, -1].detach()
    edge = Intervention((Edge(Component.parse("L0H2"), Component.parse("L1H1"), "V"),))
    donors = Donors([Example(corrupt, targets)])
    found = make_engine(model, plain).sweep([Example(clean, targets)], [edge], donors)
    assert found.metric.item() == pytest.approx(float(logits[1] - logits[2]))


@pytest.mark.parametrize("norm", ["LN", "LNPre", "RMS", None])
def test_attributions_sum_to_the_logit_difference(norm):
    model, rows = random_transformer(normalization_type=norm), rng().integers(17, size=(5, 6))
    examples = [Example(tuple(row), (Target(5, 3, 4),)) for row in rows.tolist()]
    logits = model(torch.tensor(rows))[:, -1].detach()
    parts = attribute(make_engine(model), examples)
    np.testing.assert_allclose(sum(parts.values()), logits[:, 3] - logits[:, 4], atol=1e-3)


def test_held_components_in_the_quick_forward_are_those_of_hooks():
    model, random = random_transformer(d_vocab=3), torch.Generator().manual_seed(0)
    heads = torch.tensor([True, False, False, True]), torch.randn(13, 4, 8, generator=random)
    mlp = torch.tensor(True), torch.randn(13, 16, generator=random)
    held = Ablated(model, {("head", 0): heads, ("mlp", 1): mlp, ("head", 2): heads})
    rows = counter_rows(own_task("counter", bits=6), np.arange(64, dtype=np.uint64))
    torch.testing.assert_close(evaluate(held, rows), evaluate(held, rows, True), atol=1e-4, rtol=0)
    assert not torch.allclose(evaluate(held, rows), evaluate(model, rows), atol=0.01)


@pytest.mark.slow
def test_a_saved_circuit_is_accepted_by_ablation_and_verification(tmp_path):
    model = "--model counter-built --bits 8"
    found = results_of(circuit, tmp_path, f"{model} --examples 64 --level nodes")
    assert found["calibration"]["passed"]
    given = f"{model} --circuit {tmp_path / 'circuit.json'}"
    sets = results_of(scan, tmp_path / "scan", f"{given} --probes ablation --examples 32")
    sets = sets["probes"]["ablation"]["methods"]["mean"]["sets"]
    assert sets["all the rest"]["accuracy"]["mean"] == 1
    assert sets["circuit"]["accuracy"]["mean"] < 0.2
    assert results_of(verify, tmp_path / "all", given)["wrong"] == 0
    (tmp_path / "circuit.json").write_text('{"circuit": ["L0H0", "L0MLP", "L1MLP"]}')
    assert results_of(verify, tmp_path / "no carry", given)["wrong"] > 100


@pytest.mark.slow
def test_formation_over_snapshots(tmp_path):
    flags = (
        "--task counter --bits 7 --train-share 1 --steps 200 --batch-size 32 --width 32 --heads 2"
    )
    assert train.main([*flags.split(), "--snapshot-every", "100", "--out", str(tmp_path)]) == 0
    search = f"--model {tmp_path} --examples 64 --no-path-patching --no-subspaces"
    found = results_of(circuit, tmp_path / "out", search)
    first, _, last = points = found["formation"]["snapshots"]
    assert [point["step"] for point in points] == [0, 100, 200]
    assert first["accuracy"] < 0.2 < 0.5 < last["accuracy"]
    assert max(first["ablation"].values()) < 0.1 < 1 < max(last["ablation"].values())
    logged = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["weight_norm"] == pytest.approx(logged["weight_norm"], rel=1e-4)
    assert "over training" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("command", "flags", "content", "message"),
    [
        (circuit, "--examples 2", "", "--examples must be from 8"),
        (circuit, "--target 1.5", "", "--target must be"),
        (circuit, "--task parity", "", "cannot encode"),
        (scan, "--circuit FILE", "{", "cannot read"),
        (scan, "--circuit FILE", '{"circuit": []}', "holds no circuit"),
        (scan, "--circuit FILE", '{"circuit": ["L9H0"]}', "has no L9H0"),
        (verify, "--circuit FILE", '{"format": 2, "circuit": ["L0H0"]}', "format 2"),
        (verify, "--circuit FILE", '{"ablation": "resample", "circuit": ["L0H0"]}', "mean or zero"),
    ],
)
def test_bad_input(command, flags, content, message, tmp_path, capsys):
    (tmp_path / "c.json").write_text(content)
    flags = flags.replace("FILE", str(tmp_path / "c.json")).split()
    assert command.main(["--model", "counter-built", *flags, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
