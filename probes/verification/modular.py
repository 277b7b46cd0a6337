"""The sums of a modular-addition model. State a * p + b is the sum of a and b."""

from collections.abc import Iterable, Iterator

from circuits.models.small.forward import Predictor
from circuits.tasks.modular import Modular
from circuits.tasks.rows import Rows
from probes.verification.options import VerifyOptions
from probes.verification.tally import Checked, Suite


def sums(task: Modular, states: Iterable[int]) -> Rows:
    return Rows.of([task.example(*divmod(state, task.modulus)) for state in states])


class ModularSuite(Suite[int]):
    def __init__(self, predict: Predictor, task: Modular, options: VerifyOptions) -> None:
        super().__init__(options, task.modulus**2)
        self._predict, self._task = predict, task

    def states(self) -> Iterator[int]:
        if self.exhaustive:
            return iter(range(self.planned))
        return (int(self.rng.integers(self._task.modulus**2)) for _ in range(self.planned))

    def rows(self, states: list[int]) -> Rows:
        return sums(self._task, states)

    def check(self, states: list[int]) -> Checked:
        rows, modulus = self.rows(states), self._task.modulus
        misses = self._predict(rows) != rows.answers
        return Checked(rows.strata, misses, lambda i: "{} + {}".format(*divmod(states[i], modulus)))
