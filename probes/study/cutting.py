"""How the rest of a model is cut away around a circuit, and the judges that follow from that."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from circuits.pairs.task import PairTask
from circuits.support.errors import unknown_name
from probes.graph.circuit import Circuit, Level
from probes.records import Skipped, or_skipped
from probes.study.ablator import Ablator
from probes.study.judge import Judge, judge_for
from probes.study.options import CIRCUIT_ABLATIONS, usual_ablations
from probes.study.panel import Panel

if TYPE_CHECKING:
    from probes.study.study import Study


@dataclass(frozen=True)
class Cutting:
    level: Level
    ablations: tuple[str, ...]
    places: tuple[str, ...] | None = None
    """None keeps edges whole. Otherwise they hold at the prompts' places, which include these."""
    per_head: bool = False
    """Whether each head of a group has its own K and V inputs."""

    def __post_init__(self) -> None:
        for method in self.ablations:
            if method not in CIRCUIT_ABLATIONS:
                raise unknown_name("ablation", method, CIRCUIT_ABLATIONS)

    @classmethod
    def of(cls, circuit: Circuit, study: Study, ablations: tuple[str, ...] = ()) -> Self:
        """By default, under the ablations that the circuit names, or else the usual ones.

        Refuses a circuit whose places are not those of the study's prompts.
        """
        if circuit.places:
            study.paired.places_of_pairs.require(circuit.places)
        edges_on_pairs = circuit.level == "edges" and study.audit is not None
        usual = usual_ablations(bool(circuit.places), edges_on_pairs)
        methods = ablations or circuit.ablations or usual
        return cls(circuit.level, methods, circuit.places or None, circuit.stored.per_head)

    @property
    def is_simple(self) -> bool:
        """Whether it has whole sites and one ablation, as the MIB benchmark does."""
        return self.places is None and len(self.ablations) == 1

    def study_of(self, study: Study) -> Study:
        """Where all the ablations run on the same examples. Only pairs have places or a twin."""
        several_with_corrupt = "corrupt" in self.ablations and len(self.ablations) > 1
        on_pairs = self.places is not None or "scrambled" in self.ablations or several_with_corrupt
        return study.paired if on_pairs else study

    def ablator(self, study: Study, method: str, rows: list[int], choosing: bool) -> Ablator:
        """On these rows of the `study_of`. A search's replacements owe nothing to other rows."""
        mean_of_pairs = method == "mean" and self.level == "edges" and study.audit is not None
        if method == "scrambled" or mean_of_pairs:
            whole = study.ablator("corrupt")
            found = study.places_of_pairs.ablator(method, whole, rows, study.rng, choosing)
        elif choosing and isinstance(study.task, PairTask) and method in ("mean", "resample"):
            found = study.of_pairs(study.task.of_rows(rows)).ablator(method)
        else:
            found = study.ablator(method).of_rows(rows)
        if self.places is None:
            return found
        return study.places_of_pairs.with_places(found, rows, self.places)

    def judge(self, ablator: Ablator, repeats: float | None = None) -> Judge:
        return judge_for(ablator, self.level, self.per_head, repeats)

    def panel(
        self,
        study: Study,
        rows: list[int] | None = None,
        choosing: bool = False,
        repeats: float | None = None,
    ) -> Panel[Any]:
        """On these rows of the `study_of`, or on all. Raises `Unavailable` if it has no judge."""
        study = self.study_of(study)
        rows = list(range(study.count)) if rows is None else rows
        judges, skipped = {}, {}
        for method in self.ablations:
            found = or_skipped(partial(self.ablator, study, method, rows, choosing))
            if isinstance(found, Skipped):
                skipped[method] = found
            else:
                judges[method] = self.judge(found, repeats)
        return Panel(judges, skipped)

    def under(self, *ablations: str) -> Self:
        return replace(self, ablations=ablations)
