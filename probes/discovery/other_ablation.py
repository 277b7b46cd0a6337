"""A circuit is also tested under the usual ablations that did not choose it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from circuits.errors import Unavailable
from circuits.tasks.examples import Example
from probes.core.graph import Site
from probes.discovery.halves import unseen_rows
from probes.measures.ablator import Ablator
from probes.measures.study import Study

Performance = TypeVar("Performance")

USUAL_ABLATIONS = ("mean", "corrupt")
NO_COST = "ablating everything has no significant cost on prompts that are held out"


@dataclass(frozen=True)
class UnderAblation(Generic[Performance]):
    examples: int
    alone: Performance
    removed: Performance


def held_out_ablator(
    study: Study,
    method: str,
    sites: Collection[Site],
    choosing: Sequence[Example],
    held_out: Sequence[int],
) -> Ablator:
    """Another method may run on other prompts. None of them may have chosen the circuit."""
    ablator = Ablator.for_study(study, method, sites)
    if not (rows := sorted(set(held_out) & set(unseen_rows(ablator.examples, choosing)))):
        raise Unavailable(NO_COST)
    return ablator.of_rows(rows)
