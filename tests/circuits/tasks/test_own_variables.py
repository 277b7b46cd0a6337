"""What is read off a `TextTask`'s prompts: its variables' values, and the program over them."""

import random

import pytest

from circuits import Prompt, TextTask
from circuits.support.errors import InputError, Notice, Unavailable
from circuits.tasks.custom import Custom
from circuits.tasks.encoding import Vocabulary
from tests.support import rng

SYMBOLS = [*map(str, range(12))]


def posed(variables):
    """The answer is the second of two numbers, from 8 to 11."""

    class Second(TextTask):
        def pair(self, rng):
            first, seconds = rng.integers(2), 8 + rng.permutation(4)[:2]
            return [Prompt([str(first), str(n)], str(n), (), variables(first, n)) for n in seconds]

    return Custom(Vocabulary(SYMBOLS, 8), Second())


def test_values_are_found_in_order_and_a_swap_gives_the_programs_answer():
    task = posed(lambda first, second: {"flag": first, "number": second})
    assert task.variable_values == {"flag": ("0", "1"), "number": ("8", "9", "10", "11")}
    for example in task.sample(8, rng()):
        flag, number = example.tokens
        assert example.targets[0].variables == {"flag": flag, "number": number - 8}
        (swapped,) = task.with_outcome(example, task.program({"flag": flag, "number": 2})).targets
        assert swapped.answer == 10 and (swapped.rival == number) == (number != 10)


def test_a_combination_that_never_occurs_has_no_outcome():
    task = posed(lambda first, second: {"number": second, "big": second > 9})
    assert [task.program({"number": 0, "big": big}) for big in (False, True)] == [8, None]


def test_a_value_that_never_came_up_leaves_only_the_tables():
    task = posed(lambda first, second: {"number": second})
    example = task.example(Prompt(["0", "3"], "3", variables={"number": 3}), "4")
    assert (example.targets[0].answer, example.targets[0].variables) == (3, {})


def test_a_third_value_is_never_taken_for_true():
    task = posed(lambda first, second: {"flag": first})
    assert (
        task.example(Prompt(["0", "3"], "3", variables={"flag": 2}), "4").targets[0].variables == {}
    )
    for usual in range(8, 12):  # one of them is in the first prompt
        task = posed(lambda first, second, usual=usual: {"n": second != usual and second})
        assert len(task.variable_values["n"]) == 4


def test_a_pair_that_ignores_its_generator_is_noticed():
    class Unseeded(TextTask):
        def pair(self, rng):
            return [Prompt([n], n) for n in random.sample(SYMBOLS, 2)]

    with pytest.warns(Notice, match="rng alone"):
        Custom(Vocabulary(SYMBOLS, 8), Unseeded())


def test_one_prompt_with_two_answers_is_no_pair():
    class Same(TextTask):
        def pair(self, rng):
            return Prompt(["0"], "1"), Prompt(["0"], "2")

    with pytest.raises(InputError, match="prompts differ"):
        Custom(Vocabulary(SYMBOLS, 8), Same()).pairs(1, rng())


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        (lambda first, second: {}, "no variables"),
        (lambda first, second: {"big": second > 9}, "do not settle"),
    ],
)
def test_without_a_program_the_reason_is_given(variables, reason):
    task = posed(variables)
    with pytest.raises(Unavailable, match=reason):
        task.program(dict.fromkeys(task.variables, 0))
