"""A prompt as the user's turn in a tokenizer's chat template. This imports nothing heavy."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from circuits.support.errors import InputError, first_line

_USER, _REPLY = "\ue000", "\ue001"
"""Private-use characters that stand in for the two turns, to see what a template writes there."""
_TODAY = datetime(2024, 7, 26)
_FILLED_IN = "".join(f"|replace('%{x}', '{_TODAY:%{x}}')" for x in "aAbBcdDeFHIjmMpSTxXyY")
_FIXED_DATE = "{% macro strftime_now(text) %}{{ text|replace('%-d', '%d')" + _FILLED_IN
_FIXED_DATE += " }}{% endmacro %}\n"
"""Goes before a template, so that one that writes the date gives the same prompts on any day.
It is a macro because `transformers` hands a template no function of ours."""


@dataclass(frozen=True)
class Chat:
    """What the user chose of the conversation around each prompt."""

    system_prompt: str | None = None
    """None leaves it to the template, which may have one of its own."""
    reply_start: str = ""
    """What the assistant has said so far. The answer comes next."""


class Framed(NamedTuple):
    """All the text that the model reads before its answer, and where the prompt lies in that."""

    text: str
    start: int
    end: int
    trimmed: int = 0
    """How many characters of white space the prompt has before `start`."""

    @classmethod
    def bare(cls, prompt: str) -> "Framed":
        return cls(prompt, 0, len(prompt))

    def moved(self, start: int, end: int) -> tuple[int, int]:
        """From a range of the prompt's characters to the same characters in `text`."""
        first, last = (self.start + max(at - self.trimmed, 0) for at in (start, end))
        return min(first, self.end), min(last, self.end)


class ChatTemplate:
    """Each prompt is rendered by the tokenizer itself, so what its template trims is trimmed."""

    def __init__(self, tokenizer: Any, chat: Chat) -> None:
        if not tokenizer.chat_template:
            raise InputError("--chat: this model's tokenizer has no chat template")
        self._tokenizer, self.chat = tokenizer, chat
        self.opening, found, self._closing = self._rendered(_USER).rpartition(_USER)
        if not found:
            raise InputError("--chat: this model's chat template leaves out the user's turn")
        if (chat.system_prompt or "").strip() not in self.opening:
            raise InputError("--system-prompt: this model's chat template leaves it out")
        # Llama 2's template, for one, writes a space before a reply, but not before an empty one.
        before_reply = self._rendered(_USER, _REPLY).partition(_REPLY)[0]
        self._space = " " * (before_reply.endswith(" ") or self._closing.endswith(" "))

    def framed(self, prompt: str) -> Framed:
        if self._closing.strip() and prompt.rstrip().endswith(self._closing.strip()):
            raise InputError("this prompt is in the chat template already, so leave out --chat")
        text, words = self._rendered(prompt), prompt.strip()
        start = text.removesuffix(self._closing).rfind(words)
        if start < 0:
            raise InputError(f"--chat: this model's chat template rewrites {words[:40]!r}")
        reply = self.chat.reply_start
        # A space before the answer is part of its first token.
        whole = text.rstrip(" ") + (self._spaced(reply) if reply else "")
        trimmed = len(prompt) - len(prompt.lstrip())
        return Framed(whole.rstrip(" "), start, start + len(words), trimmed)

    def answer(self, text: str) -> str:
        """As it follows a `framed` prompt. It starts a reply without a space of its own."""
        if not self.chat.reply_start:
            return self._spaced(text)
        return " " + text.lstrip(" ") if self.chat.reply_start.endswith(" ") else text

    def _spaced(self, reply: str) -> str:
        return self._space + reply.lstrip(" ")

    def _rendered(self, prompt: str, reply: str | None = None) -> str:
        turns = {"system": self.chat.system_prompt, "user": prompt, "assistant": reply}
        try:
            return self._tokenizer.apply_chat_template(
                [{"role": role, "content": x} for role, x in turns.items() if x is not None],
                chat_template=_FIXED_DATE + self._tokenizer.get_chat_template(),
                tokenize=False,
                add_generation_prompt=reply is None,
                enable_thinking=False,  # or else a reasoning model would not answer at once
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise InputError(f"--chat: the chat template failed: {first_line(error)}") from error
