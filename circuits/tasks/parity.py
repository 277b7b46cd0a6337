"""Is a decimal number even? In the parity paper's ChatML vocabulary, or as a few-shot prompt."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from numpy.random import Generator

from circuits.support.errors import require_range
from circuits.tasks.base import Task
from circuits.tasks.encoding import require_own_tokens
from circuits.tasks.examples import Counterfactuals, EditFamily, Example, Pair, Target
from circuits.tasks.setting import setting

Number = list[int]

START, END = "<|im_start|>", "<|im_end|>"
# The paper gives only the template's length, 7. Ours opens with an empty system turn.
BEFORE, AFTER = (START, END, START, "user"), (END, START, "assistant")
MAX_DIGITS, FEW_SHOT_DIGITS = 249, 8
SHOTS = ("3184", "57", "90263", "6", "749", "2510")


@dataclass(frozen=True)
class Parity(Task):
    digits: int | None = setting(
        None,
        f"the longest number. Unset: {MAX_DIGITS}, or {FEW_SHOT_DIGITS} for a pretrained model",
    )

    name: ClassVar[str] = "parity"
    known_solver: ClassVar[str] = "--model parity"
    trained_on: ClassVar[tuple[str, ...]] = ("digits",)
    adjustable: ClassVar[tuple[str, ...]] = ("digits",)
    classes: ClassVar[int] = 2
    # The labels come first, so that their ids are also the classes of a two-way head.
    symbols: ClassVar[tuple[str, ...]] = (
        *("false", "true"),
        *"0123456789",
        *(START, END, "user", "assistant", "<pad>"),
    )
    variables: ClassVar[tuple[str, ...]] = ("even",)
    stratum_meaning: ClassVar[str] = "digit count"

    def __post_init__(self) -> None:
        require_range("--digits", self._longest, 2, 10_000)
        object.__setattr__(self, "digits", self._longest)
        self.example([1] * self._longest)  # refuses a length beyond the model's context

    @property
    def _longest(self) -> int:
        default = FEW_SHOT_DIGITS if self.encoding.natural_language else MAX_DIGITS
        return default if self.digits is None else self.digits

    @property
    def choices(self) -> int:
        return 2

    def example(self, number: Number) -> Example:
        even = number[-1] % 2 == 0
        digits = [f" {digit}" for digit in number]
        if self.encoding.natural_language:
            labels = (" odd", " even")
            shots = "".join(f"Number: {' '.join(s)} is{labels[int(s) % 2 == 0]}\n" for s in SHOTS)
            before, pieces = 1, [shots + "Number:", *digits, " is"]
        else:
            labels = ("false", "true")
            before, pieces = len(BEFORE), [*BEFORE, *digits, *AFTER]
        tokens, where = encoded = self.encoding.encode(pieces)
        require_own_tokens(encoded, self.name)
        start, answer, rival = self._parting(pieces, labels[even], labels[not even])
        tokens += start
        positions = tuple(where[before : before + len(number)])
        target = Target(len(tokens) - 1, answer, rival, positions[-1:], {"even": even})
        return Example(tokens, (target,), len(number), positions, started=len(start))

    def sample(self, count: int, rng: Generator) -> list[Example]:
        return [self.example(self._number(rng)) for _ in range(count)]

    def pairs(self, count: int, rng: Generator) -> dict[str, list[Pair]]:
        def draw() -> tuple[Example, Example]:
            number = self._number(rng)
            return self.example(number), self.example(_opposite_parity(number, rng))

        return {"last_digit": self._draw_pairs(count, draw)}

    def program(self, variables: Mapping[str, bool]) -> bool:
        return variables["even"]

    def counterfactuals(self, count: int, rng: Generator) -> Counterfactuals:
        # A one-digit number has no prefix to edit.
        numbers = [self._number(rng, shortest=2) for _ in range(count)]
        bases = [self.example(number) for number in numbers]

        def family(text: str, edit: Callable[[Number, Generator], Number]) -> EditFamily:
            return EditFamily(text, bases, [self.example(edit(n, rng)) for n in numbers])

        families = {
            "randomize_prefix": family("redraw the prefix, keep the last digit", _new_prefix),
            "last_digit_same": family("change the last digit, keep its parity", _same_parity),
            "last_digit_opposite": family("change the last digit's parity", _opposite_parity),
            "one_prefix_digit": family("change one digit of the prefix", _one_prefix_digit),
        }
        sweep = [[self.example([*n[:-1], last]) for last in range(10)] for n in numbers]
        return Counterfactuals(families, sweep)

    def _number(self, rng: Generator, shortest: int = 1) -> Number:
        return random_number(int(rng.integers(shortest, self._longest + 1)), rng)


def random_number(length: int, rng: Generator) -> Number:
    """Uniform digits, with no leading zero unless it is the only digit."""
    return [int(rng.integers(length > 1, 10)), *rng.integers(10, size=length - 1).tolist()]


def _new_prefix(number: Number, rng: Generator) -> Number:
    while (edited := [*random_number(len(number), rng)[:-1], number[-1]]) == number:
        pass
    return edited


def _same_parity(number: Number, rng: Generator) -> Number:
    return [*number[:-1], (number[-1] + 2 * int(rng.integers(1, 5))) % 10]


def _opposite_parity(number: Number, rng: Generator) -> Number:
    return [*number[:-1], (number[-1] + 1 + 2 * int(rng.integers(5))) % 10]


def _one_prefix_digit(number: Number, rng: Generator) -> Number:
    at = int(rng.integers(len(number) - 1))
    others = [digit for digit in range(at == 0, 10) if digit != number[at]]
    return [*number[:at], others[rng.integers(len(others))], *number[at + 1 :]]
