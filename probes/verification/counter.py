"""A counter's wrong states, by stratum and by bit."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator
from torch import nn

from circuits.models.forward import predictions
from circuits.progress import Progress
from circuits.tasks.counter import Counter
from circuits.tasks.counter_states import States, StateSpace, stratum_states
from circuits.tasks.rows import counter_rows
from probes.core import statistics
from probes.verification.options import VerifyOptions
from probes.verification.tally import Verification, WrongShare

CHUNK = 4096
EXAMPLES_PER_STRATUM = 3


@dataclass
class Stratum:
    size: int
    states: int
    """How many of them were checked."""
    wrong: int = 0
    examples: list[dict[str, int | str]] = field(default_factory=list)


@dataclass(frozen=True)
class BitAccuracy:
    bit: int
    accuracy: float


@dataclass(frozen=True)
class CounterDetails:
    by_stratum: dict[int, Stratum]
    by_position: list[BitAccuracy]


def verify(
    model: nn.Module, task: Counter, options: VerifyOptions, progress: Progress
) -> Verification:
    """Each bit is predicted from the right bits before it.

    All of them are then right exactly when greedy decoding would write the right successor.
    """
    space, rng = StateSpace(task.bits), np.random.default_rng(options.seed)
    sizes = space.sizes()
    exhaustive = sum(sizes) <= options.max_states
    counts = sizes if exhaustive else _shared_out(options.samples, sizes)
    strata, wrong_bits, done = [], np.zeros((len(sizes), task.bits), np.int64), 0
    for stratum, (size, count) in enumerate(zip(sizes, counts, strict=True)):
        found = Stratum(size, count)
        for states in _chunks(space, stratum, count, rng):
            rows = counter_rows(task, states)
            predicted = predictions(model, rows, options.engine == "plain")
            misses = predicted != rows.answers
            wrong = np.flatnonzero(misses.any(1))
            found.wrong += len(wrong)
            wrong_bits[stratum] += misses.sum(0)
            for row in wrong[: EXAMPLES_PER_STRATUM - len(found.examples)]:
                written = rows.tokens[row, -2 * task.bits - 1 : -task.bits - 1]
                texts = {"input": written, "right": rows.answers[row], "predicted": predicted[row]}
                example = {k: "".join(task.encoding.decode(v.tolist())) for k, v in texts.items()}
                found.examples.append({"state": int(states[row]), **example})
            done += len(states)
            progress.update(done / sum(counts))
        strata.append(found)

    # Each state that was checked stands for its share of its stratum.
    weights = np.array(
        [size / count / sum(sizes) for size, count in zip(sizes, counts, strict=True)]
    )
    accuracy = (1 - weights @ wrong_bits).clip(0).tolist()
    bits = range(task.bits)[:: -1 if task.endian == "big" else 1]
    return Verification(
        states=done,
        wrong=sum(found.wrong for found in strata),
        space=sum(sizes),
        exhaustive=done == sum(sizes),
        wrong_share=_wrong_share(strata),
        details=CounterDetails(dict(enumerate(strata)), list(map(BitAccuracy, bits, accuracy))),
    )


def _shared_out(samples: int, sizes: list[int]) -> list[int]:
    """Even shares, except that a stratum smaller than its share passes the rest on."""
    counts: list[int] = []
    for left, size in zip(range(len(sizes), 0, -1), reversed(sizes), strict=True):
        counts.append(min(size, (samples - sum(counts)) // left))
    return counts[::-1]


def _chunks(space: StateSpace, stratum: int, count: int, rng: Generator) -> Iterator[States]:
    """The whole stratum if `count` is its size, and otherwise draws with replacement."""
    for start in range(0, count, CHUNK):
        indices = np.arange(start, min(start + CHUNK, count), dtype=np.uint64)
        strata = np.full(len(indices), stratum)
        if count == space.sizes()[stratum]:
            yield stratum_states(indices, strata)
        else:
            yield space.sample_strata(strata, rng)


def _wrong_share(strata: list[Stratum]) -> WrongShare:
    """The share of all states that are wrong, and a 95% upper bound on it.

    The bound adds up each sampled stratum's own, with the 5% divided among them (Bonferroni).
    """
    total = sum(found.size for found in strata)
    sampled = sum(found.states < found.size for found in strata)
    mean = high = 0.0
    for found in strata:
        share = bound = found.wrong / found.states
        if found.states < found.size:
            bound = statistics.upper_bound(found.wrong, found.states, statistics.ALPHA / sampled)
        mean, high = mean + share * found.size / total, high + bound * found.size / total
    return WrongShare(mean, min(high, 1))
