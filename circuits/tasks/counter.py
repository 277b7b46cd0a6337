"""The n-bit successor: `bin(N) # bin(N+1)`, or a longer stream of consecutive numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from numpy.random import Generator

from circuits.support.errors import require_range
from circuits.tasks.base import Task
from circuits.tasks.brasp import SEPARATOR, output, run_counter
from circuits.tasks.counter_states import MAX_BITS, Sampling, StateSpace
from circuits.tasks.encoding import require_own_tokens
from circuits.tasks.examples import Counterfactuals, EditFamily, Example, Pair, Target
from circuits.tasks.setting import setting


@dataclass(frozen=True)
class Counter(Task):
    """A *state* is the last number but one, so pairs and edits act on the last increment."""

    bits: int = setting(20, "bits in a number")
    endian: Literal["big", "little"] = setting("big", "bit order")
    numbers: int = setting(2, "consecutive numbers in a sequence")
    sampling: Sampling = setting(
        "stratified",
        "draw evenly over carry lengths, over states, or half over carry lengths and half over "
        "numbers of ones, as the trainer's quick recipe does",
    )
    target_bit: int | None = setting(
        None,
        "the bit that pairs and edits score (0 is the lowest). Unset: the middle one",
        probes_only=True,
    )

    name: ClassVar[str] = "counter"
    known_solver: ClassVar[str] = "--model counter"
    scored_within_prompt: ClassVar[bool] = True
    trained_on: ClassVar[tuple[str, ...]] = ("bits", "endian", "numbers")
    symbols: ClassVar[tuple[str, ...]] = ("0", "1", "#")
    variables: ClassVar[tuple[str, ...]] = ("bit", "carry")
    stratum_meaning: ClassVar[str] = "carry length"

    def __post_init__(self) -> None:
        require_range("--bits", self.bits, 2, MAX_BITS)
        require_range("--numbers", self.numbers, 2, 64)
        # Bit 0 always receives a carry, so it has no pair that removes one.
        require_range("--target-bit", self._target, 1, self.bits - 1)
        object.__setattr__(self, "target_bit", self._target)

    @property
    def _target(self) -> int:
        return self.bits // 2 if self.target_bit is None else self.target_bit

    @property
    def choices(self) -> int:
        return 2

    def chance(self, example: Example) -> float:
        """Given the right bits so far, every bit after the one that is set is a zero."""
        return 0.5 ** max(len(example.targets) - example.stratum, 1)

    def example(self, state: int) -> Example:
        """The stream that ends with `state` and its successor, scored on every successor's bits."""
        n = self.bits
        order = range(n - 1, -1, -1) if self.endian == "big" else range(n)
        stream: list[int] = []
        for number in range(state + 2 - self.numbers, state + 2):
            stream += [number >> k & 1 for k in order] + [SEPARATOR]
        stream.pop()
        pieces = [" " + self.symbols[symbol] for symbol in stream]
        tokens, where = encoded = self.encoding.encode(pieces)
        require_own_tokens(encoded, self.name)

        trace = run_counter(stream, n, self.endian)
        bit, carry = trace.bit.tolist(), trace.carry.tolist()
        targets = tuple(
            Target(
                query=where[i] - 1,
                answer=tokens[where[i]],
                rival=self.encoding.token_for(pieces[: i + 1], i, f" {1 - stream[i]}"),
                sources=(where[i - n - 1],),
                variables={"bit": bit[i - 1], "carry": carry[i - 1]},
            )
            for i in range(n + 1, len(stream))
            if stream[i] != SEPARATOR
        )
        digits = tuple(where[-2 * n - 1 : -n - 1])
        carry_length = (state & ~(state + 1)).bit_length()
        return Example(tokens, targets, carry_length, digits[:: 1 if self.endian == "big" else -1])

    def sample(self, count: int, rng: Generator) -> list[Example]:
        return self._sample(count, rng, self.sampling)

    def sample_whole(self, count: int, rng: Generator) -> list[Example]:
        return self._sample(count, rng, "stratified")

    def pairs(self, count: int, rng: Generator) -> dict[str, list[Pair]]:
        k = self._target

        def carry() -> tuple[Example, Example]:
            state = _random_bits(self.bits - k - 1, rng) << (k + 1) | (1 << k) - 1
            return self._at_target(state), self._at_target(state ^ 1)

        def bit() -> tuple[Example, Example]:
            # With a carry into the target, flipping it would change the higher answers too.
            state = _random_bits(self.bits, rng) & ~(1 << int(rng.integers(k)))
            return self._at_target(state), self._at_target(state ^ 1 << k)

        return {"carry": self._draw_pairs(count, carry), "bit": self._draw_pairs(count, bit)}

    def program(self, variables: Mapping[str, bool]) -> bool:
        return output(**variables)

    def counterfactuals(self, count: int, rng: Generator) -> Counterfactuals:
        k, above = self._target, self.bits - self._target - 1
        # In these states the last bit alone decides whether a carry reaches the target.
        decided = [_random_bits(self.bits, rng) | (1 << k) - 2 for _ in range(count)]

        def family(text: str, states: list[int], flips: Callable[[], int]) -> EditFamily:
            edited = [self._at_target(state ^ flips()) for state in states]
            return EditFamily(text, [self._at_target(state) for state in states], edited)

        def some_higher_bits() -> int:
            return int(rng.integers(1, 1 << above)) << (k + 1)

        def one_higher_bit() -> int:
            return 1 << (k + 1 + int(rng.integers(above)))

        def with_a_broken_chain() -> list[int]:
            return [state & ~(1 << int(rng.integers(1, k))) for state in decided]

        no_prefix = "no bit lies above the target"
        families: dict[str, EditFamily | str] = {
            "randomize_prefix": family(
                "redraw the bits above the target", decided, some_higher_bits
            )
            if above
            else no_prefix,
            "last_digit_same": family(
                "flip the last bit where a zero stops the carry", with_a_broken_chain(), lambda: 1
            )
            if k > 1
            else "the last bit always decides the carry into bit 1",
            "last_digit_opposite": family(
                "flip the last bit where it decides the carry", decided, lambda: 1
            ),
            "one_prefix_digit": family("flip one bit above the target", decided, one_higher_bit)
            if above
            else no_prefix,
        }
        sweep = [[self._at_target(state & ~1 | last) for last in (0, 1)] for state in decided]
        return Counterfactuals(families, sweep)

    def _sample(self, count: int, rng: Generator, sampling: Sampling) -> list[Example]:
        return [self.example(int(s)) for s in StateSpace(self.bits).sample(count, rng, sampling)]

    def _at_target(self, state: int) -> Example:
        example = self.example(state)
        index = -1 - self._target if self.endian == "big" else self._target - self.bits
        return example.scored_on(example.targets[index])


def _random_bits(count: int, rng: Generator) -> int:
    return int.from_bytes(rng.bytes(MAX_BITS // 8)) & (1 << count) - 1
