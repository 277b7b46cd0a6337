"""The model's answers on every input, and where a program's differ."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import sha256

import numpy as np
from jaxtyping import Bool, Int
from numpy.random import Generator

from circuits.models.small.forward import Predictor
from circuits.support.errors import Failure
from circuits.support.progress import Progress
from circuits.tasks.rows import Rows
from probes.programs.answers import Program
from probes.programs.prompts import NONE, Alphabet, Prompts, Values
from probes.records import Packed
from probes.results.program import Agreement, Disagreement, Share
from probes.study.journal import Journal, digest
from probes.verification.tally import Suite

_PROMPTS_AT_ONCE, _RUN_AS_TEXT, _SHOWN = 8192, 65_536, 10

Differences = Bool[np.ndarray, "state target"]


@dataclass(frozen=True)
class Answered:
    """A state is one row of tokens. Each of its targets is a prompt: the tokens up to a query.

    Prompts are numbered state by state. Nothing here says which answer is right.
    """

    alphabet: Alphabet
    tokens: Int[np.ndarray, "state pos"]
    queries: Int[np.ndarray, "state target"]
    strata: Int[np.ndarray, "state"]
    answers: Int[np.ndarray, "state target"]
    """The model's."""

    @cached_property
    def digest(self) -> str:
        """Names a journal's steps, since a user's task may give other prompts the next time."""
        return _digest(self.tokens, self.queries, self.strata, self.answers)

    def prompts(self, numbers: Values) -> tuple[Prompts, Values]:
        states, targets = np.divmod(numbers, self.queries.shape[1])
        cut = Prompts.cut(self.alphabet, self.tokens[states], self.queries[states, targets])
        return cut, self.answers[states, targets].astype(np.int32)

    def sample(self, count: int, rng: Generator) -> Values:
        """Different prompts, shuffled: all, or half evenly over strata and half over states."""
        numbers, targets = np.arange(min(self.queries.size, 2 * count)), self.queries.shape[1]
        if self.queries.size > len(numbers):
            _, stratum, sizes = np.unique(self.strata, return_inverse=True, return_counts=True)
            chances = (1 / len(sizes) / sizes[stratum] + 1 / len(self.strata)) / 2
            states = rng.choice(len(chances), len(numbers), p=chances)
            numbers = states * targets + rng.integers(targets, size=len(states))
        firsts = np.unique(self.prompts(numbers)[0].tokens, axis=1, return_index=True)[1]
        return rng.permutation(numbers[firsts])[:count]

    def differences(self, program: Program, progress: Progress) -> Differences:
        found = np.empty(self.queries.size, bool)
        for numbers in self._chunks():
            prompts, answers = self.prompts(numbers)
            found[numbers] = prompts.of(program) != answers
            progress.update(numbers[-1] / len(found))
        return found.reshape(self.queries.shape)

    def agreement(
        self, program: Program, differences: Differences, disputed: Values, suite: Suite
    ) -> Agreement:
        """A state counts against the program if any of its prompts does."""
        differs = np.asarray(differences.any(1))
        states, disagree = Counter(self.strata.tolist()), Counter(self.strata[differs].tolist())
        prompts, answers = self.prompts(disputed[:_SHOWN])
        ours = prompts.of(program) if len(prompts) else answers
        symbols = self.alphabet.symbols
        return Agreement(
            states=states.total(),
            disagree=disagree.total(),
            exhaustive=suite.exhaustive,
            upper_bound=suite.wrong_share(states, disagree).upper_bound,
            by_stratum={k: Share(states=states[k], disagree=disagree[k]) for k in sorted(states)},
            examples=[
                Disagreement(
                    prompt=prompts.symbols(row),
                    model=symbols[answers[row]],
                    program=None if ours[row] == NONE else symbols[ours[row]],
                )
                for row in range(len(prompts))
            ],
        )

    def require_same(
        self, predict: Callable[[list[str]], str], program: Program, disputed: Values
    ) -> None:
        """The counts come from arrays, so the text must answer as they do."""
        stride = -(-self.queries.size // _RUN_AS_TEXT) | 1
        prompts = self.prompts(np.union1d(np.arange(0, self.queries.size, stride), disputed))[0]
        ids = {symbol: token for token, symbol in enumerate(self.alphabet.symbols)}
        for row, expected in enumerate(prompts.of(program).tolist()):
            if ids.get(predict(prompt := prompts.symbols(row)), NONE) != expected:
                raise Failure(f"program.py is not the program that was checked, on {prompt!r:.200}")

    def _chunks(self) -> Iterator[Values]:
        for start in range(0, self.queries.size, _PROMPTS_AT_ONCE):
            yield np.arange(start, min(start + _PROMPTS_AT_ONCE, self.queries.size))


def answered(
    alphabet: Alphabet, batches: Iterable[Rows], predict: Predictor, journal: Journal
) -> Answered:
    tokens, queries, strata, answers = [], [], [], []
    for rows in batches:
        name = _digest(rows.tokens, rows.queries)
        given = journal.step(name, Packed[np.ndarray], partial(_small, predict, rows))
        tokens.append(rows.tokens.astype(np.min_scalar_type(len(alphabet.symbols))))
        queries.append(rows.queries.astype(np.int16))
        strata.append(rows.strata)
        answers.append(given)
    longest = max(each.shape[1] for each in tokens)
    tokens = [np.pad(each, ((0, 0), (0, longest - each.shape[1]))) for each in tokens]
    return Answered(alphabet, *map(np.concatenate, (tokens, queries, strata, answers)))


def _digest(*arrays: np.ndarray) -> str:
    return digest([(x.shape, sha256(np.ascontiguousarray(x).data).hexdigest()) for x in arrays])


def _small(predict: Predictor, rows: Rows) -> np.ndarray:
    return predict(rows).astype(np.int16)
