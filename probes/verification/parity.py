"""The parity paper's evaluations: fresh numbers, the length sweep and the errors' breakdown."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from circuits.models.small.forward import Predictor
from circuits.tasks.parity import Number, Parity, random_number
from circuits.tasks.rows import Rows
from probes.results.verification import Breakdown, Stratum, Verification
from probes.verification.options import VerifyOptions
from probes.verification.tally import Checked, Counts, Suite, chunks

PER_LENGTH = 40
LENGTH_RANGES = ((1, 9), (10, 99), (100, 199), (200, 10_000))


class ParitySuite(Suite[Number]):
    def __init__(self, predict: Predictor, task: Parity, options: VerifyOptions) -> None:
        super().__init__(options, None)
        self._predict, self._task, self._longest = predict, task, task.digits or 0

    def states(self) -> Iterator[Number]:
        for index in range(self.planned):
            yield self._number(int(self.rng.integers(1, self._longest + 1)), index)

    def rows(self, states: list[Number]) -> Rows:
        return Rows.of([self._task.example(digits) for digits in states])

    def every_row(self) -> Iterator[Rows]:
        return map(self.rows, chunks(chain(self.states(), self._sweep())))

    def check(self, states: list[Number]) -> Checked:
        rows = self.rows(states)
        strata = np.array([_stratum(len(digits), digits[-1]) for digits in states])
        misses = self._predict(rows) != rows.answers
        return Checked(strata, misses, lambda row: "".join(map(str, states[row])))

    def detailed(self, found: Verification, counts: Counts) -> Verification:
        swept = self.count(self._sweep())
        fresh, sweep = (_breakdown(each, self._longest) for each in (counts, swept))
        return found.model_copy(update=vars(fresh) | {"length_sweep": sweep})

    def _sweep(self) -> Iterator[Number]:
        lengths = range(1, self._longest + 1)
        return (self._number(n, i) for n in lengths for i in range(PER_LENGTH))

    def _number(self, length: int, index: int) -> Number:
        """Even and odd take turns, so that the classes are balanced."""
        return [*random_number(length, self.rng)[:-1], 2 * int(self.rng.integers(5)) + index % 2]


def _stratum(length: int, last_digit: int) -> int:
    return 10 * length + last_digit


def _breakdown(counts: Counts, longest: int) -> Breakdown:
    def tally(lengths: range, last_digits: range = range(10)) -> Stratum:
        return counts.tally([_stratum(length, last) for length in lengths for last in last_digits])

    every = range(1, longest + 1)
    ranges = [(low, min(high, longest)) for low, high in LENGTH_RANGES if low <= longest]
    return Breakdown(
        states=counts.states.total(),
        wrong=counts.wrong.total(),
        odd_called_even=tally(every, range(1, 10, 2)).wrong,
        by_last_digit={last: tally(every, range(last, last + 1)) for last in range(10)},
        by_length={f"{low}-{high}": tally(range(low, high + 1)) for low, high in ranges},
        by_stratum={length: tally(range(length, length + 1)) for length in every},
        examples=counts.examples,
    )
