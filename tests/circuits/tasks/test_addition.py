"""Addition's prompt formats, columns and kinds of pair, checked by reading the prompts back."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from circuits.runs.folder import RunConfig
from circuits.support.errors import InputError, Unavailable
from circuits.tasks.addition import Addition
from circuits.tasks.encoding import Tokenized
from tests.support import own_task, rng, text
from tests.tiny_models import byte_tokenizer
from trainers.plan import make_plan
from trainers.settings import TrainSettings

seeds = st.integers(0, 2**32)
widths_and_columns = st.integers(2, 6).flatmap(
    lambda n: st.tuples(st.just(n), st.integers(0, n - 1))
)


@pytest.fixture(scope="module")
def encoding(tmp_path_factory):
    byte_tokenizer(folder := tmp_path_factory.mktemp("tokenizer"))
    return Tokenized(AutoTokenizer.from_pretrained(folder), 2048, False)


def operands(task, example):
    return tuple(map(int, re.match(r"(\d+)\+(\d+)=", text(task, example)).groups()))


def digit(number, column):
    return number // 10**column % 10


def carry_into(column, a, b):
    return a % 10**column + b % 10**column >= 10**column


def require_scored_on(column, task, example):
    a, b = operands(task, example)
    assert len(str(a)) == len(str(b)) == len(str(a + b)) == task.digits
    assert text(task, example) == f"{a}+{b}={str(a + b)[: task.digits - 1 - column]}"
    assert example.targets[0].answer == digit(a + b, column)
    assert [example.tokens[i] for i in example.targets[0].sources] == [
        digit(x, column) for x in (a, b)
    ]


@pytest.mark.parametrize(
    ("settings", "first", "last"),
    [
        ({}, "8 3 + 2 9 = 1 1 2\n", "\n1 2 8 + 3 4 5 = 4 7 3"),
        ({"prompt_format": "compact"}, "83+29=112\n", "\n128+345=473"),
        ({"prompt_format": "natural"}, "83 + 29 = 112\n", "\n128 + 345 = 473"),
        ({"prompt_format": "{a} {b} {sum}"}, "83 29 112\n", "\n128 345 473"),
        (
            {"prompt_format": r"Q: {a} plus {b}?\nA: {sum}."},
            "Q: 83 plus 29?\nA: 112.\n",
            ".\nQ: 128 plus 345?\nA: 473",
        ),
    ],
)
def test_each_format_writes_its_shots_and_finds_its_digits(encoding, settings, first, last):
    task = Addition(encoding, **settings)
    example = task.example([(8, 5), (2, 4), (1, 3)])
    assert text(task, example).startswith(first) and text(task, example).endswith(last)
    tokens = encoding.decode(example.tokens)
    read = [[tokens[i].strip() for i in (*t.sources, t.query + 1)] for t in example.targets]
    assert read == [["1", "3", "4"], ["2", "4", "7"], ["8", "5", "3"]]
    assert [encoding.text([t.rival]).strip() for t in example.targets] == ["5", "6", "4"]
    assert task.settings()["prompt_format"] == settings.get("prompt_format", "paper")
    assert task.program({"carry_in": True})


@given(widths_and_columns, seeds)
def test_digit_pairs_change_one_digit_of_the_column_and_no_carry(shape, seed):
    digits, column = shape
    task = own_task("addition", digits=digits, column=column, flip="digit")
    for pair in task.pairs(4, rng(seed))["digit"]:
        clean, corrupt = operands(task, pair.clean), operands(task, pair.corrupt)
        (changed,) = np.flatnonzero(np.not_equal(pair.clean.tokens, pair.corrupt.tokens))
        assert changed in pair.clean.targets[0].sources
        assert all(carry_into(c, *clean) == carry_into(c, *corrupt) for c in range(digits + 1))
        require_scored_on(column, task, pair.clean)
        require_scored_on(column, task, pair.corrupt)


@given(widths_and_columns.filter(lambda shape: shape[1]), seeds)
def test_carry_pairs_tables_and_edits_follow_the_column(shape, seed):
    digits, column = shape
    task = own_task("addition", digits=digits, column=column)
    for pair in task.pairs(4, rng(seed))["carry"]:
        clean, corrupt = operands(task, pair.clean), operands(task, pair.corrupt)
        assert carry_into(column, *clean) and not carry_into(column, *corrupt)
        assert [x // 10**column for x in clean] == [x // 10**column for x in corrupt]
        require_scored_on(column, task, pair.clean)
        require_scored_on(column, task, pair.corrupt)
    for name, family in task.counterfactuals(2, rng(seed)).families.items():
        if isinstance(family, str):
            assert column == digits - 1 and "prefix" in name
            continue
        for base, edited in zip(family.bases, family.edited, strict=True):
            require_scored_on(column, task, edited)
            changed = base.targets[0].answer != edited.targets[0].answer
            assert changed == (name == "last_digit_opposite")
    for example in task.table_examples(8, rng(seed)):
        a, b = operands(task, example)
        large = digit(a, column) + digit(b, column) >= 9
        assert example.targets[0].variables == {
            "carry_in": carry_into(column, a, b),
            "sum_ge_9": large,
        }


@given(widths_and_columns.filter(lambda shape: shape[1] > 1), seeds)
def test_chain_pairs_flip_a_carry_that_the_column_below_cannot_show(shape, seed):
    digits, column = shape
    task = own_task("addition", digits=digits, column=column, flip="chain")
    for pair in task.pairs(4, rng(seed))["chain"]:
        clean, corrupt = operands(task, pair.clean), operands(task, pair.corrupt)
        assert carry_into(column, *clean) and not carry_into(column, *corrupt)
        assert [x // 10 ** (column - 1) for x in clean] == [
            x // 10 ** (column - 1) for x in corrupt
        ]
        assert sum(clean) // 10 ** (column + 1) == sum(corrupt) // 10 ** (column + 1)
        require_scored_on(column, task, pair.clean)
        require_scored_on(column, task, pair.corrupt)


@pytest.mark.parametrize("flip", ["carry", "digit", "chain"])
def test_merged_digits_never_pair_tokens_of_different_columns(flip):
    """Before the scored token, both prompts must have written the same digits of the sum."""
    merges = [(a, b) for a in "0123456789" for b in "0123456789"]
    rng().shuffle(merges)
    vocabulary = [*"0123456789+=\n", *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, merges))
    tokenizer.decoder = decoders.Fuse()
    merging = Tokenized(PreTrainedTokenizerFast(tokenizer_object=tokenizer), 2048, False)
    task = Addition(merging, digits=6, prompt_format="compact", column=2, flip=flip)
    for pair in task.pairs(100, rng())[flip]:
        clean, corrupt = (text(task, e).rpartition("=")[2] for e in (pair.clean, pair.corrupt))
        assert clean == corrupt


def test_a_family_of_pairs_does_not_depend_on_the_others():
    both = own_task("addition", flip="digit,carry").pairs(5, rng())
    assert list(both) == ["digit", "carry"]
    assert both == own_task("addition").pairs(5, rng()) | own_task("addition", flip="digit").pairs(
        5, rng()
    )


def test_the_units_have_digit_pairs_and_nothing_that_needs_a_carry():
    task = own_task("addition", column=0)
    assert list(task.pairs(2, rng())) == ["digit"]
    cells = {tuple(x.targets[0].variables.values()) for x in task.table_examples(8, rng())}
    assert cells == {(0, 0), (0, 1)}
    with pytest.raises(Unavailable, match="no carry enters the units"):
        task.counterfactuals(8, rng())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt_format": "natral"}, "must be paper, compact, natural, or a template"),
        ({"prompt_format": ""}, "or a template"),
        ({"prompt_format": "{a}{b}={sum}"}, "with text between"),
        ({"prompt_format": "{a}+{a}+{b}={sum}"}, "once each"),
        ({"prompt_format": "compact"}, "only to a model with a tokenizer"),
        ({"column": 3}, "--column must be"),
        ({"column": 0, "flip": "carry"}, "no carry enters the units"),
        ({"flip": "chain"}, "use --column 2"),
        ({"flip": "chain", "digits": 2}, "use --digits 3 --column 2"),
        ({"flip": "digits"}, "Did you mean 'digit'"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        own_task("addition", **settings)


def test_a_run_that_stored_the_delimited_setting_is_still_the_same_run():
    config = make_plan(TrainSettings(task="addition", out=Path("run"), digits=2)).config
    stored = json.loads(config.to_bytes())
    stored["task_settings"] = {"digits": 2, "delimited": True}
    assert RunConfig.parse(json.dumps(stored), Path("config.json")) == config
