"""The ways in which the addition task writes a sum."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from circuits.support.errors import InputError

_TEMPLATE = re.compile(r"(.*)\{a\}(.+)\{b\}(.+)\{sum\}(.*)", re.DOTALL)


class Line(NamedTuple):
    pieces: list[str]
    """The text up to the sum's last digit. Each digit is a piece, with the space before it."""
    numbers: list[range]
    """Which pieces are the digits of the first operand, of the second and of the sum."""


@dataclass(frozen=True)
class SumFormat:
    before: str
    plus: str
    equals: str
    after: str = ""
    between_digits: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """A template such as `{a} plus {b} is {sum}`, in which `\\n` is a new line."""
        match = _TEMPLATE.fullmatch(text.replace("\\n", "\n"))
        if match is None or any(re.search(r"\{(a|b|sum)\}", part) for part in match.groups()):
            raise InputError(
                f"--prompt-format must be {', '.join(FORMATS)}, or a template with {{a}}, {{b}} "
                f"and {{sum}}, once each, in that order and with text between; not {text[:40]!r}"
            )
        return cls(*match.groups())

    def solved(self, a: int, b: int) -> str:
        """A whole line, as an example for the model."""
        line = self.line([[int(digit) for digit in str(number)] for number in (a, b, a + b)])
        return "".join(line.pieces) + self.after + "\n"

    def line(self, numbers: Sequence[Sequence[int]]) -> Line:
        """From the digits of the two operands and of the sum, the most significant first."""
        line = Line([], [])
        for text, digits in zip((self.before, self.plus, self.equals), numbers, strict=True):
            if words := text.removesuffix(" "):
                line.pieces.append(words)
            line.numbers.append(range(len(line.pieces), len(line.pieces) + len(digits)))
            line.pieces.append(f"{text[len(words) :]}{digits[0]}")
            line.pieces.extend(f"{self.between_digits}{digit}" for digit in digits[1:])
        return line


FORMATS = {
    "paper": SumFormat("", " + ", " = ", between_digits=" "),
    "compact": SumFormat("", "+", "="),
    "natural": SumFormat("", " + ", " = "),
}
