"""Addition, parity and induction, checked by reading their prompts back."""

import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits.support.errors import InputError, Unavailable
from circuits.tasks.addition import Addition
from circuits.tasks.encoding import Tokenized
from circuits.tasks.induction import Induction
from circuits.tasks.parity import Parity
from tests.support import own_task, rng, text

seeds = st.integers(0, 1000)


def operands(task, example):
    line = text(task, example).split("\n")[-1].replace(" ", "")
    return tuple(map(int, re.match(r"(\d+)\+(\d+)=", line).groups()))


def answer(task, example):
    return task.encoding.decode([example.targets[0].answer])[0].strip()


@given(st.integers(2, 7), seeds)
def test_sums_are_right_carry_and_keep_their_width(digits, seed):
    task = own_task("addition", digits=digits)
    for example in task.sample(8, rng(seed)):
        a, b = operands(task, example)
        assert text(task, example) == f"{a}+{b}={a + b}"
        assert len(str(a)) == len(str(b)) == len(str(a + b)) == digits
        lost = sum(map(int, f"{a}{b}")) - sum(map(int, str(a + b)))
        assert example.stratum == lost // 9 >= 1  # each carry takes 9 from the digit sum
        assert [t.sources for t in example.targets] == [(i, digits + 1 + i) for i in range(digits)]


@given(st.integers(2, 6), seeds)
def test_addition_pairs_flip_only_the_carry_into_the_tens(digits, seed):
    task = own_task("addition", digits=digits)
    for pair in task.pairs(8, rng(seed))["carry"]:
        (a, b), (c, d) = operands(task, pair.clean), operands(task, pair.corrupt)
        assert np.not_equal(pair.clean.tokens, pair.corrupt.tokens).sum() == 1
        assert (a // 10, b // 10, (a + b) // 100) == (c // 10, d // 10, (c + d) // 100)
        assert a % 10 + b % 10 >= 10 > c % 10 + d % 10
        (target,) = pair.clean.targets
        assert (target.answer, target.rival) == ((a + b) // 10 % 10, (c + d) // 10 % 10)


def test_addition_tables_fill_every_cell_evenly():
    task, cells = own_task("addition"), Counter()
    for example in task.table_examples(200, rng()):
        a, b = operands(task, example)
        cell = (a % 10 + b % 10 >= 10, a // 10 % 10 + b // 10 % 10 >= 9)
        assert example.targets[0].variables == {"carry_in": cell[0], "sum_ge_9": cell[1]}
        cells[cell] += 1
    assert list(cells.values()) == [50] * 4
    # No carry leaves the top column, and only 55 x 8 two-digit sums have 9 there.
    drawn = own_task("addition", digits=2).table_examples(1500, rng())
    cells = Counter(tuple(example.targets[0].variables.values()) for example in drawn)
    assert set(cells) == {(0, 0), (0, 1), (1, 0)} and 400 < cells[0, 1] <= 440


def true_answer(task, example):
    if task.name == "addition":
        return str(sum(operands(task, example)) // 10 % 10)
    if task.name == "parity":
        return str(int(re.search(r"\d+", text(task, example))[0]) % 2 == 0).lower()
    return str(int(text(task, example).split("#")[0], 2) + 1 >> task.target_bit & 1)


@pytest.mark.parametrize("name", ["addition", "counter", "parity"])
@given(seed=seeds)
def test_only_the_opposite_edit_changes_the_answer(name, seed):
    task = own_task(name)
    edits = task.counterfactuals(4, rng(seed))
    assert len(edits.families) == 4
    for family_name, family in edits.families.items():
        for base, edited in zip(family.bases, family.edited, strict=True):
            assert base.tokens != edited.tokens
            assert answer(task, edited) == true_answer(task, edited)
            changed = true_answer(task, base) != true_answer(task, edited)
            assert changed == (family_name == "last_digit_opposite")
    for group in edits.sweep:
        assert len(group) == (2 if name == "counter" else 10)
        for digit, example in enumerate(group):
            assert task.encoding.decode([example.tokens[example.digits[-1]]]) == [str(digit)]
            assert answer(task, example) == true_answer(task, example)


def test_parity_has_the_papers_vocabulary_and_template():
    task = own_task("parity")
    example = task.example([4, 0, 7])
    assert len(task.symbols) == 17
    expected = "<|im_start|><|im_end|><|im_start|>user407<|im_end|><|im_start|>assistant"
    assert text(task, example) == expected
    assert (example.targets[0].query, example.targets[0].sources) == (9, (6,))
    assert answer(task, example) == "false"
    assert len(task.example([1] * task.digits).tokens) == 256


def test_references_match_each_examples_length():
    task = own_task("parity")
    examples = task.sample(100, rng())
    references = task.references(examples, rng(1))
    assert [len(r.tokens) for r in references] == [len(e.tokens) for e in examples]
    assert sum(r.tokens == e.tokens for r, e in zip(references, examples, strict=True)) <= 1


def test_an_induction_source_follows_the_querys_first_copy():
    task = own_task("induction", length=6)
    (example,) = task.sample(1, rng())
    assert len(example.targets) == 5
    for target in example.targets:
        assert target.sources == (example.tokens.index(example.tokens[target.query]) + 1,)
        assert example.tokens[target.sources[0]] == target.answer
        assert target.rival not in example.tokens
    with pytest.raises(Unavailable):
        task.table_examples(8, rng())


@pytest.mark.pretrained
class TestThroughPythiasTokenizer:
    problem = ((8, 5), (2, 4), (1, 3))

    @pytest.mark.parametrize("bos", [False, True])
    def test_positions_come_from_the_tokens(self, pythia_tokenizer, bos):
        task = Addition(Tokenized(pythia_tokenizer, 2048, bos))
        example = task.example(list(self.problem))
        tokens = task.encoding.decode(example.tokens)
        assert "".join(tokens).removeprefix("<|endoftext|>" * bos) == (
            "8 3 + 2 9 = 1 1 2\n5 6 + 1 8 = 7 4\n1 0 + 2 5 = 3 5\n9 9 + 1 1 = 1 1 0\n"
            "4 2 + 5 3 = 9 5\n1 2 8 + 3 4 5 = 4 7 3"
        )
        read = [[tokens[i].strip() for i in (*t.sources, t.query + 1)] for t in example.targets]
        assert read == [["1", "3", "4"], ["2", "4", "7"], ["8", "5", "3"]]

    def test_undelimited_numbers_are_single_tokens(self, pythia_tokenizer):
        task = Addition(Tokenized(pythia_tokenizer, 2048, False), prompt_format="compact")
        example = task.example(list(self.problem))
        tokens, (target,) = task.encoding.decode(example.tokens), example.targets
        assert tokens[-5:] == ["128", "+", "345", "=", "473"]  # the paper's Table 3
        assert [tokens[i] for i in target.sources] == ["128", "345"]
        assert task.encoding.decode([target.rival]) == ["463"]
        pairs = task.pairs(100, rng())["carry"]
        assert all(len(pair.clean.tokens) == len(pair.corrupt.tokens) for pair in pairs)
        targets = [t for e in task.sample(300, rng()) + [p.clean for p in pairs] for t in e.targets]
        texts = [task.encoding.decode([target.answer, target.rival]) for target in targets]
        assert all(answer != rival for answer, rival in texts)
        alike = [len(answer) == len(rival) for answer, rival in texts]
        assert all(alike[-100:])  # the pairs
        assert np.mean(alike) > 0.9  # a few sums split in a way that no other digit keeps

    def test_few_shot_parity(self, pythia_tokenizer):
        task = Parity(Tokenized(pythia_tokenizer, 2048, False))
        example = task.example([3, 8])
        assert text(task, example).endswith("is even\nNumber: 3 8 is")
        assert task.encoding.decode([example.tokens[example.targets[0].sources[0]]]) == [" 8"]
        assert answer(task, example) == "even"

    def test_a_long_prompt_is_refused_not_cut(self, pythia_tokenizer):
        with pytest.raises(InputError, match=r"50 tokens is beyond .* 40"):
            Induction(Tokenized(pythia_tokenizer, 40, False)).sample(1, rng())
