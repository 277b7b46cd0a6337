"""From a task's pieces of text to a model's tokens.

A task writes a prompt as pieces, one per symbol, each with the space that precedes it. An
encoding says which token each piece ended up in, so no task assumes a position.
"""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from circuits.support.errors import InputError

_ANCHORS = ("\n", "|", "0", ".", "a")
"""Texts to put before an answer. One of them is likely not to merge with it."""
_VISIBLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE_BYTES} | {
    chr(256 + index): byte for index, byte in enumerate(sorted({*range(256)} - {*_VISIBLE_BYTES}))
}
"""Byte-level BPE spells a visible byte as itself, and the others as characters from U+0100 on."""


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
        """Each token's own text, with its spaces. Part of a character is shown as `\\xe7`."""

    def text(self, tokens: Sequence[int]) -> str:
        """What consecutive tokens spell in the middle of a text, leading space included."""
        return "".join(self.decode(tokens))

    @abstractmethod
    def covering(self, pieces: Sequence[str]) -> list[list[int]]:
        """For each piece, the positions of the tokens that hold any of it."""

    def typed(self, prompt: str | Sequence[str]) -> tuple[int, ...]:
        """The tokens of a prompt that a person wrote, whole or in pieces."""
        return self.encode([prompt] if isinstance(prompt, str) else list(prompt)).tokens

    def readable(self, tokens: Sequence[int]) -> str:
        """A whole prompt, as it is shown to a person."""
        return self.text(tokens)

    @property
    def first_token(self) -> str | None:
        """What is put before each prompt: `BOS`, `EOS` if that stands in for one, or None."""
        return None

    @property
    @abstractmethod
    def ordinary_tokens(self) -> Sequence[int]:
        """The ids from which to draw random text."""

    @abstractmethod
    def token_for(self, pieces: Sequence[str], index: int, piece: str) -> int:
        """The token that would hold `piece` if it stood at `index`."""

    @abstractmethod
    def next_tokens(self, pieces: Sequence[str], piece: str) -> tuple[int, ...]:
        """The tokens of `piece` when it follows the prompt."""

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

    def covering(self, pieces: Sequence[str]) -> list[list[int]]:
        return [[position] for position in range(len(pieces))]

    def typed(self, prompt: str | Sequence[str]) -> tuple[int, ...]:
        if isinstance(prompt, str):
            longest_first = sorted(self.symbols, key=len, reverse=True)
            prompt = re.findall("|".join([*map(re.escape, longest_first), r"\S"]), prompt)
        return super().typed(prompt)

    def decode(self, tokens: Sequence[int]) -> list[str]:
        return [self.symbols[token] for token in tokens]

    def readable(self, tokens: Sequence[int]) -> str:
        """Symbols of several characters need spaces between them."""
        return (" " * (max(map(len, self.symbols)) > 1)).join(self.decode(tokens))

    def token_for(self, pieces: Sequence[str], index: int, piece: str) -> int:
        return self._ids[piece]

    def next_tokens(self, pieces: Sequence[str], piece: str) -> tuple[int, ...]:
        return (self._ids[piece],)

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

    def covering(self, pieces: Sequence[str]) -> list[list[int]]:
        offsets = self.tokenizer(
            "".join(pieces), add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )["offset_mapping"]
        covered = list(enumerate(offsets, len(self.encode(pieces).tokens) - len(offsets)))
        return [
            [at for at, (low, high) in covered if low < end and high > start and start < end]
            for start, end in pairwise(accumulate(map(len, pieces), initial=0))
        ]

    def decode(self, tokens: Sequence[int]) -> list[str]:
        return [self.text([token]) for token in tokens]

    def text(self, tokens: Sequence[int]) -> str:
        return b"".join(map(self._bytes, tokens)).decode(errors="backslashreplace")

    def _bytes(self, token: int) -> bytes:
        spelling = self.tokenizer.convert_ids_to_tokens(int(token))
        if spelling is None:  # many models have more logits than tokens
            return f"<token {token}>".encode()
        # Decoded after another token, since SentencePiece drops the space from a first one.
        lead, lead_text = self._lead
        both = self.tokenizer.decode([*lead, token], clean_up_tokenization_spaces=False)
        text = both.removeprefix(lead_text)
        if "\ufffd" in text:
            if byte := re.fullmatch("<0x([0-9A-F]{2})>", spelling):
                return bytes.fromhex(byte[1])
            if all(character in _BYTE_OF for character in spelling):
                return bytes(_BYTE_OF[character] for character in spelling)
        return text.encode()

    @cached_property
    def _lead(self) -> tuple[tuple[int, ...], str]:
        lead = self.ids("a")
        return lead, self.tokenizer.decode(lead, clean_up_tokenization_spaces=False)

    @property
    def first_token(self) -> str | None:
        if self.bos is None:
            return None
        # TransformerLens fills a missing BOS with the EOS, but not in the tokenizer's own settings.
        declared = self.tokenizer.init_kwargs.get("bos_token") is not None
        return "EOS" if self.bos == self.tokenizer.eos_token_id and not declared else "BOS"

    def token_for(self, pieces: Sequence[str], index: int, piece: str) -> int:
        tokens, where = self.encode([*pieces[:index], piece, *pieces[index + 1 :]])
        return tokens[where[index]]

    def next_tokens(self, pieces: Sequence[str], piece: str) -> tuple[int, ...]:
        tokens, where = self.encode([*pieces, piece])
        if where[-1] == where[-2]:
            raise InputError(f"this model's tokenizer merges {piece!r} into the prompt before it")
        return tokens[where[-2] + 1 :]

    def ids(self, text: str) -> tuple[int, ...]:
        """With no BOS and no limit."""
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def continuation(self, text: str) -> tuple[int, ...]:
        """The tokens of `text` where it follows other text, and starts a token of its own.

        SentencePiece puts a word-start marker before whatever it is given, so `ids("ed")` would
        spell " ed". These tokens have a leading space only if `text` has.
        """
        alone = self.ids(text)
        if self.text(alone) == text:
            return alone
        for anchor in _ANCHORS:
            before, joined = self.ids(anchor), self.ids(anchor + text)
            rest = joined[len(before) :]
            if rest and joined[: len(before)] == before and not self._gains_a_space(rest, text):
                return rest
        if self._gains_a_space(alone, text):
            raise InputError(f"this model's tokenizer cannot encode {text[:20]!r} inside a word")
        return alone

    def _gains_a_space(self, tokens: Sequence[int], text: str) -> bool:
        return self.text(tokens).startswith(" ") and not text[:1].isspace()

    def with_bos(self) -> Encoding:
        return Tokenized(self.tokenizer, self.context, self.tokenizer.bos_token_id is not None)

    @cached_property
    def ordinary_tokens(self) -> Sequence[int]:
        # Words and word parts only. Byte fragments and runs of spaces include tokens that were
        # never trained, whose logits lie hundreds below the rest and would swamp any mean.
        texts = ((i, self.tokenizer.decode([i])) for i in range(self.tokenizer.vocab_size))
        return [token for token, text in texts if text.isascii() and text.strip().isalpha()]


def require_own_tokens(encoded: Encoded, task: str) -> None:
    if len(set(encoded.where)) < len(encoded.where):
        raise InputError(f"the model cannot encode the {task} task: its tokenizer merges symbols")
