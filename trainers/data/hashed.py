"""Any task whose states are not counted: a hash of each sequence decides its side of the split."""

from hashlib import blake2b

from numpy.random import Generator

from circuits.support.errors import InputError, require_range
from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from circuits.tasks.rows import Rows
from trainers.data.base import EVALUATED, Data, DataSplit

_PATIENCE, _DRAWS_FOR_ONE = 4096, 100
"""Drawing ends after this many examples, and so many more for each one that was of use."""


class HashedData(Data):
    def __init__(self, task: Task, split: DataSplit) -> None:
        if split.share is None:
            raise InputError(f"the {task.name} task's states are not counted; use --train-share")
        # Both sides are found by rejection, which a tiny side would make endless.
        if split.share != 1:
            require_range("--train-share", split.share, 0.02, 0.98)
        self._task, self._split, self._share = task, split, split.share
        self.sets = {"train": {"stratified": self._training_rows(EVALUATED, split.rng(1))}}
        seen = self.sets["train"]["stratified"].strata
        self.strata, self.nothing_held_out = range(seen.min(), seen.max() + 1), []
        if split.share < 1 and (held_out := self._draw(EVALUATED, split.rng(1), training=False)):
            self.sets["held_out"] = {"stratified": Rows.of(held_out)}
            self.description = f"{split.share:.0%} of the sequences for training, the rest held out"
        else:
            self.description = "every sequence for training, and none held out"

    def batch(self, step: int, size: int) -> Rows:
        return self._training_rows(size, self._split.rng(0, step))

    def _training_rows(self, count: int, rng: Generator) -> Rows:
        if not (found := self._draw(count, rng, training=True)):
            raise InputError(
                f"the {self._task.name} task has so few prompts that the split leaves none to "
                "train on; raise --train-share"
            )
        return Rows.of(found)

    def _draw(self, count: int, rng: Generator, training: bool) -> list[Example]:
        """A task with few prompts may have next to none on one side. Then there are fewer."""
        found: list[Example] = []
        drawn = 0
        while len(found) < count and drawn < _PATIENCE + _DRAWS_FOR_ONE * len(found):
            examples = self._task.sample_whole(count - len(found), rng)
            found += [example for example in examples if self._in_training(example) == training]
            drawn += len(examples)
        return found[:count]

    def _in_training(self, example: Example) -> bool:
        digest = blake2b(repr((self._split.seed, example.tokens)).encode(), digest_size=8).digest()
        return int.from_bytes(digest) < self._share * 2**64
