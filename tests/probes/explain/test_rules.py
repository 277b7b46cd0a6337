"""The rules for where a head looks, and the mixing of prompts, against cases worked by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits.tasks.examples import Example, Target
from probes.explain import rules, together
from probes.explain.variables import Known, Table, Variables
from probes.results.account import Rule
from tests.support import rng


def glance(text, looks_at=0):
    texts = text.split()
    tokens, at = tuple(map(texts.index, texts)), len(texts) - 1
    example = Example(tokens, (Target(at, 0, 1),), spans=(("name", (1, 2)),))
    return rules.Glance(example, texts, at, np.eye(len(texts))[looks_at])


@pytest.mark.parametrize(
    ("kind", "detail", "positions"),
    [
        ("earlier copy", None, [1, 4]),
        ("after earlier copy", None, [2, 5]),
        ("largest", None, [3]),  # 10 is more than 9 as a number, and less as text
        ("smallest", None, [5]),
        ("distance", 2, [4]),
        ("distance", 7, []),
        ("place", "name", [1, 2]),
        ("tokens", ("9", "the"), [0, 2]),
    ],
)
def test_a_rule_picks_its_tokens(kind, detail, positions):
    assert rules.targets(Rule(kind=kind, detail=detail), glance("the x 9 10 x 3 x")) == positions


@pytest.mark.parametrize(("pick", "kind"), [(np.argmin, "smallest"), (np.argmax, "largest")])
def test_a_head_that_follows_a_value_is_not_taken_for_one_that_follows_a_position(pick, kind):
    rows = [rng(seed).permutation(9)[:5] for seed in range(30)]
    glances = [glance(" ".join([*map(str, row), "="]), pick(row)) for row in rows]
    assert rules.ranked(rules.candidates(glances, ["name"]), glances)[0] == Rule(kind=kind)


NAMES = ["Ann", "Bob", "Cat", "Dan"]
VARIABLES = Variables(
    [
        Table({"who": NAMES, "sex": list("fmfm"), "species": ["human"] * 4}, 4, NAMES),
        Table({"whom": NAMES}, 4, NAMES),
        Table({"verb": ["sees", "meets", "calls"], "tense": list("aab")}, 3),
    ],
    [],
    write=None,
)


def test_a_variable_brings_those_that_it_settles_and_a_constant_is_none():
    assert VARIABLES.known(["who"]) == {"who", "sex"}
    assert VARIABLES.fewest(VARIABLES.known(["who", "sex", "tense"])) == ["tense", "who"]
    assert "species" not in VARIABLES.names


@given(st.sets(st.sampled_from(VARIABLES.names)), st.integers(0, 10**6))
def test_a_mixed_prompt_keeps_what_is_known_and_repeats_no_word(names, seed):
    draws, known = rng(seed), VARIABLES.known(names)
    start, second = VARIABLES.drawn(draws), VARIABLES.drawn(draws)
    first = VARIABLES.mixed(start, start, Known(), draws)
    mixed = VARIABLES.mixed(first, second, known, draws)
    assert all(VARIABLES.value(name, mixed) == VARIABLES.value(name, first) for name in known)
    assert mixed[0] != mixed[1]
    if known.isdisjoint({"verb", "tense"}):
        assert mixed[2] == second[2]


def test_shuffling_deals_the_same_claims_to_other_parts():
    claims = {part: Known([name]) for part, name in enumerate("abcd")}
    dealt = together.misdealt(claims, rng())
    assert sorted(map(sorted, dealt.values())) == [["a"], ["b"], ["c"], ["d"]]
    assert all(dealt[part] != claims[part] for part in claims)
