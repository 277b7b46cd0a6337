"""The parity paper's evaluations: fresh numbers, the length sweep and the errors' breakdown."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from torch import nn

from circuits.models.forward import predictions
from circuits.progress import Progress
from circuits.tasks.parity import Number, Parity, random_number
from circuits.tasks.rows import Rows
from probes.core.records import IfAny, Inline
from probes.verification.options import VerifyOptions
from probes.verification.tally import Tally, Verification, WrongShare

CHUNK, PER_LENGTH, EXAMPLES = 2048, 40, 10
LENGTH_RANGES = ((1, 9), (10, 99), (100, 199), (200, 10_000))


@dataclass(frozen=True, kw_only=True)
class Breakdown:
    total: Inline[Tally]
    odd_called_even: int
    by_last_digit: dict[int, Tally]
    by_length: dict[str, Tally]
    by_stratum: dict[int, Tally]
    examples: list[str]
    length_sweep: IfAny["Breakdown"] = None


def verify(
    model: nn.Module, task: Parity, options: VerifyOptions, progress: Progress
) -> Verification:
    rng, longest = np.random.default_rng(options.seed), task.digits or 0
    total, done = options.samples + PER_LENGTH * longest, 0

    def number(length: int, index: int) -> Number:
        """Even and odd take turns, so that the classes are balanced."""
        return [*random_number(length, rng)[:-1], 2 * int(rng.integers(5)) + index % 2]

    def check(numbers: Iterator[Number]) -> Breakdown:
        nonlocal done
        seen: Counter[tuple[int, int]] = Counter()
        missed: Counter[tuple[int, int]] = Counter()
        examples: list[str] = []
        while chunk := list(islice(numbers, CHUNK)):
            rows = Rows.of([task.example(digits) for digits in chunk])
            wrong = [
                chunk[i]
                for i in np.flatnonzero(
                    predictions(model, rows, options.engine == "plain") != rows.answers
                )
            ]
            seen.update((len(digits), digits[-1]) for digits in chunk)
            missed.update((len(digits), digits[-1]) for digits in wrong)
            examples += ["".join(map(str, digits)) for digits in wrong[: EXAMPLES - len(examples)]]
            done += len(chunk)
            progress.update(done / total)
        return _breakdown(seen, missed, longest, examples)

    fresh = check(number(int(rng.integers(1, longest + 1)), i) for i in range(options.samples))
    sweep = check(number(n, i) for n in range(1, longest + 1) for i in range(PER_LENGTH))
    states, wrong = fresh.total.states, fresh.total.wrong
    return Verification(
        states=states,
        wrong=wrong,
        exhaustive=False,
        wrong_share=WrongShare.of_sample(states, wrong),
        details=replace(fresh, length_sweep=sweep),
    )


def _breakdown(
    seen: Counter[tuple[int, int]],
    missed: Counter[tuple[int, int]],
    longest: int,
    examples: list[str],
) -> Breakdown:
    def tally(lengths: range, last_digits: range = range(10)) -> Tally:
        cells = [(length, last) for length in lengths for last in last_digits]
        return Tally(sum(seen[c] for c in cells), sum(missed[c] for c in cells))

    every = range(1, longest + 1)
    ranges = [(low, min(high, longest)) for low, high in LENGTH_RANGES if low <= longest]
    return Breakdown(
        total=tally(every),
        odd_called_even=tally(every, range(1, 10, 2)).wrong,
        by_last_digit={last: tally(every, range(last, last + 1)) for last in range(10)},
        by_length={f"{low}-{high}": tally(range(low, high + 1)) for low, high in ranges},
        by_stratum={length: tally(range(length, length + 1)) for length in every},
        examples=examples,
    )
