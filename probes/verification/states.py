"""Every state of a task, numbered, so that any edge circuit can be run on any of them.

The passes and the ablation's values are those with which `probes.verify` checks a circuit.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Bool, Float, Int

from circuits.models.small.forward import evaluate
from circuits.support.errors import InputError
from circuits.tasks.base import Task
from circuits.tasks.counter import Counter
from circuits.tasks.custom import Custom
from circuits.tasks.examples import Example
from circuits.tasks.modular import Modular
from circuits.tasks.rows import Rows, counter_rows
from probes.engine import Engine
from probes.engine.edges.scoring import EdgeScorer
from probes.engine.metrics import LOG_PROBABILITY
from probes.engine.readout import require_finite
from probes.graph.edge_graph import EdgeGraph, EdgeIds
from probes.study.study import Study
from probes.verification.circuit_model import REFERENCES, edge_replacement
from probes.verification.edge_model import EdgeModel
from probes.verification.modular import sums
from probes.verification.options import MAX_STATES
from probes.verification.text_task import count_listed, require_listed

StateIds = Int[np.ndarray, "state"]
Margins = Float[np.ndarray, "state"]

_TINY = 1e-30


class States(ABC):
    def __init__(
        self, engine: Engine, task: Task, method: str, count: int, prompts: Iterable[Example] = ()
    ) -> None:
        self.engine, self.task, self.count = engine, task, count
        self.graph = EdgeGraph(engine.sizes)
        self.replacement = edge_replacement(engine, task, method, prompts)
        self.references = REFERENCES if method == "mean" else 0

    @abstractmethod
    def margins(self, edges: EdgeIds, states: StateIds) -> Margins:
        """Above 0 where the circuit alone is right and below 0 elsewhere. Lower is worse."""

    @abstractmethod
    def text(self, state: int) -> str:
        """The state's prompt, with its right answer."""


def every_state(study: Study, method: str) -> States:
    """Refuses a task whose states cannot be listed, or are too many."""
    engine, task = study.engine, study.task
    too_many = InputError(f"--exact: the {task.name} task has more than {MAX_STATES:,} states")
    if isinstance(task, Custom) and (count := count_listed(task, MAX_STATES + 1)):
        if count > MAX_STATES:
            raise too_many
        listed = list(task.listed_examples())
        require_listed(task, {e.prompt for e in study.examples} - {e.prompt for e in listed})
        return _Listed(engine, task, method, listed)
    if isinstance(task, Counter) and not study.subject.pretrained:
        if 2**task.bits > MAX_STATES:
            raise too_many
        return _InRows(
            engine, task, method, 2**task.bits, lambda ids: counter_rows(task, ids.astype("uint64"))
        )
    if isinstance(task, Modular) and not study.subject.pretrained:
        rows = sums(task, range(task.modulus**2))
        return _InRows(engine, task, method, len(rows), rows.__getitem__)
    raise InputError(
        "--exact needs states that can be listed: those of a model trained on counter or modular, "
        "or of a task of your own with every_prompt()"
    )


class _InRows(States):
    """A margin is the right token's lead in logits, at the position where that is least."""

    def __init__(
        self, engine: Engine, task: Task, method: str, count: int, rows: Callable[[StateIds], Rows]
    ) -> None:
        super().__init__(engine, task, method, count)
        self._rows = rows

    def margins(self, edges: EdgeIds, states: StateIds) -> Margins:
        rows = self._rows(states)
        model = EdgeModel(self.engine, edges, self.replacement, rows.tokens.shape[1])
        logits = evaluate(model, rows, self.engine.name == "plain")
        require_finite(logits, "its logits")
        answers = torch.as_tensor(rows.answers)[..., None]
        lead = logits.gather(-1, answers)[..., 0] - logits.scatter(-1, answers, -torch.inf).amax(-1)
        right = (logits.argmax(-1).numpy() == rows.answers).all(1)
        return _signed(lead.amin(1).double().numpy(), right)

    def text(self, state: int) -> str:
        rows = self._rows(np.array([state]))
        tokens = [*rows.tokens[0, : rows.queries[0, -1] + 1], rows.answers[0, -1]]
        return self.task.encoding.readable(tokens)


class _Listed(States):
    """A margin is the answer's probability if it is given, and that less 1 if it is not."""

    def __init__(self, engine: Engine, task: Task, method: str, listed: list[Example]) -> None:
        super().__init__(engine, task, method, len(listed), listed)
        self._listed = listed
        self._scorer = lru_cache(2)(self._new_scorer)

    def margins(self, edges: EdgeIds, states: StateIds) -> Margins:
        scores = self._scorer(tuple(states)).score([edges])
        return _signed(np.exp(scores.metric[0]) - ~scores.right[0], scores.right[0])

    def text(self, state: int) -> str:
        example = self._listed[state]
        return self.task.encoding.readable(example.tokens + example.choices[0].answers[0])

    def _new_scorer(self, states: tuple[int, ...]) -> EdgeScorer:
        examples = [self._listed[state] for state in states]
        return EdgeScorer(self.engine, examples, self.replacement, LOG_PROBABILITY)


def _signed(margins: Margins, right: Bool[np.ndarray, "state"]) -> Margins:
    """A tie goes the way that greedy decoding breaks it."""
    return np.where(right, np.maximum(margins, _TINY), np.minimum(margins, -_TINY))
