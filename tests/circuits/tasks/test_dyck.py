"""Dyck's prompts, against a bracket matcher that works by deleting closed pairs."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits.support.errors import InputError
from circuits.tasks.dyck import Brackets
from tests.support import own_task, rng

CLOSER = dict(["()", "[]", "{}", "<>"])


def still_open(text):
    """The brackets that are left unmatched, each with its position."""
    left = list(enumerate(text))
    while pairs := [i for i in range(len(left) - 1) if CLOSER.get(left[i][1]) == left[i + 1][1]]:
        del left[pairs[0] : pairs[0] + 2]
    return left


def is_valid(text, depth):
    prefixes = [still_open(text[:end]) for end in range(1, len(text) + 1)]
    bounded = all(len(left) <= depth and all(x in CLOSER for _, x in left) for left in prefixes)
    return bounded and bool(prefixes[-1])


def text_of(prompt):
    return "".join(prompt.pieces).replace(" ", "")[1:]


def test_every_prompt_is_listed_once_and_can_be_drawn():
    task, random = Brackets(2, 2, 5), rng()
    words = ("".join(each) for n in range(1, 6) for each in product("()[]", repeat=n))
    valid = sorted(word for word in words if is_valid(word, 2))
    assert sorted(map(text_of, task.every_prompt())) == valid
    assert {text_of(each) for _ in range(1500) for each in task.pair(random)} == set(valid)


@given(st.integers(2, 4), st.integers(1, 6), st.integers(0, 12), st.integers(0, 999))
def test_answers_sources_depths_and_edits(kinds, depth, more, seed):
    task = Brackets(kinds, depth, depth + more)
    for name, prompts in {"matching pair": task.pair(rng(seed)), **task.edits(rng(seed))}.items():
        for prompt in prompts:
            text = text_of(prompt)
            assert is_valid(text, depth) and len(text) <= depth + more
            *outer, (at, opener) = still_open(text)
            assert (prompt.answer, prompt.sources) == (" " + CLOSER[opener], [at + 1])
            assert (prompt.stratum, prompt.variables) == (len(outer) + 1, {"opener": opener})
        changed = sum(a != b for a, b in zip(*map(text_of, prompts), strict=True))
        assert changed == (2 if "closed" in name else 1)
        assert (prompts[0].answer != prompts[1].answer) == ("matching" in name)


@pytest.mark.parametrize("options", [{"brackets": 5}, {"depth": 0}, {"depth": 5, "length": 4}])
def test_impossible_settings_are_refused(options):
    with pytest.raises(InputError, match="must be from"):
        own_task("dyck", **options)
