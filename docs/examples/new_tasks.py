"""Two tasks that played no part in the making of the search for programs."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import product

from numpy.random import Generator

from circuits import Prompt, TextTask


class Listed(TextTask):
    """Draws its pairs from a list of all its prompts."""

    def __init__(self) -> None:
        self.prompts = list(self.every_prompt())

    @abstractmethod
    def every_prompt(self) -> Iterator[Prompt]: ...

    def pair(self, rng: Generator) -> tuple[Prompt, Prompt]:
        first, second = rng.integers(len(self.prompts), size=2)
        return self.prompts[first], self.prompts[second]


class Lift(Listed):
    """The floor that a lift reaches, from a start and four moves: `6` for `5udu.=`."""

    name, symbols = "lift", tuple("0123456789ud.=")

    def every_prompt(self) -> Iterator[Prompt]:
        for start, moves in product(range(10), product("ud.", repeat=4)):
            if 0 <= (floor := start + moves.count("u") - moves.count("d")) <= 9:
                yield Prompt([str(start), *moves, "="], str(floor))


class Undo(Listed):
    """The last letter, or the one before it if `!` takes the last back: `b` for `cabd!=`."""

    name, symbols = "undo", tuple("abcd!=")

    def every_prompt(self) -> Iterator[Prompt]:
        for word in (word for length in range(2, 6) for word in product("abcd", repeat=length)):
            yield Prompt([*word, "="], word[-1])
            yield Prompt([*word, "!", "="], word[-2])
