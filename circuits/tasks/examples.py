"""What a task hands to the probes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

VOCABULARY = -1
"""As a rival: every token, which makes the logit difference the answer's log-probability."""


@dataclass(frozen=True, slots=True)
class Target:
    """One scored prediction. Its logit difference is `answer`'s logit minus `rival`'s."""

    query: int
    """The position whose logits are scored: the one before the predicted token."""
    answer: int
    rival: int
    sources: tuple[int, ...] = ()
    """The positions that a correct algorithm must read."""
    variables: Mapping[str, int] = field(default_factory=dict)
    also_right: tuple[int, ...] = ()
    also_wrong: tuple[int, ...] = ()
    """A side with several tokens has the log-sum-exp of their logits."""


class Choice(NamedTuple):
    """The right and the wrong ways to go on from a prompt, each of one token or more."""

    answers: tuple[tuple[int, ...], ...]
    rivals: tuple[tuple[int, ...], ...]

    @property
    def common_start(self) -> tuple[int, ...]:
        """The tokens that all of them begin with, short of any one's last token.

        These belong to the prompt: the model chooses only after them. A tokenizer that splits
        digits, for one, writes " 7" and " 8" as a space and then a digit.
        """
        starts = [answer[:-1] for side in self for answer in side]
        return starts[0][: shared_prefix(starts)]

    @property
    def longest_stems(self) -> list[tuple[int, ...]]:
        """A stem is an answer without its last token. A pass over each of these scores them all."""
        stems = dict.fromkeys(answer[:-1] for side in self for answer in side)
        inner = {stem[:end] for stem in stems for end in range(len(stem))}
        return [stem for stem in stems if stem not in inner]

    def after(self, start: tuple[int, ...]) -> "Choice":
        """What is left to choose between, once this common start has been written."""
        return Choice(*(tuple(answer[len(start) :] for answer in side) for side in self))


@dataclass(frozen=True, slots=True)
class Example:
    """A token sequence, with the right answers written in wherever later tokens follow them."""

    tokens: tuple[int, ...]
    targets: tuple[Target, ...]
    """In order of position."""
    stratum: int = 0
    digits: tuple[int, ...] = ()
    """The position of each input digit, the least significant last."""
    choices: tuple[Choice, ...] = ()
    """If there are any, the one target is scored by their mean rather than by its own answer."""
    continuation: int = 0
    """How many of the last tokens are an answer under test, which no intervention touches."""
    spans: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """Parts of the prompt that the user has named, each with the positions of its tokens."""
    started: int = 0
    """How many of the last tokens are the start that its answers have in common."""
    values: Mapping[str, str] = field(default_factory=dict)
    """What an explanation may say of it, besides its targets' variables. From a template file,
    that is its `template` and the value of each slot and field."""
    quoted: Choice | None = None
    """Where the answers start a reply: their tokens after a space, as the prompt has them."""

    @classmethod
    def choosing(
        cls, prompt: tuple[int, ...], choices: Sequence[Choice], start: tuple[int, ...] = ()
    ) -> Self:
        """Scored after the prompt and `start`, which every answer begins with."""
        tokens, rest = prompt + start, tuple(choice.after(start) for choice in choices)
        answer, rival = (side[0][0] for side in rest[0])
        target = Target(len(tokens) - 1, answer, rival)
        return cls(tokens, (target,), choices=rest, started=len(start))

    @property
    def prompt(self) -> tuple[int, ...]:
        """Its tokens as they were given, whichever answers it is scored on."""
        return self.tokens[: len(self.tokens) - self.started]

    def scored_on(self, target: Target) -> Self:
        """This example with one target, and nothing after its query."""
        return replace(self, tokens=self.tokens[: target.query + 1], targets=(target,))


@dataclass(frozen=True, slots=True)
class Pair:
    """Two prompts of one length with one target each. Each one's answer is the other's rival."""

    clean: Example
    corrupt: Example

    @classmethod
    def between(cls, clean: Example, corrupt: Example) -> Self | None:
        """Pair two one-target examples, or return None if their tokens do not line up."""
        (first,), (second,) = clean.targets, corrupt.targets
        if first.query != second.query or first.answer == second.answer:
            return None
        return cls(
            clean.scored_on(replace(first, rival=second.answer)),
            corrupt.scored_on(replace(second, rival=first.answer)),
        )


@dataclass(frozen=True)
class EditFamily:
    """One kind of counterfactual edit: `edited[i]` is `bases[i]` after it. One target each."""

    description: str
    bases: Sequence[Example]
    edited: Sequence[Example]


@dataclass(frozen=True)
class Counterfactuals:
    families: Mapping[str, EditFamily | str]
    """A string in place of a family says why these settings have none."""
    sweep: Sequence[Sequence[Example]] = ()
    """`sweep[prefix][digit]`: one fixed prefix with each possible last digit, if it has one."""


def shared_prefix(sequences: Iterable[tuple[int, ...]]) -> int:
    """How many leading tokens all the sequences have in common."""
    rows = list(sequences)
    low, high = min(rows), max(rows)
    differing = (i for i, (a, b) in enumerate(zip(low, high, strict=False)) if a != b)
    return next(differing, len(low))
