"""Counter batches, drawn from the training share of the state space."""

from dataclasses import replace

import numpy as np

from circuits.tasks.counter import Counter
from circuits.tasks.counter_states import Part, States, StateSpace, stratum_of
from circuits.tasks.rows import UNSCORED, Rows, counter_rows, counter_streams
from trainers.data.base import EVALUATED, Data, DataSplit


class CounterData(Data):
    def __init__(self, task: Counter, split: DataSplit) -> None:
        self._task, self._split, total = task, split, 2**task.bits
        self._space = StateSpace(task.bits, split.share or 1, split.seed, split.size)
        self.size = sum(self._space.sizes("train"))
        self.description = f"{self.size:,} of {total:,} states for training, the rest held out"
        self.strata = range(task.bits + 1)
        self.nothing_held_out = [k for k, n in enumerate(self._space.sizes("held_out")) if not n]
        parts: list[Part] = ["train", "held_out"] if self.size < total else ["train"]
        self.sets = {part: self._evaluation(part) for part in parts}

    def batch(self, step: int, size: int) -> Rows:
        task, rng = self._task, self._split.rng(0, step)
        states = self._space.sample(size, rng, task.sampling, "train")
        if self._split.curriculum and step < self._split.curriculum:
            allowed = 1 + step * task.bits // self._split.curriculum
            easier = self._space.sample_strata(stratum_of(states) % allowed, rng, "train")
            states = np.where(stratum_of(states) < allowed, states, easier)
        rows = self._increments(states)
        if not self._split.every_token:
            return rows
        answers = rows.tokens[:, 1:].copy()
        np.put_along_axis(answers, rows.queries, rows.answers, 1)
        return replace(rows, queries=np.indices(answers.shape)[1], answers=answers)

    def _increments(self, states: States) -> Rows:
        task = self._task
        rows = counter_rows(task, states, every_increment=True)
        if task.numbers == 2:
            return rows
        # A longer stream passes through held-out states. Their successors are never scored.
        sources = counter_streams(task, states)[:, :-1]
        allowed = self._space.in_training(sources.ravel()).reshape(sources.shape)
        return replace(rows, answers=np.where(allowed.repeat(task.bits, 1), rows.answers, UNSCORED))

    def _evaluation(self, part: Part) -> dict[str, Rows]:
        rng, strata = self._split.rng(1), np.flatnonzero(np.array(self._space.sizes(part)) > 0)
        even = strata.repeat(-(-EVALUATED // len(strata)))
        states = {
            "stratified": self._space.sample_strata(even, rng, part),
            "uniform": self._space.sample(EVALUATED, rng, "uniform", part),
        }
        return {name: counter_rows(self._task, drawn) for name, drawn in states.items()}
