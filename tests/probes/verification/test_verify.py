"""Verification, on models whose mistakes are known."""

import json

import pytest
import torch
from scipy.stats import binom
from torch import nn

from circuits.models.loading.by_name import built_subject
from circuits.models.loading.subject import Subject
from circuits.support.errors import InputError
from probes import verify_model
from probes.verify import main
from tests.reports import headline, screen_text
from trainers import train


class Cheat(nn.Module):
    """Answers by a Python rule."""

    def __init__(self, rule):
        super().__init__()
        self.rule, self.unused = rule, nn.Parameter(torch.zeros(1))

    def forward(self, tokens):
        return nn.functional.one_hot(torch.tensor([self.rule(row) for row in tokens.tolist()]), 17)


def counter(bits, wrong):
    def rule(row):
        state = int("".join(map(str, row[:bits])), 2)
        return [0] * bits + [*map(int, f"{(state + 1) % 2**bits ^ wrong(state):0{bits}b}")]

    return Subject("cheat", Cheat(rule), 200, "counter", {"bits": bits})


def verify(subject, **flags):
    return verify_model(subject, **flags)


def test_every_state_is_checked_once():
    seen = []
    found = verify(counter(14, lambda state: seen.append(state) or 4 * (state in (0, 11, 16_383))))
    assert sorted(seen) == list(range(2**14))
    assert (found["states"], found["wrong"], found["exhaustive"]) == (2**14, 3, True)
    wrong = {
        k: [e["state"] for e in s["examples"]] for k, s in found["by_stratum"].items() if s["wrong"]
    }
    assert wrong == {"0": [0], "2": [11], "14": [16_383]}
    assert [at["bit"] for at in found["by_position"] if at["accuracy"] < 1] == [2]
    shown = "wrong on 00000000001011\n  right  00000000001100\n  model  00000000001000"
    assert shown in screen_text(found)


def test_a_counter_without_a_carry_head():
    subject = built_subject(10)
    assert verify(subject)["wrong"] == 0
    subject.model.blocks[1].attn.W_O.data[0] = 0  # it now copies N
    found = verify(subject)
    assert found["wrong"] == 1024
    assert [at["accuracy"] for at in found["by_position"]] == [1 - 2**-k for k in range(9, -1, -1)]


@pytest.mark.parametrize("bits", [40, 64])
def test_a_large_space_is_sampled_with_a_bound(bits):
    found = verify(counter(bits, lambda state: state % 8 == 3), samples=4000)
    assert (found["states"], found["exhaustive"], found["space"]) == (4000, False, 2**bits)
    assert found["wrong_share"]["mean"] == pytest.approx(1 / 8)
    assert 1 / 8 < found["wrong_share"]["upper_bound"] < 0.25
    assert found["by_position"][-1] == {"bit": 0, "accuracy": pytest.approx(7 / 8)}
    assert "a sample" in headline(found)


def test_parity_errors_by_last_digit_and_length():
    def rule(row):
        digits = [token - 2 for token in row if 2 <= token < 12]
        # Row padding is token 0, so `digits` is the number itself.
        return [int(digits[-1] % 2 == 0 or (digits[-1] == 7 and len(digits) > 9))] * len(row)

    found = verify(Subject("cheat", Cheat(rule), 256, "parity", {"digits": 18}), samples=2000)
    assert found["wrong"] == pytest.approx(2000 / 20, abs=30)
    assert found["wrong"] == found["odd_called_even"] == found["by_last_digit"]["7"]["wrong"]
    assert found["wrong"] == found["by_length"]["10-18"]["wrong"]
    assert sum(found["by_last_digit"][d]["states"] for d in "02468") == 1000
    assert {s["states"] for s in found["length_sweep"]["by_stratum"].values()} == {40}
    clean = verify(Subject("cheat", Cheat(rule), 256, "parity", {"digits": 9}), samples=1000)
    assert clean["wrong_share"]["upper_bound"] == pytest.approx(1 - 0.05 ** (1 / 1000))


def test_modular_sums_are_listed_or_sampled():
    def rule(row):
        return [(row[0] + row[2] + (row[0] == 3)) % 15] * len(row)

    subject = Subject("cheat", Cheat(rule), 8, "modular", {"modulus": 15})
    found = verify(subject)
    assert (found["states"], found["wrong"], found["exhaustive"]) == (225, 15, True)
    assert found["examples"] == [f"3 + {b}" for b in range(10)]
    found = verify(subject, max_states=1, samples=3000)
    assert (found["states"], found["space"], found["exhaustive"]) == (3000, 225, False)
    assert found["wrong_share"]["mean"] == pytest.approx(1 / 15, abs=0.015)
    bound = binom.cdf(found["wrong"], 3000, found["wrong_share"]["upper_bound"])
    assert bound == pytest.approx(0.05)


@pytest.mark.parametrize("flag", ["samples", "seed", "max_states"])
def test_a_flag_that_plays_no_part_is_refused(flag):
    task, options = ("parity", {"digits": 4}) if flag == "max_states" else ("counter", {"bits": 4})
    with pytest.raises(InputError, match=f"--{flag.replace('_', '-')} does not apply"):
        verify(Subject("never run", Cheat(None), 256, task, options), **{flag: 200})


def test_the_command_at_another_width(tmp_path, capsys):
    arguments = ["--model", "counter", "--bits", "25", "--samples", "500", "--out", str(tmp_path)]
    assert main(arguments) == 0
    found = json.loads((tmp_path / "results.json").read_text())
    assert (found["format"], found["states"], len(found["by_position"])) == (1, 500, 25)
    assert "trained at 20 bits" in capsys.readouterr().out


def test_refusals(tiny_folder, tmp_path, capsys):
    learned = tmp_path / "learned"
    train.main(f"--task counter --bits 4 --positions learned --steps 1 --out {learned}".split())
    for flags, message in (
        ([str(tiny_folder)], "is not a run folder"),
        (["parity", "--bits", "8"], "--bits does not apply"),
        ([str(learned), "--bits", "5"], "beyond the model's context"),
        (["counter", "--samples", "0"], "--samples"),
        (["countr"], "Did you mean 'counter'? Give a shipped model or a run folder."),
    ):
        capsys.readouterr()
        assert main(["--model", *flags, "--out", str(tmp_path / "out")]) == 2
        assert message in capsys.readouterr().err
