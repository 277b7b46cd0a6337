"""Explanations of the hand-built counter, whose true account is known from its construction."""

import re
from itertools import product
from pathlib import Path

import pytest

from circuits import Prompt, TextTask
from circuits.models.loading.by_name import built_subject
from circuits.models.loading.subject import Subject
from circuits.models.small.architecture import untrained_twin
from circuits.models.small.built_counter import build_counter
from circuits.support.errors import InputError
from probes import Circuit, Results, Study, find_circuit
from probes.explain.bench import Bench
from probes.explain.pipeline import _sides
from probes.study.halves import Halves
from tests.support import random_transformer

EXPLAINED = True
BITS = 8
EVERYTHING = [f"L{layer}{part}" for layer in (0, 1) for part in ("H0", "H1", "H2", "H3", "MLP")]
NEEDED = Circuit(["L0H0", "L0MLP", "L1H0", "L1MLP"])


@pytest.fixture(scope="module")
def study():
    return Study(built_subject(BITS), examples=48)


@pytest.mark.parametrize("scramble", [None, 3])
def test_the_built_counter_is_explained_as_it_was_built(scramble):
    heads = build_counter(BITS, scramble).heads
    found = Study(built_subject(BITS, scramble), examples=48).explain(Circuit(EVERYTHING))
    lookup, carry = (f"{heads[role]} @ last" for role in ("lookup", "carry"))
    carried = {name: set(part.carries) for name, part in found.parts.items() if part.carries}
    assert carried == {
        lookup: {"bit"},
        carry: {"carry"},
        "L0MLP @ after source": {"carry"},  # it marks the zeros among the lower bits
        "L0MLP @ other": {"carry"},
        "L1MLP @ last": {"bit", "carry"},
    }
    assert {str(part.component) for part in found.parts.values()} == set(EVERYTHING)
    assert found.holds and found.kl_removed.mean == pytest.approx(1, abs=1e-3)
    assert found.shuffled.mean < 0.5

    looks = found.parts[lookup].looks
    assert looks.holds and (looks.rule.kind, looks.rule.detail) == ("distance", BITS)
    assert found.parts[carry].keys.variables == ["carry"]
    xor = found.parts["L1MLP @ last"]
    assert xor.opened.holds
    assert {str(neuron.site): neuron.gate for neuron in xor.opened.neurons} == {
        "L1N0": "bit AND NOT carry",
        "L1N1": "NOT bit AND carry",
    }
    assert xor.writes.promoted["0, 1"] == ["1"] and xor.writes.promoted["0, 0"] == ["0"]


def test_a_wrong_claim_of_ones_own_fails_and_is_named(study):
    claims = {"L0H0 @ last": "carry", "L0H0": "bit"}  # the one with a place wins there
    found = study.explain(NEEDED, carries=claims, looks_for={"L0H0": BITS - 1})
    part = found.parts["L0H0 @ last"]
    assert (part.given, part.carries, part.output.holds) == (True, ["carry"], False)
    assert part.looks.given and not part.looks.holds
    assert not found.holds and found.failures == ["L0H0 @ last"]


def test_the_manuals_example_prints_what_it_says(capsys):
    manual = (Path(__file__).parents[3] / "docs" / "explanations.md").read_text()
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    printed = capsys.readouterr().out
    assert "the token 8 back" in printed and printed.endswith("False ['L0H0 @ last']\nTrue\n")


def test_a_rule_that_picks_no_token_never_holds(study):
    found = study.explain(NEEDED, looks_for={"L1H0 @ last": ["no such token"]})
    looks = found.parts["L1H0 @ last"].looks
    assert looks.attention.mean == 0 and not looks.holds


def test_a_right_claim_of_ones_own_holds(study):
    found = study.explain(NEEDED, carries={"L0H0 @ last": ["bit"]}, looks_for={"L0H0": "source"})
    part = found.parts["L0H0 @ last"]
    assert found.holds and part.output.holds and part.looks.holds
    assert not found.held_out and "held-out" not in str(found)  # nothing records who chose it
    assert part.output.at_stake.mean > 0.5 and part.output.lost.mean < 1e-3


def test_the_neurons_that_it_names_can_stand_for_their_mlp(study):
    neurons = [x.site for x in study.explain(NEEDED).parts["L1MLP @ last"].opened.neurons]
    assert study.score(NEEDED.plus(neurons)).kl_removed.mean == pytest.approx(1, abs=1e-3)
    assert study.score(NEEDED.plus(neurons[0])).kl_removed.mean < 0.9


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"carries": {"L0H0": "bits"}}, "unknown variable 'bits'"),
        ({"carries": {"L0H0 @ lost": "bit"}}, "unknown part"),
        ({"carries": {"L1H3": "bit"}}, "unknown part"),
        ({"carries": ["bit"]}, "takes a dictionary"),
        ({"carries": {"L0H0": 3}}, "takes text"),
        ({"looks_for": {"L0H0": -1}}, "a distance of 0 or more"),
        ({"looks_for": {"L0H0": []}}, "a list of tokens"),
        ({"looks_for": {"L1MLP": "source"}}, "not a head"),
        ({"looks_for": {"L0H0": "biggest"}}, "unknown place or rule"),
    ],
)
def test_a_claim_that_makes_no_sense_is_refused(study, claims, message):
    with pytest.raises(InputError, match=message):
        study.explain(NEEDED, **claims)


def test_no_prompt_both_chooses_and_tests_the_claims(study):
    bench = Bench(study, NEEDED)
    for seen in (None, Halves.at_random(study.paired, "corrupt").seen):
        sides = [{x.tokens for x in side.stage.examples} for side in _sides(bench, seen)]
        assert min(map(len, sides)) >= 8 and sides[0].isdisjoint(sides[1])


def test_a_pretrained_model_on_a_built_in_task_gets_few_prompts(tiny_folder):
    bench = Bench(Study(tiny_folder, "addition", examples=128), Circuit(["L0H0", "L0MLP"]))
    assert [len(side.rows) for side in _sides(bench, None)] == [24, 48]


def test_an_explanation_that_fails_costs_no_results(monkeypatch):
    monkeypatch.setattr("probes.search.pipeline.explain", lambda *arguments: [][0])
    found = find_circuit(built_subject(BITS), evaluate=Circuit(["embed -> L0MLP"]), examples=16)
    assert found["explanation"] == {"skipped": "it failed: list index out of range"}
    assert "mean" in found["kl_removed"]


def test_a_circuit_that_does_nothing_has_no_explanation(study):
    with pytest.raises(InputError, match="no explanation"):
        study.explain(Circuit(["L0H2", "L1H1"]))


def test_an_untrained_model_has_no_explanation():
    built = built_subject(BITS)
    twin = Subject("untrained", untrained_twin(built.model, 0), 17, "counter", built.fixed_options)
    with pytest.raises(InputError, match="does not do the task"):
        Study(twin, examples=48).explain(NEEDED)


class CoinFlips(TextTask):
    name = "coin-flips"
    symbols = tuple("abcd")

    @staticmethod
    def prompt(word):
        heads = sum(ord(letter) * 7**at for at, letter in enumerate(word)) ** 2 % 101 % 2
        return Prompt(list(word), "ab"[heads], sources=[0], variables={"first": word[0]})

    def pair(self, rng):
        return tuple(self.prompt(rng.choice(self.symbols, 5)) for _ in range(2))

    def every_prompt(self):
        yield from map(self.prompt, product(self.symbols, repeat=5))


def test_labels_by_coin_flip_have_no_explanation():
    with pytest.raises(InputError, match="does not do the task"):
        Study(random_transformer(d_vocab=4), CoinFlips(), examples=64).explain(NEEDED)


@pytest.mark.slow
def test_a_direction_is_sought_in_the_parts_that_carry_its_variable():
    found = find_circuit(built_subject(BITS), level="nodes", examples=48)
    bit = found["interchange"]["variables"]["bit"]
    assert bit["holds"] and bit["site"] == "L0H0"
    assert "L0H0" in bit["sites_tried"] and "L1H0" not in bit["sites_tried"]


@pytest.mark.slow
def test_a_search_stores_its_explanation(tmp_path, no_figures):
    flags = {"examples": 128, "ablation": "mean", "method": "eap-ig"}
    find_circuit(built_subject(BITS), **flags).save(tmp_path)
    stored = Results.load(tmp_path)["explanation"]
    assert stored["held_out"]
    assert stored["parts"]["L0H0 @ last"]["carries"] == ["bit"]
    assert stored["kl_removed"]["low"] > 0.99 > stored["shuffled"]["high"]
