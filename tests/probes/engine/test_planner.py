"""How rows are put in batches, and what happens when memory runs out."""

from weakref import WeakSet

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from probes.engine.budget import Budget, Planner
from probes.engine.edges.keeping import KeptBaselines


def planner(lengths, floats, copies=0):
    return Planner(Budget(floats), [(0, length) for length in lengths], lengths, 10, copies)


@given(st.lists(st.integers(1, 40), max_size=30), st.integers(1, 3000), st.integers(0, 8))
def test_every_row_is_in_one_batch_that_fits_or_is_alone(lengths, floats, copies):
    batches = planner(lengths, floats, copies).batches
    assert sorted(row for rows in batches for row in rows) == list(range(len(lengths)))
    for rows in batches:
        assert len(rows) == 1 or 10 * len(rows) * max(lengths[row] for row in rows) <= floats


def test_padding_splits_a_batch_only_where_it_is_dear():
    assert planner([30, 2, 2], 1000).batches == [[1, 2, 0]]
    assert planner([30, 2, 2], 1000, copies=1).batches == [[1, 2], [0]]


def test_running_out_plans_only_the_rows_that_are_left():
    planned = planner([1] * 12, 80)
    del planned.batches[0]

    def work(room):
        if len(planned.batches[0]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return planned.batches

    assert planned.retrying(lambda: work(3)) == [[8, 9], [10, 11]]
    with pytest.raises(torch.OutOfMemoryError):
        planned.retrying(lambda: work(0))


def test_other_errors_are_not_tried_again():
    planned = planner([1] * 4, 80)
    with pytest.raises(RuntimeError, match="shape"):
        planned.retrying(lambda: torch.zeros(2).view(3))
    assert planned.batches == [[0, 1, 2, 3]]


def test_kept_baselines_serve_whoever_is_busy_and_stay_within_their_limit():
    class Thing:
        bytes = 1

    kept, alive, first, second = KeptBaselines(), WeakSet(), Thing(), Thing()

    def made_in_a_round(runner, batches):
        made = []

        def make():
            made.append(None)
            alive.add(thing := Thing())
            return thing

        for batch in range(batches):
            kept.get(runner, batch, make, limit=4)
            assert len(alive) <= 4
        return len(made)

    assert [made_in_a_round(first, 6) for _ in range(3)] == [6, 2, 2]
    assert [made_in_a_round(second, 3) for _ in range(3)] == [3, 3, 0]
    del second
    assert len(alive) == 1
