"""The counter task, its state space and its B-RASP program, against integer arithmetic."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circuits.tasks.brasp import run_counter
from circuits.tasks.counter_states import StateSpace, stratum_of
from tests.support import own_task, rng, text

widths, endians = st.integers(2, 64), st.sampled_from(["big", "little"])


def written(number, bits, endian):
    return format(number % 2**bits, f"0{bits}b")[:: 1 if endian == "big" else -1]


def first_number(task, example):
    return int(text(task, example).split("#")[-2][:: 1 if task.endian == "big" else -1], 2)


def test_an_example_by_hand():
    example = own_task("counter", bits=4).example(0b0111)
    assert example.tokens == (0, 1, 1, 1, 2, 1, 0, 0, 0)
    assert [(t.query, t.sources, t.answer, t.rival) for t in example.targets] == [
        (4, (0,), 1, 0),
        (5, (1,), 0, 1),
        (6, (2,), 0, 1),
        (7, (3,), 0, 1),
    ]
    assert example.stratum == 3


@given(widths, endians, st.integers(2, 4), st.integers(0, 2**64), st.integers(0, 64))
def test_streams_and_variables_follow_arithmetic(bits, endian, numbers, high, ones):
    state = (high << ones | (1 << ones) - 1) % 2**bits
    task = own_task("counter", bits=bits, endian=endian, numbers=numbers)
    example, values = task.example(state), range(state + 2 - numbers, state + 2)
    assert text(task, example) == "#".join(written(value, bits, endian) for value in values)
    output = run_counter(example.tokens, bits, endian).output
    order = list(range(bits))[:: -1 if endian == "big" else 1]
    expected = [(value, k) for value in values[:-1] for k in order]
    for target, (value, k) in zip(example.targets, expected, strict=True):
        assert target.variables == {"bit": value >> k & 1, "carry": (value + 1) % 2**k == 0}
        assert output[target.query] == target.answer == (value + 1) >> k & 1
        assert target.sources == (target.query - bits,)


@given(widths, endians, st.data())
def test_the_two_families_of_pairs(bits, endian, data):
    k = data.draw(st.integers(1, bits - 1))
    task = own_task("counter", bits=bits, endian=endian, target_bit=k)
    families = task.pairs(4, rng())
    assert list(families) == ["carry", "bit"]
    for pair in families["carry"]:
        clean, corrupt = first_number(task, pair.clean), first_number(task, pair.corrupt)
        assert (clean % 2 ** (k + 1), corrupt) == (2**k - 1, clean - 1)
        assert (pair.clean.targets[0].answer, pair.corrupt.targets[0].answer) == (1, 0)
    for pair in families["bit"]:
        differing = np.flatnonzero(np.not_equal(pair.clean.tokens, pair.corrupt.tokens))
        assert tuple(differing) == pair.clean.targets[0].sources
        assert first_number(task, pair.clean) ^ first_number(task, pair.corrupt) == 1 << k


@given(st.integers(2, 11), st.floats(0.05, 1), st.integers(0, 99))
def test_the_split_takes_its_share_of_every_stratum(bits, share, seed):
    space, states = StateSpace(bits, share, seed), np.arange(2**bits, dtype=np.uint64)
    strata = [len(s) - len(s.rstrip("1")) for s in map(bin, range(2**bits))]
    assert stratum_of(states).tolist() == strata
    kept = Counter(np.array(strata)[space.in_training(states)].tolist())
    assert kept == {k: max(1, round(share * size)) for k, size in Counter(strata).items()}


@pytest.mark.parametrize("bits", [5, 20, 63, 64])
@pytest.mark.parametrize("sampling", ["stratified", "uniform"])
def test_training_and_held_out_draws_never_meet(bits, sampling):
    space = StateSpace(bits)
    assert space.in_training(space.sample(3000, rng(), sampling, "train")).all()
    assert not space.in_training(space.sample(3000, rng(), sampling, "held_out")).any()


def test_the_seed_chooses_the_split_and_no_bit_predicts_it():
    states = np.arange(2**14, dtype=np.uint64)
    first, again, other = (StateSpace(14, seed=seed).in_training(states) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first & other).mean() == pytest.approx(0.3**2, abs=0.02)
    for k in range(14):
        assert first[states >> np.uint64(k) & np.uint64(1) == 1].mean() == pytest.approx(0.3, 0.1)


def test_sampling_is_even_over_strata_or_over_states():
    even = np.bincount(stratum_of(StateSpace(64).sample(65_000, rng())))
    assert len(even) == 65
    assert even == pytest.approx(1000, abs=150)
    natural = np.bincount(stratum_of(StateSpace(64).sample(64_000, rng(), "uniform")))
    assert natural[:3] == pytest.approx([32_000, 16_000, 8_000], rel=0.05)


def test_ablations_draw_from_all_strata_even_when_sampling_is_uniform():
    task = own_task("counter", sampling="uniform")
    references = task.references(task.sample(300, rng()), rng(1))
    assert {reference.stratum for reference in references} == set(range(21))
