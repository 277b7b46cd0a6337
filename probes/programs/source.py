"""A program as the text of `program.py`. A task's symbols reach it only as string literals."""

import builtins
import keyword
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from textwrap import indent
from typing import NamedTuple

from probes.programs.answers import Branch, Program, assigning, variables
from probes.programs.prompts import NONE, Alphabet
from probes.programs.steps import Step

MOST_LINES, MOST_BYTES = 150, 8000
MOST_COMMENT, MOST_DOCSTRING = 94, 6
"""In characters, and in lines of up to that many."""

_ONE_LINE, _LONGEST_NAME = 60, 20
_OPENING = """def predict(prompt: list[str]) -> str:
    i = len(prompt) - 1  # the last position, where the model answers
    token = dict(enumerate(prompt)).get  # None outside the prompt"""
_HELPERS = {
    "places": """def places(start, stop, stride=1):
    return [j for j in range(start, stop, stride) if 0 <= j <= i]""",
    "find": """def find(symbol):
    return prompt.index(symbol) if symbol in prompt else i + 1""",
    "commonest": """def commonest(symbols):
    return max(symbols, key=symbols.count, default=None)""",
}
_TAKEN = {"predict", "prompt", "i", "j", "x", "token", "value", "answer", *_HELPERS, *dir(builtins)}


class Source(NamedTuple):
    text: str
    names: dict[Step, str]
    lines: dict[Step, tuple[int, int]]
    """Each variable's first and last line, from 1."""

    def load(self) -> Callable[[list[str]], str]:
        scope: dict = {}
        exec(self.text, scope)
        return scope["predict"]


class Writer:
    """Calling it gives a step's name or, if that has no line of its own, its code."""

    def __init__(self, alphabet: Alphabet) -> None:
        self._alphabet = alphabet
        self.names: dict[Step, str] = {}

    def __call__(self, step: Step) -> str:
        if step not in self.names:
            return step.code(self)
        return self.names[step] + "[j]" * (step.role == "mark")

    def operand(self, step: Step) -> str:
        return self(step) if step in self.names or self(step) == "i" else f"({self(step)})"

    def number(self, step: Step) -> str:
        return f"value({self(step)})" if step.gives == "token" else self.operand(step)

    def symbol(self, token: int) -> str:
        return "None" if token == NONE else ascii(self._alphabet.symbols[token])

    def word(self, token: int) -> str:
        """The symbol, if it can be part of a name."""
        symbol = self._alphabet.symbols[token]
        return symbol if re.fullmatch(r"[A-Za-z0-9]{1,8}", symbol) else ""

    def literal(self, step: Step, value: int) -> str:
        if step.gives == "token":
            return self.symbol(value)
        return str(bool(value) if step.gives == "flag" else value)

    def one_of(self, code: str, literals: Sequence[str]) -> str:
        if len(literals) > 1:
            return f"{code} in {self.braces(literals)}"
        return f"{code} is None" if literals[0] == "None" else f"{code} == {literals[0]}"

    def braces(self, items: Iterable[str]) -> str:
        lines: list[str] = []
        for item in items:
            if lines and len(lines[-1]) + len(item) <= _ONE_LINE:
                lines[-1] += f", {item}"
            else:
                lines.append(item)
        if len(lines) == 1:
            return f"{{{lines[0]}}}"
        return "{\n" + "".join(f"    {line},\n" for line in lines) + "}"

    def declare(self, step: Step, wish: str | None) -> str:
        """Give the step a name: the one wished for, if that is a plain one."""
        plain = wish and re.fullmatch(r"[A-Za-z]\w*", wish, re.ASCII) and len(wish) <= _LONGEST_NAME
        reserved = {*_TAKEN, *keyword.kwlist}
        stem = wish if wish and plain and wish not in reserved else step.name(self)
        taken = {*reserved, *self.names.values()}
        choices = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        self.names[step] = next(name for name in choices if name not in taken)
        return self.names[step]

    def value_helper(self, tokens: Iterable[int]) -> str:
        worth = self._alphabet.values
        table = self.braces(f"{self.symbol(x)}: {worth[x]}" for x in tokens if worth[x])
        opening = "def value(symbol):  # a numeral's number, or a rank among the other symbols\n"
        return opening + indent(f"return {table}.get(symbol, 0)", "    ")


def written(
    program: Program,
    alphabet: Alphabet,
    comments: Mapping[Step, str],
    wishes: Mapping[Step, str] | None = None,
    docstring: Sequence[str] = (),
) -> Source:
    """`comments` has one for the program, and one for each step that is to be a variable."""
    write, blocks = Writer(alphabet), dict[Step, str]()
    for step in (step for step in comments if step != program):
        code = step.code(write)
        if step.role == "mark":
            code = f"[{code} for j in range(i + 1)]"
        blocks[step] = f"{write.declare(step, (wishes or {}).get(step))} = {code}"
    blocks[program] = assigning(program, write)
    helpers = _HELPERS | {"value": write.value_helper(range(len(alphabet.symbols)))}
    used = [code for name, code in helpers.items() if _calls(name, blocks.values())]
    lines = ['"""' + docstring[0], *docstring[1:], '"""', "", ""] if docstring else []
    lines += "\n\n".join([_OPENING, *(indent(code, "    ") for code in used)]).split("\n")
    spans = {}
    for step, code in blocks.items():
        own = indent(f"# {comments[step]}\n{code}", "    ").split("\n")
        spans[step] = len(lines) + 3, len(lines) + 1 + len(own)
        lines += ["", *own]
    lines += [""] * isinstance(program, Branch) + ["    return answer"]
    return Source("\n".join(lines) + "\n", write.names | {program: "answer"}, spans)


def fits(program: Program, alphabet: Alphabet) -> bool:
    """Whether it is short enough, with every step on a line and the longest names and comments."""
    steps, comment = [*variables(program), program], "x" * MOST_COMMENT
    wishes = dict.fromkeys(steps, "x" * _LONGEST_NAME)
    docstring = [comment] * MOST_DOCSTRING
    text = written(program, alphabet, dict.fromkeys(steps, comment), wishes, docstring).text
    return text.count("\n") <= MOST_LINES and len(text) <= MOST_BYTES


def _calls(helper: str, blocks: Iterable[str]) -> bool:
    return any(re.search(rf"\b{helper}\(|key={helper}\b", code) for code in blocks)
