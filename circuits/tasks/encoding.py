"""From a task's pieces of text to a model's tokens.

A task writes a prompt as pieces, one per symbol, each with the space that precedes it. An
encoding says which token each piece ended up in, so no task assumes a position.
"""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

from circuits.chat import Chat, ChatTemplate, Framed
from circuits.support.errors import InputError
from circuits.tasks.examples import Choice, shared_prefix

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
    chat: Chat | None = None

    def __init__(self, context: int) -> None:
        self.context = context

    @abstractmethod
    def encode(self, pieces: Sequence[str], answered: int = 0) -> Encoded:
        """The last `answered` pieces are the answer, which in a chat is the assistant's."""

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

    def as_given(self, tokens: Sequence[int]) -> tuple[int, ...]:
        """A prompt without what is put around it: the BOS token, or a chat template."""
        return tuple(tokens[self.bos is not None :])

    def written(self, tokens: Sequence[int]) -> str:
        """The text that `typed` makes these tokens of."""
        return self.readable(self.as_given(tokens))

    def quoted(self, answers: Sequence[str], wrong: Sequence[str]) -> Choice | None:
        """The tokens that a prompt would have for these answers, if a reply has others."""
        return None

    @property
    def first_token(self) -> str | None:
        """What is put before each prompt: `BOS`, `EOS` if that stands in for one, or None."""
        return None

    @property
    @abstractmethod
    def ordinary_tokens(self) -> Sequence[int]:
        """The ids from which to draw random text."""

    @abstractmethod
    def token_for(self, pieces: Sequence[str], index: int, piece: str, answered: int = 0) -> int:
        """The token that would hold `piece` if it stood at `index`."""

    @abstractmethod
    def next_tokens(self, pieces: Sequence[str], piece: str) -> tuple[int, ...]:
        """The tokens of `piece` when it follows the prompt."""

    def with_bos(self) -> "Encoding":
        """This encoding with a BOS token first, if the model has one, and no chat template."""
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

    def encode(self, pieces: Sequence[str], answered: int = 0) -> Encoded:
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

    def token_for(self, pieces: Sequence[str], index: int, piece: str, answered: int = 0) -> int:
        return self._ids[piece]

    def next_tokens(self, pieces: Sequence[str], piece: str) -> tuple[int, ...]:
        return (self._ids[piece],)

    @property
    def ordinary_tokens(self) -> Sequence[int]:
        return range(len(self.symbols))


class Tokenized(Encoding):
    """A pretrained model's Hugging Face tokenizer."""

    natural_language = True

    def __init__(
        self, tokenizer: Any, context: int, bos: bool | None, chat: Chat | None = None
    ) -> None:
        """Where `bos` is None, prompts start with that token only if the chat template says so."""
        super().__init__(context)
        self.tokenizer, self.size, self.chat = tokenizer, len(tokenizer), chat
        self._template = None if chat is None else ChatTemplate(tokenizer, chat)
        if self._template and self.ids(self._template.opening)[:1] == (tokenizer.bos_token_id,):
            if bos is False:
                raise InputError("--no-bos: this model's chat template starts with the BOS token")
            bos = True
        if bos:
            if tokenizer.bos_token_id is None:
                raise InputError("--bos: this model's tokenizer has no BOS token")
            self.bos = tokenizer.bos_token_id

    def framed(self, prompt: str) -> Framed:
        if self._template is None:
            return Framed.bare(prompt)
        own = prompt.removeprefix(self.tokenizer.bos_token or "")  # which is not said twice
        framed = self._template.framed(own)
        return framed._replace(trimmed=framed.trimmed + len(prompt) - len(own))

    def answer(self, text: str) -> str:
        """As it follows a `framed` prompt."""
        return text if self._template is None else self._template.answer(text)

    def encode(self, pieces: Sequence[str], answered: int = 0) -> Encoded:
        text, ranges = self._laid_out(pieces, answered)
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
        for piece, (_, length) in zip(pieces, ranges, strict=True):
            index = bisect_right(ends, length - 1)
            lost = index == len(ids) or ids[index] in unknown or spans[index][0] >= length
            if lost and piece.strip():
                raise InputError(f"this model's tokenizer cannot encode {piece.strip()[-20:]!r}")
            where.append(index + len(tokens) - len(ids))
        return Encoded(tokens, where)

    def covering(self, pieces: Sequence[str]) -> list[list[int]]:
        text, ranges = self._laid_out(pieces)
        offsets = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )["offset_mapping"]
        covered = list(enumerate(offsets, len(self.encode(pieces).tokens) - len(offsets)))
        return [
            [at for at, (low, high) in covered if low < end and high > start and start < end]
            for start, end in ranges
        ]

    def _laid_out(
        self, pieces: Sequence[str], answered: int = 0
    ) -> tuple[str, list[tuple[int, int]]]:
        """The text that the model reads, and the characters that each piece has in it."""
        count = len(pieces) - answered
        framed = self.framed("".join(pieces[:count]))
        answer = [self.answer(pieces[count]), *pieces[count + 1 :]] if answered else []
        asked = pairwise(accumulate(map(len, pieces[:count]), initial=0))
        said = pairwise(accumulate(map(len, answer), initial=len(framed.text)))
        return framed.text + "".join(answer), [*starmap(framed.moved, asked), *said]

    def as_given(self, tokens: Sequence[int]) -> tuple[int, ...]:
        if self._template is None:
            return super().as_given(tokens)
        opening, closing = self._frame
        rest = tuple(tokens[shared_prefix([tuple(tokens), opening]) :])
        ends = (at for at in range(len(rest), -1, -1) if rest[at : at + len(closing)] == closing)
        end = next(ends, len(rest))
        return rest[:end] + rest[end + len(closing) :]

    def written(self, tokens: Sequence[int]) -> str:
        """A space that the chat template ends with is in the prompt's first token."""
        spaced = self._template is not None and self._template.opening.endswith(" ")
        return super().written(tokens).removeprefix(" " * spaced)

    @cached_property
    def _frame(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The tokens that stand before any prompt, and those that stand after it."""
        one, other = self.typed("a"), self.typed("0")
        before, after = shared_prefix([one, other]), shared_prefix([one[::-1], other[::-1]])
        return one[:before], one[len(one) - after :]

    @property
    def answers_start_a_reply(self) -> bool:
        return self.chat is not None and not self.chat.reply_start

    def quoted(self, answers: Sequence[str], wrong: Sequence[str]) -> Choice | None:
        if not self.answers_start_a_reply:
            return None
        spaced = ([" " + text.lstrip(" ") for text in side] for side in (answers, wrong))
        return Choice(*(tuple(map(self.continuation, side)) for side in spaced))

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

    def token_for(self, pieces: Sequence[str], index: int, piece: str, answered: int = 0) -> int:
        tokens, where = self.encode([*pieces[:index], piece, *pieces[index + 1 :]], answered)
        return tokens[where[index]]

    def next_tokens(self, pieces: Sequence[str], piece: str) -> tuple[int, ...]:
        prompt, joined = self.encode(pieces).tokens, self.encode([*pieces, piece], 1).tokens
        if joined[: len(prompt)] != prompt or joined == prompt:
            raise InputError(f"this model's tokenizer merges {piece!r} into the prompt before it")
        return joined[len(prompt) :]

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
