"""A user's own task: every prompt if it lists them, and otherwise a sample with a bound."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
from numpy.random import default_rng

from circuits.models.loading.subject import Subject
from circuits.support.errors import InputError
from circuits.tasks.custom import Custom
from circuits.tasks.examples import Example
from circuits.tasks.rows import Rows
from probes.engine import Engine, Intervention, Mean, Replacement, Zero, make_engine
from probes.engine.edges.scoring import EdgeScorer
from probes.engine.interventions import taps_of
from probes.graph.circuit import Circuit
from probes.graph.edge_graph import EdgeGraph
from probes.results.verification import Verification
from probes.study.judge import engine_for
from probes.study.preparation import checked_engine
from probes.verification.circuit_model import (
    REFERENCES,
    ablation_of,
    edge_replacement,
    require_verifiable,
)
from probes.verification.options import VerifyOptions
from probes.verification.tally import CHUNK, Checked, Counts, Suite

_SPOT_CHECKS = 256
"""How many drawn prompts must be among those that a task lists as all of its prompts."""


class TextSuite(Suite[Example]):
    """A prompt is right if greedy decoding would write its answer."""

    def __init__(
        self, subject: Subject, task: Custom, options: VerifyOptions, circuit: Circuit | None
    ) -> None:
        super().__init__(options, count_listed(task, options.max_states + 1))
        self._subject, self._task, self._circuit = subject, task, circuit
        self._right: Callable[[Sequence[Example]], np.ndarray] | None = None
        drawn = task.sample_alone(_SPOT_CHECKS * self.exhaustive, default_rng([options.seed, 2]))
        self._unlisted = {example.tokens for example in drawn}

    def states(self) -> Iterator[Example]:
        """The same ones each time."""
        if self.exhaustive:
            yield from self._task.listed_examples()
            return
        rng = default_rng(self.options.seed)
        for done in range(0, self.planned, CHUNK):
            yield from self._task.sample_alone(min(CHUNK, self.planned - done), rng)

    def rows(self, states: list[Example]) -> Rows:
        self._unlisted -= {example.tokens for example in states}
        return Rows.of(states)

    def every_row(self) -> Iterator[Rows]:
        yield from super().every_row()
        require_listed(self._task, self._unlisted)

    def check(self, states: list[Example]) -> Checked:
        task, options = self._task, self.options
        self._unlisted -= {example.tokens for example in states}
        if self._right is None:
            engine = make_engine(self._subject.model, options.engine == "plain")
            engine = checked_engine(self._subject, engine, [states])[1]
            self._right = _judge(engine, task, self._circuit, options.seed, self.states())
        strata, misses = np.array([each.stratum for each in states]), ~self._right(states)[:, None]
        return Checked(strata, misses, lambda row: task.encoding.readable(states[row].tokens))

    def detailed(self, found: Verification, counts: Counts) -> Verification:
        task = self._task
        if found.states != self.planned:
            raise InputError(
                f"every_prompt() of the {task.name} task must give the same prompts each time"
            )
        require_listed(task, self._unlisted)
        tallies = {k: counts.tally([k]) for k in sorted(counts.states)}
        strata = (
            {"stratum": task.stratum_meaning, "by_stratum": tallies} if len(tallies) > 1 else {}
        )
        # A list that is too long was not counted to its end.
        space = self.space if self.exhaustive else None
        return found.model_copy(update={"space": space, "examples": counts.examples, **strata})


def count_listed(task: Custom, most: int) -> int | None:
    """How many prompts the task lists, up to `most`, or None if it does not list them."""
    if (listed := task.listed()) is None:
        return None
    if not (count := sum(1 for _ in islice(listed, most))):
        raise InputError(f"every_prompt() of the {task.name} task gives no prompt")
    return count


def require_listed(task: Custom, unlisted: Collection[tuple[int, ...]]) -> None:
    """A list that lacks some of the task's prompts proves nothing about all of them."""
    if unlisted:
        prompt = task.encoding.readable(min(unlisted))[-60:]
        raise InputError(f"every_prompt() lacks {prompt!r}, which pair() gives")


def _judge(
    engine: Engine,
    task: Custom,
    circuit: Circuit | None,
    seed: int,
    to_come: Iterable[Example],
) -> Callable[[Sequence[Example]], np.ndarray]:
    """Says which examples the model, or else the circuit alone, gets right."""
    if circuit is None:
        return lambda examples: engine.score(examples).right
    engine = engine_for(circuit, engine)
    require_verifiable(circuit, engine)
    if circuit.level == "edges":
        edges = circuit.edge_ids(EdgeGraph(engine.sizes))
        carried = edge_replacement(engine, task, ablation_of(circuit), to_come)
        scorer = partial(EdgeScorer, engine, replacement=carried)
        return lambda examples: scorer(examples).score([edges], circuit.neurons).right[0]
    outside = [Intervention(engine.outside(circuit.components + circuit.neurons))]
    references = task.sample_whole(REFERENCES, default_rng([seed, 1]))

    def right(examples: Sequence[Example]) -> np.ndarray:
        replacement: Replacement = Zero()
        if ablation_of(circuit) == "mean":
            # A prompt longer than any that was drawn stands in for itself at its own positions.
            longest = max([*references, *examples], key=lambda example: len(example.tokens))
            replacement = Mean(engine, examples, [*references, longest], taps_of(outside))
        return engine.sweep(examples, outside, replacement, top1=True).right[0]

    return right
