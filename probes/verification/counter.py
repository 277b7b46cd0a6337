"""A counter's wrong states, by stratum and by bit."""

import collections
from collections.abc import Iterator

import numpy as np

from circuits.models.small.forward import Predictor
from circuits.tasks.counter import Counter
from circuits.tasks.counter_states import StateSpace, stratum_states
from circuits.tasks.rows import Rows, counter_rows
from probes.results.verification import BitAccuracy, Stratum, Verification, WrongCount, WrongShare
from probes.stats import statistics
from probes.verification.options import VerifyOptions
from probes.verification.tally import CHUNK, Checked, Counts, Suite

EXAMPLES_PER_STRATUM = 3


class CounterSuite(Suite[int]):
    """Each bit is predicted from the right bits before it.

    All of them are then right exactly when greedy decoding would write the right successor.
    """

    def __init__(self, predict: Predictor, task: Counter, options: VerifyOptions) -> None:
        super().__init__(options, 2**task.bits)
        self._predict, self._task, self._sizes = predict, task, StateSpace(task.bits).sizes()

    def states(self) -> Iterator[int]:
        """A stratum that fits its share is listed, and the others are drawn with replacement."""
        space, sizes = StateSpace(self._task.bits), self._sizes
        for stratum, count in enumerate(_shared_out(self.planned, sizes)):
            for start in range(0, count, CHUNK):
                indices = np.arange(start, min(start + CHUNK, count), dtype=np.uint64)
                strata = np.full(len(indices), stratum)
                if count == sizes[stratum]:
                    yield from stratum_states(indices, strata).tolist()
                else:
                    yield from space.sample_strata(strata, self.rng).tolist()

    def rows(self, states: list[int]) -> Rows:
        return counter_rows(self._task, np.array(states, np.uint64))

    def check(self, states: list[int]) -> Checked:
        task, rows = self._task, self.rows(states)
        predicted = self._predict(rows)

        def describe(row: int) -> WrongCount:
            written = rows.tokens[row, -2 * task.bits - 1 : -task.bits - 1]
            parts = {"input": written, "right": rows.answers[row], "predicted": predicted[row]}
            texts = {key: "".join(task.encoding.decode(x.tolist())) for key, x in parts.items()}
            return WrongCount(state=states[row], **texts)

        return Checked(rows.strata, predicted != rows.answers, describe)

    def wrong_share(
        self, states: collections.Counter[int], wrong: collections.Counter[int]
    ) -> WrongShare:
        """The bound adds up each sampled stratum's own, with the 5% split evenly (Bonferroni)."""
        total = sum(self._sizes)
        sampled = sum(states[k] < size for k, size in enumerate(self._sizes))
        mean = high = 0.0
        for k, size in enumerate(self._sizes):
            share = bound = wrong[k] / states[k]
            if states[k] < size:
                bound = statistics.upper_bound(wrong[k], states[k], statistics.ALPHA / sampled)
            mean, high = mean + share * size / total, high + bound * size / total
        return WrongShare(mean=mean, upper_bound=min(high, 1))

    def detailed(self, found: Verification, counts: Counts) -> Verification:
        task, strata, missed = self._task, [], np.zeros(self._task.bits)
        for k, size in enumerate(self._sizes):
            shown = [example for stratum, example in counts.shown if stratum == k]
            strata.append(
                Stratum(
                    states=counts.states[k],
                    wrong=counts.wrong[k],
                    size=size,
                    examples=shown[:EXAMPLES_PER_STRATUM],
                )
            )
            # Each state that was checked stands for its share of its stratum.
            missed += size / counts.states[k] / 2**task.bits * counts.misses.get(k, 0)
        bits = range(task.bits)[:: -1 if task.endian == "big" else 1]
        accuracies = zip(bits, (1 - missed).clip(0).tolist(), strict=True)
        return Verification(
            states=found.states,
            wrong=found.wrong,
            space=found.space,
            exhaustive=found.states == found.space,
            wrong_share=found.wrong_share,
            by_stratum=dict(enumerate(strata)),
            by_position=[BitAccuracy(bit=bit, accuracy=share) for bit, share in accuracies],
        )


def _shared_out(samples: int, sizes: list[int]) -> list[int]:
    """Even shares, except that a stratum smaller than its share passes the rest on."""
    counts: list[int] = []
    for left, size in zip(range(len(sizes), 0, -1), reversed(sizes), strict=True):
        counts.append(min(size, (samples - sum(counts)) // left))
    return counts[::-1]
