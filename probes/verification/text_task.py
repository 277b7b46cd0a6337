"""A user's own task: every prompt if it lists them, and otherwise a sample with a bound."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.random import default_rng

from circuits.errors import InputError
from circuits.models.subject import Subject
from circuits.progress import Progress
from circuits.tasks.custom import Custom
from circuits.tasks.examples import Example
from probes.core.circuit_file import SavedCircuit
from probes.core.edge_graph import EdgeGraph
from probes.engine import Engine, Intervention, Mean, Replacement, Zero, make_engine
from probes.engine.edges.scoring import EdgeScorer
from probes.engine.interventions import sites_of
from probes.measures.preparation import checked_engine
from probes.verification.circuit_model import REFERENCES, edge_replacement, require_verifiable
from probes.verification.options import VerifyOptions
from probes.verification.tally import Tally, Verification, WrongShare

CHUNK, EXAMPLES = 4096, 10
_SPOT_CHECKS = 256
"""How many drawn prompts must be among those that a task lists as all of its prompts."""


@dataclass(frozen=True)
class Strata:
    stratum: str
    by_stratum: dict[int, Tally]


def verify(
    subject: Subject,
    task: Custom,
    options: VerifyOptions,
    circuit: SavedCircuit | None,
    progress: Progress,
) -> Verification:
    """A prompt is right if greedy decoding would write its answer."""
    count = count_listed(task, options.max_states + 1)
    exhaustive = count is not None and count <= options.max_states
    total = count if count and exhaustive else options.samples

    def examples() -> Iterator[Example]:
        if exhaustive:
            yield from task.listed_examples()
            return
        rng = default_rng(options.seed)
        for done in range(0, total, CHUNK):
            yield from task.sample_whole(min(CHUNK, total - done), rng)

    stream, states, wrong, shown = examples(), 0, 0, list[str]()
    checked, failed = Counter[int](), Counter[int]()
    judge: Callable[[Sequence[Example]], np.ndarray] | None = None
    drawn = task.sample_whole(_SPOT_CHECKS, default_rng([options.seed, 2])) if exhaustive else []
    unlisted = {example.tokens for example in drawn}
    while chunk := list(islice(stream, CHUNK)):
        unlisted -= {example.tokens for example in chunk}
        if judge is None:
            engine = make_engine(subject.model, options.engine == "plain")
            engine = checked_engine(subject, engine, [chunk])[1]
            judge = _judge(engine, task, circuit, options.seed, examples())
        missed = np.flatnonzero(~judge(chunk))
        shown += [task.encoding.readable(chunk[i].tokens) for i in missed[: EXAMPLES - len(shown)]]
        states, wrong = states + len(chunk), wrong + len(missed)
        checked.update(example.stratum for example in chunk)
        failed.update(chunk[i].stratum for i in missed)
        progress.update(states / total)
    if states != total:
        raise InputError(
            f"every_prompt() of the {task.name} task must give the same prompts each time"
        )
    require_listed(task, unlisted)
    tallies = {k: Tally(checked[k], failed[k]) for k in sorted(checked)}
    strata = Strata(task.stratum_meaning, tallies) if len(tallies) > 1 else None
    if exhaustive:
        return replace(Verification.of_all(states, wrong, shown), details=strata)
    share = WrongShare.of_sample(states, wrong)
    return Verification(
        states=states,
        wrong=wrong,
        exhaustive=False,
        wrong_share=share,
        examples=shown,
        details=strata,
    )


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
    circuit: SavedCircuit | None,
    seed: int,
    to_come: Iterable[Example],
) -> Callable[[Sequence[Example]], np.ndarray]:
    """Says which examples the model, or else the circuit alone, gets right."""
    if circuit is None:
        return lambda examples: engine.score(examples).right
    require_verifiable(circuit, engine)
    if circuit.edges is not None:
        edges = circuit.edge_ids(EdgeGraph(engine.sizes), "--circuit")
        carried = edge_replacement(engine, task, circuit.ablation, to_come)
        return lambda examples: EdgeScorer(engine, examples, carried).score([edges]).right[0]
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
