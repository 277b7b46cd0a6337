"""Recipes, and data whose training and held-out sides never meet."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuits.models.small.architecture import parameter_count
from circuits.tasks.rows import UNSCORED
from trainers.plan import make_plan
from trainers.recipes import Recipe
from trainers.settings import TrainSettings


def plan(task, **flags):
    return make_plan(TrainSettings(task, Path("unused"), **flags))


def prompts(rows):
    return [
        tuple(row[: last + 1]) for row, last in zip(rows.tokens, rows.queries[:, -1], strict=True)
    ]


def test_the_counting_papers_table_1():
    shared = {"learning_rate": 1e-3, "batch_size": 512, "clip": 1.0, "train_share": 0.3}
    transformer, lstm = (
        plan("counter", recipe="counting-paper", arch=arch) for arch in ("transformer", "lstm")
    )
    own = {"weight_decay": 1.0, "beta2": 0.98, "steps": 50_000, "schedule": "constant"}
    assert transformer.config.training.items() >= (shared | own).items()
    assert lstm.config.training.items() >= (shared | {"beta2": 0.999, "steps": 100_000}).items()
    assert transformer.task.sampling == "stratified"
    assert parameter_count(transformer.config.architecture.build()) == 100_483


@pytest.mark.slow
def test_the_parity_papers_model_and_data():
    found = plan("parity", recipe="parity-paper")
    assert parameter_count(found.config.architecture.build()) == 217_664
    assert found.steps == 60 * 117
    epoch = [prompt for step in range(117) for prompt in prompts(found.data.batch(step, 64))]
    held_out = prompts(found.data.sets["held_out"]["uniform"])
    cells = Counter((len(prompt) - 7, prompt[-4]) for prompt in epoch)
    assert (len(epoch), len(cells), set(cells.values())) == (7470, 2490, {3})
    assert len(held_out) == 2490 - 10
    assert found.data.nothing_held_out == [1]
    assert not set(epoch) & set(held_out)


@settings(max_examples=15)
@given(
    st.integers(4, 9),
    st.integers(2, 4),
    st.sampled_from(["stratified", "uniform", "mixed"]),
    st.integers(0, 99),
)
def test_no_held_out_counter_state_is_ever_scored_in_training(bits, numbers, sampling, seed):
    data = plan("counter", bits=bits, numbers=numbers, sampling=sampling, seed=seed).data

    def scored_states(rows):
        firsts = zip(rows.tokens, rows.queries[:, ::bits], rows.answers[:, ::bits], strict=True)
        return {
            tuple(tokens[query - bits : query])
            for tokens, queries, answers in firsts
            for query in queries[answers != UNSCORED]
        }

    trained = scored_states(data.batch(0, 6000))
    assert len(trained) == data.size
    for rows in data.sets["held_out"].values():
        assert scored_states(rows) and not trained & scored_states(rows)
    assert data.nothing_held_out == [bits - 1, bits]


def test_mixed_sampling_reaches_states_with_few_ones():
    for sampling, reached in (("mixed", True), ("stratified", False)):
        ones = plan("counter", sampling=sampling).data.batch(0, 1000).tokens[:, :20].sum(1)
        assert ((ones <= 2).sum() > 20) == reached


@pytest.mark.parametrize(
    ("task", "flags"),
    [("modular", {"modulus": 11}), ("addition", {"digits": 2}), ("parity", {"digits": 3})],
)
def test_other_tasks_hold_out_what_they_never_train_on(task, flags):
    data = plan(task, **flags).data
    trained = {prompt for step in range(4) for prompt in prompts(data.batch(step, 500))}
    (held_out,) = data.sets["held_out"].values()
    assert not trained & set(prompts(held_out))
    np.testing.assert_array_equal(
        data.batch(2, 8).tokens, plan(task, **flags).data.batch(2, 8).tokens
    )


def test_a_training_size_or_epochs_replace_the_recipes_own():
    found = plan("modular", train_size=100, epochs=3, batch_size=64)
    assert (found.data.size, found.steps) == (100, 6)
    assert plan("parity", digits=5, train_size=77).data.size == 77
    for size in (21, 22, 5000, 2**20):
        assert plan("counter", train_size=size).data.size == size


def test_schedules_by_hand():
    def rates(schedule, warmup):
        recipe = Recipe(learning_rate=1, schedule=schedule, warmup=warmup)
        return [recipe.rate(step, 6) for step in range(6)]

    assert rates("constant", 0) == [1] * 6
    assert rates("linear", 1 / 3) == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert rates("hold-then-decay", 0) == pytest.approx([1, 1, 1, 1, 2 / 3, 1 / 3])


def counter_batches(**flags):
    data = plan("counter", bits=10, sampling="stratified", **flags).data
    return [data.batch(step, 400) for step in (0, 50, 100)]


def test_a_curriculum_lengthens_the_carries():
    assert [rows.strata.max() for rows in counter_batches(curriculum=100)] == [0, 5, 10]


def test_the_loss_on_every_token_still_skips_held_out_successors():
    every, answers = (counter_batches(numbers=3, loss_on=mask)[0] for mask in ("all", "answers"))
    skipped = every.answers == UNSCORED
    assert skipped.sum() == (answers.answers == UNSCORED).sum() > 0
    assert (every.answers == every.tokens[:, 1:])[~skipped].all()
