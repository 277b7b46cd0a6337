"""A user's own task: every prompt if it lists them, and otherwise a sample with a bound."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.random import default_rng

from circuits.errors import InputError
from circuits.models.subject import Subject
from circuits.progress import Progress
from circuits.tasks.custom import Custom
from circuits.tasks.examples import Example
from probes.core.circuit_file import SavedCircuit
from probes.engine import Engine, Intervention, Mean, Replacement, Zero, make_engine
from probes.engine.interventions import sites_of
from probes.measures.preparation import checked_engine
from probes.verification.circuit_model import REFERENCES, require_verifiable
from probes.verification.options import VerifyOptions
from probes.verification.tally import Verification, WrongShare

CHUNK, EXAMPLES = 4096, 10


def verify(
    subject: Subject,
    task: Custom,
    options: VerifyOptions,
    circuit: SavedCircuit | None,
    progress: Progress,
) -> Verification:
    """A prompt is right if greedy decoding would write its answer."""
    listed = task.defined.every_prompt()
    count = None if listed is None else sum(1 for _ in islice(listed, options.max_states + 1))
    if count == 0:
        raise InputError(f"every_prompt() of the {task.name} task gives no prompt")
    exhaustive = count is not None and count <= options.max_states
    total = count if count and exhaustive else options.samples

    def examples() -> Iterator[Example]:
        if exhaustive:
            yield from (task.example(p, p.answer) for p in task.defined.every_prompt() or ())
            return
        rng = default_rng(options.seed)
        for done in range(0, total, CHUNK):
            yield from task.sample_whole(min(CHUNK, total - done), rng)

    stream, states, wrong, shown = examples(), 0, 0, list[str]()
    judge: Callable[[Sequence[Example]], np.ndarray] | None = None
    while chunk := list(islice(stream, CHUNK)):
        if judge is None:
            engine = make_engine(subject.model, options.engine == "plain")
            judge = _judge(checked_engine(subject, engine, [chunk])[1], task, circuit, options.seed)
        missed = np.flatnonzero(~judge(chunk))
        shown += [task.encoding.text(chunk[i].tokens) for i in missed[: EXAMPLES - len(shown)]]
        states, wrong = states + len(chunk), wrong + len(missed)
        progress.update(states / total)
    if states != total:
        raise InputError(
            f"every_prompt() of the {task.name} task must give the same prompts each time"
        )
    if exhaustive:
        return Verification.of_all(states, wrong, shown)
    share = WrongShare.of_sample(states, wrong)
    return Verification(
        states=states, wrong=wrong, exhaustive=False, wrong_share=share, examples=shown
    )


def _judge(
    engine: Engine, task: Custom, circuit: SavedCircuit | None, seed: int
) -> Callable[[Sequence[Example]], np.ndarray]:
    """Says which examples the model, or else the circuit alone, gets right."""
    if circuit is None:
        return lambda examples: engine.score(examples).right
    require_verifiable(circuit, engine)
    outside = [Intervention(tuple(c for c in engine.components if c not in circuit.components))]
    references = task.sample_whole(REFERENCES, default_rng([seed, 1]))

    def right(examples: Sequence[Example]) -> np.ndarray:
        replacement: Replacement = Zero()
        if circuit.ablation == "mean":
            # A prompt longer than any that was drawn stands in for itself at its own positions.
            longest = max([*references, *examples], key=lambda example: len(example.tokens))
            replacement = Mean(engine, examples, [*references, longest], sites_of(outside))
        return engine.sweep(examples, outside, replacement, top1=True).right[0]

    return right
