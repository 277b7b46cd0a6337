"""The task in a sentence, and its examples as a reader sees them."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from probes.report.formats import pairs_name
from probes.results.explanations import Words
from probes.results.study import Studied

_CONTEXT = 48
"""How many pieces of a long prompt are shown, from just before the first that matters."""


class _Wording(NamedTuple):
    task: str
    needed: str
    """The tokens that any correct algorithm must read."""
    pairs: dict[str, str]
    """How the two prompts of each family differ."""


_BUILT_IN = {
    "counter": _Wording(
        "Given a number in binary, write the next number, one bit at a time.",
        "the same bit of the previous number",
        {
            "carry": "differ in whether a carry reaches the bit to be written",
            "bit": "differ in the bit that is copied from the previous number",
        },
    ),
    "addition": _Wording(
        "Add two numbers, and write the digits of the sum.",
        "the two digits of the column being added",
        {
            "carry": "differ in whether a carry enters the digit to be written",
            "digit": "differ in one digit of the column being added",
            "chain": "differ in a carry that comes through a column that adds up to 9",
        },
    ),
    "parity": _Wording(
        "Say whether a number is even.",
        "the number's last digit",
        {"last_digit": "differ in whether the last digit is even"},
    ),
    "modular": _Wording(
        "Add two numbers, and give the remainder of the sum by a fixed modulus.",
        "the two numbers",
        {"operand": "differ in the second number"},
    ),
    "dyck": _Wording(
        "Close the innermost bracket that is still open.",
        "the matching opening bracket",
        {"given": "differ in the kind of that bracket"},
    ),
    "induction": _Wording(
        "Continue a run of random tokens that has been seen once before.",
        "the token to copy",
        {"source": "differ in the token to copy"},
    ),
}


class Piece(NamedTuple):
    text: str
    changed: bool = False


class PairText(NamedTuple):
    caption: str
    clean: list[Piece]
    corrupt: list[Piece]
    """Empty if no pair was recorded."""
    answer: str
    wrong_answer: str | None


def task_sentence(results: Studied) -> str:
    run = results.run
    if results.audit:
        source = run.task_settings.get("source", "the pairs")
        return f"Continue each prompt of {source} with its right answer, not its wrong one."
    if known := _wording(results):
        return known.task
    return f"Continue each prompt of the {run.task} task with its right answer."


def needed_tokens(results: Studied) -> str:
    known = _wording(results)
    return known.needed if known else "the needed tokens"


def when_predicting(results: Studied) -> str:
    """Where the attention probe reads a head. A head's role is read at one token only."""
    several = len(results.behaviour.example.queries) > 1
    return "on average over all the answer's tokens" if several else "when predicting the answer"


def usual_words(results: Studied, place: Words) -> str:
    """Among a few symbols, examples of what stands there say nothing unless it never varies."""
    if not place.words or (results.behaviour.example.spaced and place.distinct > 1):
        return ""
    words = [f"“{word.strip(' ')[:24] or word}”" for word in place.words[:2]]
    return f" ({', '.join(words + ['…'] * (place.distinct > 2))})"


def pair_meanings(results: Studied) -> dict[str, str]:
    """For each family of a built-in task, by a name such as `carry pairs`."""
    known, families = _wording(results), results.behaviour.pairs
    meanings = known.pairs if known else {}
    return {pairs_name(k): meanings[k] for k in families if k in meanings}


def example_pairs(results: Studied) -> list[PairText]:
    """One for each family."""
    behaviour, meanings, found = results.behaviour, pair_meanings(results), []
    for family, pairs in behaviour.pairs.items():
        if shown := pairs.example:
            name = pairs_name(family)
            caption = f"The {name} {meanings[name]}." if name in meanings else ""
            sides = _marked(spaced(results, shown.clean), spaced(results, shown.corrupt))
            found.append(PairText(caption, *sides, shown.answer, shown.wrong_answer))
    if found:
        return found
    example = behaviour.example
    prompt = last_line(results, example.tokens[results.run.bos : example.queries[0] + 1])
    return [PairText("", [Piece(prompt)], [], joined(results, example.answers), None)]


def mistakes(results: Studied) -> list[tuple[str, str, str]]:
    """Each a prompt, its right answer and the model's."""
    return [
        (last_line(results, x.prompt), joined(results, x.answers), joined(results, x.predicted))
        for x in results.behaviour.mistakes
    ]


def _wording(results: Studied) -> _Wording | None:
    """A user's own task may have a built-in one's name."""
    run = results.run
    return None if run.task_source else _BUILT_IN.get(run.task)


def spaced(results: Studied, tokens: Sequence[str]) -> list[str]:
    """Symbols of several characters need spaces between them to be read."""
    example = results.behaviour.example
    gap = " " * (example.spaced and max(map(len, example.tokens)) > 1)
    return [gap * bool(i) + token for i, token in enumerate(tokens)]


def joined(results: Studied, tokens: Sequence[str]) -> str:
    return "".join(spaced(results, tokens))


def last_line(results: Studied, tokens: Sequence[str]) -> str:
    start = _start(tokens, len(tokens) - 1, len(tokens))
    return "… " * bool(start) + joined(results, tokens[start:])


def _start(pieces: Sequence[str], first_needed: int, end: int) -> int:
    """Where to start showing a prompt: on the line of the first piece that must be seen."""
    lines = (i + 1 for i, piece in enumerate(pieces[:first_needed]) if piece.endswith("\n"))
    line = max(lines, default=0)
    longest = _CONTEXT if max(map(len, pieces), default=0) > 1 else 3 * _CONTEXT
    return max(line, min(first_needed - longest // 4, end - longest))


def _common_start(first: list[str], second: list[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _marked(clean: list[str], corrupt: list[str]) -> tuple[list[Piece], list[Piece]]:
    same = _common_start(clean, corrupt)
    tail = _common_start(clean[same:][::-1], corrupt[same:][::-1])
    start, aligned = _start(clean, same, len(clean)), len(clean) == len(corrupt)

    def pieces(own: list[str], other: list[str]) -> list[Piece]:
        found = [
            Piece(text, text != other[i] if aligned else same <= i < len(own) - tail)
            for i, text in enumerate(own)
        ][start:]
        if len(found) > 4 * _CONTEXT:
            found[2 * _CONTEXT : -_CONTEXT] = [Piece(" … ")]
        return [Piece("… ")] * bool(start) + found

    return pieces(clean, corrupt), pieces(corrupt, clean)
