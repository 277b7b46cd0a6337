"""Tasks whose training set is a list, gone through in shuffled epochs."""

from collections.abc import Sequence
from itertools import product

from circuits.support.errors import InputError, require_range
from circuits.support.memory import require_memory
from circuits.tasks.examples import Example
from circuits.tasks.modular import Modular
from circuits.tasks.parity import Parity, random_number
from circuits.tasks.rows import Rows
from trainers.data.base import EVALUATED, Data, DataSplit

PARITY_COPIES = 3
"""Training examples for each length and last digit, in the parity paper."""
_PARITY_BYTES_A_DIGIT = 32
"""Of an example and of its padded row, for each digit of the longest number."""


class _ShuffledData(Data):
    def _hold(
        self, train: Sequence[Example], held_out: Sequence[Example], split: DataSplit
    ) -> None:
        self._rows, self._split, self.size = Rows.of(train), split, len(train)
        sample = split.rng(1).permutation(len(train))[:EVALUATED]
        self.sets = {"train": {"uniform": self._rows[sample]}}
        if held_out:
            self.sets["held_out"] = {"uniform": Rows.of(held_out)}
        self.nothing_held_out = sorted(set(self.strata) - {e.stratum for e in held_out})

    def batch(self, step: int, size: int) -> Rows:
        epoch, index = divmod(step, -(-len(self._rows) // size))
        order = self._split.rng(0, epoch).permutation(len(self._rows))
        return self._rows[order[index * size : (index + 1) * size]]


class ModularData(_ShuffledData):
    def __init__(self, task: Modular, split: DataSplit) -> None:
        sums = list(product(range(task.modulus), repeat=2))
        kept = split.size or max(1, round((split.share or 0) * len(sums)))
        require_range("--train-size", kept, 1, len(sums))
        examples = [task.example(*sums[i]) for i in split.rng(2).permutation(len(sums))]
        self.strata = range(1)
        self.description = f"{kept:,} of {len(sums):,} sums for training, the rest held out"
        self._hold(examples[:kept], examples[kept:], split)


class ParityData(_ShuffledData):
    """For each length and last digit, some training numbers and one validation number."""

    def __init__(self, task: Parity, split: DataSplit) -> None:
        if split.share is not None:
            raise InputError("parity has too many states for --train-share; use --train-size")
        self.strata, rng = range(1, (task.digits or 0) + 1), split.rng(2)
        cells = list(product(self.strata, range(10)))
        size = split.size or PARITY_COPIES * len(cells)
        require_range("--train-size", size, 1, 200_000)
        needed = _PARITY_BYTES_A_DIGIT * (size + len(cells)) * len(self.strata)
        require_memory(needed, "listing these numbers", "lower --digits or --train-size")
        train: list[Example] = []
        held_out: list[Example] = []
        for rank, (length, last) in zip(rng.permutation(len(cells)), cells, strict=True):
            reserved = [*random_number(length, rng)[:-1], last]
            if length > 1:
                held_out.append(task.example(reserved))
            wanted = len(train) + len(range(rank, size, len(cells)))
            while len(train) < wanted:
                number = [*random_number(length, rng)[:-1], last]
                if number != reserved or length == 1:
                    train.append(task.example(number))
        self.description = (
            f"{len(train):,} training and {len(cells):,} validation examples, of which the 10 "
            "one-digit numbers are not counted as held out"
        )
        self._hold(train, held_out, split)
