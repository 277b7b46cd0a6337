"""From a task's pieces of text to a model's tokens.

A task writes a prompt as pieces, one per symbol, each with the space that precedes it. An
encoding says which token each piece ended up in, so no task assumes a position.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from circuits.errors import InputError


class Encoded(NamedTuple):
    tokens: tuple[int, ...]
    where: Sequence[int]
    """For each piece, the position of the token that holds its last character."""


class Encoding(ABC):
    natural_language: bool
    """Whether the model was pretrained on text, and so needs a task shown to it by example."""
    size: int
    bos: int | None = None

    def __init__(self, context: int) -> None:
        self.context = context

    @abstractmethod
    def encode(self, pieces: Sequence[str]) -> Encoded: ...

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> list[str]:
        """Each token's text."""

    @property
    @abstractmethod
    def ordinary_tokens(self) -> Sequence[int]:
        """The ids from which to draw random text."""

    @abstractmethod
    def token_for(self, pieces: Sequence[str], index: int, piece: str) -> int:
        """The token that would hold `piece` if it stood at `index`."""

    @abstractmethod
    def next_token(self, pieces: Sequence[str], piece: str) -> int:
        """The first token of `piece` when it follows the prompt."""

    def with_bos(self) -> "Encoding":
        """This encoding with a BOS token first, if the model has one."""
        return self

    def sequence(self, tokens: Sequence[int]) -> tuple[int, ...]:
        """The model's input for these tokens: BOS first if in use, and never truncated."""
        row = tuple(tokens) if self.bos is None else (self.bos, *tokens)
        if len(row) > self.context:
            raise InputError(
                f"a prompt of {len(row):,} tokens is beyond the model's context of {self.context:,}"
            )
        return row


class Vocabulary(Encoding):
    """A small model's own symbols, one token each."""

    natural_language = False

    def __init__(self, symbols: Sequence[str], context: int) -> None:
        super().__init__(context)
        self.symbols, self.size = tuple(symbols), len(symbols)
        self._ids = {space + s: i for i, s in enumerate(symbols) for space in ("", " ")}

    def encode(self, pieces: Sequence[str]) -> Encoded:
        try:
            ids = [self._ids[piece] for piece in pieces]
        except KeyError as missing:
            raise InputError(f"{missing} is not one of the task's symbols") from None
        return Encoded(self.sequence(ids), range(len(pieces)))

    def decode(self, tokens: Sequence[int]) -> list[str]:
        return [self.symbols[token] for token in tokens]

    def token_for(self, pieces: Sequence[str], index: int, piece: str) -> int:
        return self._ids[piece]

    def next_token(self, pieces: Sequence[str], piece: str) -> int:
        return self._ids[piece]

    @property
    def ordinary_tokens(self) -> Sequence[int]:
        return range(len(self.symbols))


class Tokenized(Encoding):
    """A pretrained model's Hugging Face tokenizer."""

    natural_language = True

    def __init__(self, tokenizer: Any, context: int, bos: bool) -> None:
        super().__init__(context)
        self.tokenizer, self.size = tokenizer, len(tokenizer)
        if bos:
            if tokenizer.bos_token_id is None:
                raise InputError("--bos: this model's tokenizer has no BOS token")
            self.bos = tokenizer.bos_token_id

    def encode(self, pieces: Sequence[str]) -> Encoded:
        text = "".join(pieces)
        # The tokenizer may add a BOS of its own; `sequence` is the only place that should.
        encoded = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        ids, spans = encoded["input_ids"], encoded.get("offset_mapping")
        if spans is None:
            raise InputError("this model's tokenizer does not say which text each token covers")
        tokens = self.sequence(ids[1:] if ids[:1] == [self.bos] else ids)
        ends = [end for _, end in spans]
        # GPT-2 and Pythia have no unknown text; their `unk_token` is just the end-of-text token.
        unknown = {self.tokenizer.unk_token_id} - {self.tokenizer.eos_token_id}
        where = []
        for piece, length in zip(pieces, accumulate(map(len, pieces)), strict=True):
            index = bisect_right(ends, length - 1)
            lost = index == len(ids) or ids[index] in unknown or spans[index][0] >= length
            if lost and piece.strip():
                raise InputError(f"this model's tokenizer cannot encode {piece.strip()[-20:]!r}")
            where.append(index + len(tokens) - len(ids))
        return Encoded(tokens, where)

    def decode(self, tokens: Sequence[int]) -> list[str]:
        return [self.tokenizer.decode([token]) for token in tokens]

    def token_for(self, pieces: Sequence[str], index: int, piece: str) -> int:
        tokens, where = self.encode([*pieces[:index], piece, *pieces[index + 1 :]])
        return tokens[where[index]]

    def next_token(self, pieces: Sequence[str], piece: str) -> int:
        tokens, where = self.encode([*pieces, piece])
        if where[-1] == where[-2]:
            raise InputError(f"this model's tokenizer merges {piece!r} into the prompt before it")
        return tokens[where[-2] + 1]

    def ids(self, text: str) -> tuple[int, ...]:
        """With no BOS and no limit."""
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def with_bos(self) -> Encoding:
        return Tokenized(self.tokenizer, self.context, self.tokenizer.bos_token_id is not None)

    @cached_property
    def ordinary_tokens(self) -> Sequence[int]:
        # Words and word parts only. Byte fragments and runs of spaces include tokens that were
        # never trained, whose logits lie hundreds below the rest and would swamp any mean.
        texts = enumerate(self.decode(range(self.tokenizer.vocab_size)))
        return [token for token, text in texts if text.isascii() and text.strip().isalpha()]


def require_own_tokens(encoded: Encoded, task: str) -> None:
    if len(set(encoded.where)) < len(encoded.where):
        raise InputError(f"the model cannot encode the {task} task: its tokenizer merges symbols")
