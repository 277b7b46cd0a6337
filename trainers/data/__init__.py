"""Each task's training and held-out data."""

from circuits.tasks.base import Task
from circuits.tasks.counter import Counter
from circuits.tasks.modular import Modular
from circuits.tasks.parity import Parity
from trainers.data.base import Data, DataSplit
from trainers.data.counter import CounterData
from trainers.data.hashed import HashedData
from trainers.data.listed import ModularData, ParityData

__all__ = ["Data", "DataSplit", "make_data"]

_DATA: dict[type[Task], type[Data]] = {
    Counter: CounterData,
    Modular: ModularData,
    Parity: ParityData,
}
"""The tasks whose states are counted. Any other is split by a hash of each sequence."""


def make_data(task: Task, split: DataSplit) -> Data:
    return _DATA.get(type(task), HashedData)(task, split)
