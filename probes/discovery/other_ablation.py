"""A circuit is also tested under the usual ablations that did not choose it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Generic, TypeVar

from circuits.errors import Unavailable
from probes.core.graph import Site
from probes.discovery.halves import Halves, unseen_rows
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


def held_out_ablator(study: Study, method: str, sites: Collection[Site], halves: Halves) -> Ablator:
    """Another method may run on other prompts. None of them may have chosen the circuit."""
    if not (rows := unseen_rows(study, method, halves.seen, halves.judged)):
        raise Unavailable(NO_COST)
    return Ablator.for_study(study, method, sites).of_rows(rows)
