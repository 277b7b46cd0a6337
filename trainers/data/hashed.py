"""Any task with fixed-length examples: a hash of each sequence decides its side of the split."""

from hashlib import blake2b

from numpy.random import Generator

from circuits.errors import InputError, require_range
from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from circuits.tasks.rows import Rows
from trainers.data.base import EVALUATED, Data, Split


class HashedData(Data):
    def __init__(self, task: Task, split: Split) -> None:
        if split.share is None:
            raise InputError(f"the {task.name} task's states are not counted; use --train-share")
        # Both sides are found by rejection, which a tiny side would make endless.
        require_range("--train-share", split.share, 0.02, 0.98)
        self._task, self._split, self._share = task, split, split.share
        self.description = f"{split.share:.0%} of the sequences for training, the rest held out"
        self.sets = {
            part: {"stratified": self._draw(EVALUATED, split.rng(1), part == "train")}
            for part in ("train", "held_out")
        }
        seen = self.sets["train"]["stratified"].strata
        self.strata, self.nothing_held_out = range(seen.min(), seen.max() + 1), []

    def batch(self, step: int, size: int) -> Rows:
        return self._draw(size, self._split.rng(0, step), training=True)

    def _draw(self, count: int, rng: Generator, training: bool) -> Rows:
        found: list[Example] = []
        while len(found) < count:
            found += [e for e in self._task.sample(count, rng) if self._in_training(e) == training]
        return Rows.of(found[:count])

    def _in_training(self, example: Example) -> bool:
        digest = blake2b(repr((self._split.seed, example.tokens)).encode(), digest_size=8).digest()
        return int.from_bytes(digest) < self._share * 2**64
