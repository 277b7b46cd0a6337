"""How rows are put in batches, and what happens when memory runs out."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from probes.engine.budget import Budget, Planner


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
