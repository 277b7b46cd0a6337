"""The steps' two forms, and the search on rules whose answers plain Python gives."""

import ast
from itertools import permutations, product
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from probes.programs import answers, steps
from probes.programs.candidates import Candidates
from probes.programs.prompts import NONE, Alphabet, Prompts
from probes.programs.search import best_program
from probes.programs.source import written
from probes.programs.steps import LAST, START, Place

SYMBOLS = ["0", "1", "-2", "a", 'b"""\n', "'); import os #\\", "\u202e{é}"]
TOKEN = st.integers(0, len(SYMBOLS) - 1)
SMALL = st.integers(-1, 4)
PLACE = st.builds(Place, st.sampled_from([START, LAST, 0, 3]), st.integers(-3, 4))
AT = st.builds(steps.At, PLACE)
MARK = st.one_of(
    st.builds(steps.Among, st.tuples(TOKEN, TOKEN), st.integers(0, 2), st.none() | TOKEN),
    st.builds(steps.Versus, st.sampled_from(["==", "!=", "<", ">"]), st.integers(1, 7)),
    st.builds(steps.Repeated),
    st.builds(steps.Outnumber, st.tuples(TOKEN, TOKEN)),
    st.builds(
        steps.Matches,
        st.builds(steps.Earlier, st.integers(0, 2)),
        AT,
        st.sampled_from(["==", "!="]),
    ),
)
SUMMARY = st.sampled_from(get_args(steps.Summary))
OFFSETS = st.dictionaries(st.just(NONE) | TOKEN, st.integers(0, 5)).map(lambda x: (*x.items(),))
READ = st.one_of(
    AT,
    st.builds(steps.Pointed, AT, OFFSETS, st.sampled_from([START, LAST])),
    *[st.builds(steps.Scan, SUMMARY, PLACE, PLACE, st.none() | MARK, st.integers(1, 2))] * 4,
)
JOINED = st.builds(steps.Combined, st.sampled_from(["==", "<", "+", "-", "*"]), READ, READ).filter(
    lambda x: x.left.gives == x.right.gives
)
VARIABLE = READ | JOINED | st.just(steps.POSITION) | st.builds(steps.Again, READ)


@st.composite
def programs(draw, depth=2):
    of = draw(VARIABLE)
    values = draw(st.sets(st.integers(0, 1) if of.gives == "flag" else SMALL, min_size=1))
    if depth and draw(st.booleans()):
        among = () if draw(st.booleans()) else (*values,)[: 1 if of.gives == "flag" else 3]
        test = answers.Test(of, among, draw(SMALL))
        return answers.Branch(test, draw(programs(depth - 1)), draw(programs(depth - 1)))
    if of.gives != "flag" and draw(st.booleans()):
        return answers.Copied(
            of, draw(st.sampled_from([None, 2])) if of.gives == "number" else None
        )
    keys = [*values][: 1 if of.gives == "flag" else 4]
    return answers.Table(of, tuple((key, draw(TOKEN)) for key in keys), draw(TOKEN))


def as_prompts(words, symbols):
    longest = max(map(len, words))
    rows = [[*map(symbols.index, word), *[NONE] * (longest - len(word))] for word in words]
    return Prompts(Alphabet(symbols), np.array(rows).T)


RNG = np.random.default_rng(0)
WORDS = [[SYMBOLS[k] for k in RNG.integers(7, size=RNG.integers(1, 7))] for _ in range(60)]


@settings(max_examples=200)
@given(programs(), st.booleans(), st.sampled_from(["bit", "if", "token", "a b", "x\n", "é"]))
def test_the_text_answers_as_the_arrays_do_whatever_the_symbols(program, every_line, wish):
    prompts = as_prompts(WORDS, SYMBOLS)
    named = [x for x in answers.variables(program) if every_line or x.role == "read"]
    comments, wishes = dict.fromkeys([*named, program], "L0H0"), dict.fromkeys(named, wish)
    source = written(program, prompts.alphabet, comments, wishes)
    given = map(source.load(), WORDS)
    assert [SYMBOLS.index(x) if x in SYMBOLS else NONE for x in given] == [*prompts.of(program)]
    assert source.text.isascii()
    assert not any(isinstance(node, ast.Import) for node in ast.walk(ast.parse(source.text)))


@given(programs())
def test_a_journal_gives_back_the_program_that_it_was_given(program):
    adapter = TypeAdapter(answers.Program)
    assert adapter.validate_python(adapter.dump_python(program, mode="json")) == program


def words(letters, length, end="="):
    return [[*word, *end] for word in product(letters, repeat=length)]


def searched(words, given):
    symbols = sorted({symbol for word in words for symbol in word} | set(given))
    prompts, tokens = as_prompts(words, symbols), np.array([*map(symbols.index, given)])
    program = best_program(prompts, tokens, Candidates(prompts, []), [steps.CURRENT])
    comments = dict.fromkeys([*answers.variables(program), program], "")
    return program, written(program, prompts.alphabet, comments).load()


PAIRS = [
    [*(x for pair in zip(keys, values, strict=True) for x in pair), key]
    for keys, values in product(permutations("abc"), product("012", repeat=3))
    for key in keys
]
SUMS = [[a, sign, b, "="] for a, sign, b in product("0123456", "+-", "0123456")]
OPEN = [
    [*word]
    for word in product("([.", repeat=6)
    if all(2 * word[:end].count(".") < end for end in range(1, 7))
]


def innermost(word):
    stack = []
    for symbol in word:
        stack.pop() if symbol == "." else stack.append(symbol)
    return stack[-1]


RULES = {
    "the innermost open bracket": (OPEN, innermost),
    "an operator": (SUMS, lambda w: str((int(w[0]) + int(w[1] + w[2])) % 7)),
    "the value of a key": (PAIRS, lambda w: w[w.index(w[-1]) + 1]),
    "a sum's remainder": (words("01234", 4), lambda w: str(sum(map(int, w[:4])) % 5)),
    "two lookups": (words("0123", 5, ""), lambda w: w[int(w[int(w[4])])]),
    "where the largest is": (words("0123", 4), lambda w: str(w.index(max(w[:4])))),
    "a palindrome": (words("abc", 6), lambda w: "ny"[w[:6] == w[5::-1]]),
    "a rule with an exception": (words("abcd", 5), lambda w: "d" if w[0] == w[1] == "a" else w[3]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_a_rule_is_found_that_holds_on_prompts_that_the_search_did_not_see(name):
    every, rule = RULES[name]
    seen = [every[k] for k in np.random.default_rng(0).permutation(len(every))[: -len(every) // 5]]
    program, predict = searched(seen, [*map(rule, seen)])
    assert [*map(predict, every)] == [*map(rule, every)]
    assert answers.entries(program) <= 5


def test_random_answers_are_not_learned_by_heart():
    every = words("abcd", 4)
    given = np.random.default_rng(0).choice(["x", "y"], len(every)).tolist()
    program, predict = searched(every, given)
    assert answers.entries(program) <= 16
    assert sum(predict(word) != x for word, x in zip(every, given, strict=True)) > 50
