"""Dyck-k of bounded depth: close the innermost bracket that is still open.

It is written as a `TextTask`, with nothing that a user's own task could not have.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from numpy.random import Generator

from circuits.support.errors import require_range
from circuits.tasks.custom import Custom
from circuits.tasks.setting import setting
from circuits.tasks.text_task import Prompt, TextTask

KINDS = ("()", "[]", "{}", "<>")
START = "#"
"""Begins every prompt, so that a head with nothing to read has a place to look."""
CLOSE = -1
"""A word is a list of moves: the kind of a bracket to open, or this to close the innermost."""
MAX_LENGTH = 1000


def openers(word: Sequence[int]) -> tuple[list[int], list[int]]:
    """Where the brackets that are still open are, the innermost last, and where the others are."""
    stack: list[int] = []
    closed = []
    for at, move in enumerate(word):
        if move == CLOSE:
            closed.append(stack.pop())
        else:
            stack.append(at)
    return stack, closed


@dataclass(frozen=True)
class Brackets(TextTask):
    kinds: int
    depth: int
    length: int

    name = "dyck"
    stratum_meaning = "depth"

    def prompt(self, word: Sequence[int]) -> Prompt:
        symbols, stack = [START], list[int]()
        for at, move in enumerate(word):
            if move == CLOSE:
                symbols.append(KINDS[word[stack.pop()]][1])
            else:
                symbols.append(KINDS[move][0])
                stack.append(at)
        opener, closer = KINDS[word[stack[-1]]][0], KINDS[word[stack[-1]]][1]
        pieces = [" " + symbol for symbol in symbols]
        return Prompt(pieces, " " + closer, [stack[-1] + 1], {"opener": opener}, len(stack))

    def pair(self, rng: Generator) -> tuple[Prompt, Prompt]:
        word = self._word(rng)
        return self._with_another_kind(word, openers(word)[0][-1], rng)

    def edits(self, rng: Generator) -> dict[str, tuple[Prompt, Prompt]]:
        word = self._word(rng)
        (*outer, source), closed = openers(word)
        places = {
            "change the matching opener": [source],
            "change another bracket that is still open": outer,
            "change a pair that is already closed": closed,
        }
        return {
            name: self._with_another_kind(word, among[rng.integers(len(among))], rng)
            for name, among in places.items()
            if among
        }

    def every_prompt(self) -> Iterator[Prompt]:
        waiting = [(list[int](), 0)]
        while waiting:
            word, depth = waiting.pop()
            if depth:
                yield self.prompt(word)
            if len(word) < self.length:
                kinds = range(self.kinds if depth < self.depth else 0)
                waiting += [([*word, kind], depth + 1) for kind in kinds]
                waiting += [([*word, CLOSE], depth - 1)] if depth else []

    def _with_another_kind(self, word: list[int], at: int, rng: Generator) -> tuple[Prompt, Prompt]:
        other = (word[at] + int(rng.integers(1, self.kinds))) % self.kinds
        return self.prompt(word), self.prompt([*word[:at], other, *word[at + 1 :]])

    def _word(self, rng: Generator) -> list[int]:
        """The depth is uniform, and then so is the number of pairs after the matching opener.

        Among all words, those that end with that opener would crowd out the hard ones.
        """
        draws = iter(rng.random(self.length + 4).tolist())

        def below(count: int) -> int:
            return int(next(draws) * count)

        def walk(steps: int, end: int, ceiling: int) -> Iterator[int]:
            height = 0
            for left in reversed(range(steps)):
                ways = [up for up in (1, -1) if 0 <= height + up <= ceiling]
                ways = [up for up in ways if abs(height + up - end) <= left]
                way, kind = divmod(below(len(ways) * self.kinds), self.kinds)
                height += ways[way]
                yield kind if ways[way] > 0 else CLOSE

        depth = 1 + below(self.depth)
        room = (self.length - depth) // 2
        after = below(room + 1) if depth < self.depth else 0
        before = max(below(room - after + 1) for _ in range(2))  # long words are far more numerous
        outside = walk(depth - 1 + 2 * before, depth - 1, self.depth)
        return [*outside, below(self.kinds), *walk(2 * after, 0, self.depth - depth)]


@dataclass(frozen=True)
class Dyck(Custom):
    defined: TextTask = field(init=False)
    source: None = field(init=False, default=None)
    brackets: int = setting(3, "how many kinds of bracket there are")
    depth: int = setting(4, "the most brackets that are open at once")
    length: int = setting(9, "the most brackets in a prompt")

    name: ClassVar[str] = "dyck"
    known_solver: ClassVar[str] = "--model dyck"
    trained_on: ClassVar[tuple[str, ...]] = ("brackets", "depth", "length")
    adjustable: ClassVar[tuple[str, ...]] = ("depth", "length")

    def __post_init__(self) -> None:
        require_range("--brackets", self.brackets, 2, len(KINDS))
        require_range("--length", self.length, 1, MAX_LENGTH)
        require_range("--depth", self.depth, 1, self.length)
        object.__setattr__(self, "defined", Brackets(self.brackets, self.depth, self.length))
        super().__post_init__()

    @classmethod
    def vocabulary(cls, options: Mapping[str, Any]) -> tuple[str, ...]:
        kinds = options.get("brackets", cls.brackets)
        require_range("--brackets", kinds, 2, len(KINDS))
        return (*"".join(KINDS[:kinds]), START)

    @property
    def choices(self) -> int:
        return self.brackets
