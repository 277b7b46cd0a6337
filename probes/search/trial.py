"""The tests of a circuit on examples that did not choose it, whichever search proposed it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, Generic, cast

import numpy as np

from circuits.pairs.task import PairTask
from circuits.support.errors import Unavailable
from probes.graph.circuit import Circuit
from probes.graph.sites import Component
from probes.records import Skipped, or_skipped
from probes.results.circuit import (
    Evaluation,
    FullPerformance,
    SizedCircuit,
    UnderAblation,
    Unseen,
    WorstExample,
)
from probes.results.study import Compared
from probes.search.options import SearchOptions
from probes.stats.estimates import Headline
from probes.study.ablator import Ablator
from probes.study.conditions import Conditions
from probes.study.cutting import Cutting
from probes.study.halves import Halves, unseen_rows
from probes.study.judge import NOTHING, Judge, Kept, Outcome
from probes.study.options import THREE_WAYS
from probes.study.panel import AnyJudge, Panel, worst
from probes.study.study import Study

USUAL_ABLATIONS = {"nodes": ("mean", "corrupt"), "edges": THREE_WAYS}
"""A circuit is also tested under those of these that did not choose it."""
RANDOM_CIRCUITS, WORST_EXAMPLES = 19, 5
CONTROL_EXAMPLES = 32
"""Under several ablations or at places, a pretrained model's dear controls run on only so many."""
_ALONE, _OTHER_SIZES = "the circuit alone", "other sizes, and the model without it"
_RANDOM, _UNSEEN = "random circuits", "unseen prompts"


def cutting_for(search: SearchOptions) -> Cutting:
    """`search` must be settled."""
    given = search.circuit_to_evaluate()
    places = (() if given is None else given.places) if search.places else None
    per_head = given is not None and given.stored.per_head
    return Cutting("edges" if search.on_edges else "nodes", search.ablation, places, per_head)


@dataclass(frozen=True)
class Proposal:
    """What a search hands over, in its judges' numbers."""

    circuit: Kept
    other_sizes: Sequence[Kept]
    """For the curve against size."""
    unsearched: Kept = field(default_factory=lambda: NOTHING)
    """The part of the circuit that was never a candidate for removal."""
    random_circuits: int = RANDOM_CIRCUITS


@dataclass(frozen=True)
class Trial(Generic[AnyJudge]):
    """Two panels of judges: one to choose a circuit, and one to test it."""

    study: Study
    cutting: Cutting
    halves: Halves
    """Of the cutting's `study_of`."""
    given: Ablator | None = None
    """On all the examples, in place of the one that the cutting would draw."""
    neurons: tuple[Component, ...] = ()
    """In the circuit, and at its other sizes, an MLP with some of these keeps no other neuron."""

    @property
    def is_dear(self) -> bool:
        return self.study.subject.pretrained and not self.cutting.is_simple

    @cached_property
    def costs(self) -> dict[str, float]:
        """Of each test, in about two forward passes of one example."""
        judged, ablations = len(self.halves.judged), len(self.cutting.ablations)
        controls = min(judged, CONTROL_EXAMPLES) if self.is_dear else judged
        return {
            _ALONE: 2 * judged * ablations,
            _OTHER_SIZES: 9 * controls * ablations,
            _RANDOM: 6 * controls,
            **{f"under {method}": 5 * judged for method in self._other_ablations},
            _UNSEEN: 2 * judged * ablations * (self._unseen is not None),
        }

    @property
    def _other_ablations(self) -> list[str]:
        return [x for x in USUAL_ABLATIONS[self.cutting.level] if x not in self.cutting.ablations]

    @property
    def _unseen(self) -> PairTask | None:
        return task.unseen if isinstance(task := self.study.task, PairTask) else None

    def _announce(self, test: str) -> None:
        self.study.announce(test, self.costs[test] / sum(self.costs.values()))

    def choosers(self, repeats: float | None = None) -> Panel[AnyJudge]:
        """New ones, so that what they keep is freed once the choice is made."""
        return self._panel(self.halves.choosing, True, repeats)

    @cached_property
    def testers(self) -> Panel[AnyJudge]:
        return self._panel(self.halves.judged, False)

    def evaluate(self, proposal: Proposal) -> Evaluation:
        """Every test under the trial's own ablations, and the main ones under the usual others."""
        step = self.study.journal.step
        found = step("testing it", Evaluation, partial(self._evaluate, proposal))
        others = {
            method: step(
                f"{method} ablation",
                UnderAblation | Skipped,
                partial(or_skipped, partial(self._under, method, proposal)),
            )
            for method in self._other_ablations
        }
        unseen = step(
            "unseen prompts",
            Unseen | Skipped | None,
            partial(or_skipped, partial(self._on_unseen, proposal, found.ablations)),
        )
        return found.model_copy(
            update={"by_ablation": found.by_ablation | others, "unseen": unseen}
        )

    def _panel(self, rows: list[int], choosing: bool, repeats: float | None = None) -> Panel[Any]:
        if self.given is None:
            return self.cutting.panel(self.study, rows, choosing, repeats).keeping(self.neurons)
        return Panel({self.given.method: self.cutting.judge(self.given.of_rows(rows), repeats)})

    def _evaluate(self, proposal: Proposal) -> Evaluation:
        circuit, on_edges = proposal.circuit, self.cutting.level == "edges"
        self._announce(_ALONE)
        outcomes = {name: x.outcomes([circuit])[0] for name, x in self.testers.judges.items()}
        panel = self.testers.with_something_at_stake()
        each_alone = {name: x.performance(outcomes[name]) for name, x in panel.judges.items()}
        each_empty = {name: x.performance(x.empty) for name, x in panel.judges.items()}
        hardest = min(each_alone, key=lambda name: each_alone[name].kl_removed.mean)
        judge, alone, nothing = (
            panel.judges[hardest],
            worst(each_alone.values()),
            each_empty[hardest],
        )

        self._announce(_OTHER_SIZES)
        few = panel.on_at_most(CONTROL_EXAMPLES if self.is_dear else None)
        sized = [each for each in proposal.other_sizes if 0 < len(each) != len(circuit)]
        unsearched = [proposal.unsearched] * bool(len(proposal.unsearched))
        each_removed, *rest = self._removed_and(few, proposal, [*sized, *unsearched])
        of_sizes = [worst(each.values()) for each in rest]
        self._announce(_RANDOM)
        drawn = self._random_circuits(judge, proposal)
        at_random = few.judges[hardest].keeping(()).performances(drawn) if drawn else []

        def point(kept: Kept, found: FullPerformance, **sites: Any) -> SizedCircuit:
            return SizedCircuit(**vars(found), size=len(kept), **sites)

        curve = [
            point(
                kept,
                found,
                edges=judge.sites(kept) if on_edges and len(kept) <= len(circuit) else None,
            )
            for kept, found in zip(
                [NOTHING, circuit, *sized], [nothing, alone, *of_sizes], strict=False
            )
        ]
        by_ablation = {
            name: UnderAblation(
                examples=panel.examples,
                alone=found,
                removed=each_removed[name],
                nothing=each_empty[name],
            )
            for name, found in each_alone.items()
        }
        return Evaluation(
            faithfulness=alone.faithfulness,
            kl_removed=alone.kl_removed,
            agreement=alone.agreement,
            ablations=list(panel.judges),
            hardest=hardest,
            control_examples=None if few is panel else few.examples,
            intact=judge.performance(judge.intact),
            alone=alone,
            removed=max(each_removed.values(), key=lambda found: found.kl_removed.mean),
            only_kept=None if on_edges else of_sizes[-1] if unsearched else nothing,
            nothing=nothing,
            curve=sorted(curve, key=lambda each: each.size),
            random_circuits=[
                point(kept, found, circuit=None if on_edges else judge.sites(kept))
                for kept, found in zip(drawn, at_random, strict=True)
            ],
            worst_examples=self._worst_examples(judge, outcomes[hardest]),
            by_ablation=cast(Any, by_ablation | panel.skipped),
            faithfulness_by_condition=self._by_condition(judge, outcomes[hardest]),
            split=self.halves.record(self.cutting.study_of(self.study)),
        )

    def _removed_and(
        self, panel: Panel[Any], proposal: Proposal, circuits: Sequence[Kept]
    ) -> list[dict[str, FullPerformance]]:
        """The model without the circuit, whose MLPs keep every neuron, and then these circuits."""
        rest = np.setdiff1d(
            panel.lead.everything, np.setdiff1d(proposal.circuit, proposal.unsearched)
        )
        if self.neurons:
            return panel.keeping(()).each([rest]) + (panel.each(circuits) if circuits else [])
        return panel.each([rest, *circuits])

    def _under(self, method: str, proposal: Proposal) -> UnderAblation:
        """Another method may run on other prompts. None of them may have chosen the circuit."""
        self._announce(f"under {method}")
        cutting = self.cutting.under(method)
        study = cutting.study_of(self.study)
        if not (rows := unseen_rows(study, method, self.halves.seen, self.halves.judged)):
            raise Unavailable("every prompt that it runs on had a say in the circuit")
        panel = cutting.panel(self.study, rows).keeping(self.neurons)
        removed, alone = (x[method] for x in self._removed_and(panel, proposal, [proposal.circuit]))
        judge = panel.lead
        examples, nothing = len(judge.ablator.units), judge.performance(judge.empty)
        return UnderAblation(examples=examples, alone=alone, removed=removed, nothing=nothing)

    def _on_unseen(self, proposal: Proposal, ablations: Sequence[str]) -> Unseen | None:
        if self._unseen is None:
            return None
        self._announce(_UNSEEN)
        study = self.study.of_pairs(self._unseen)
        circuit = Circuit(self.testers.lead.sites(proposal.circuit))
        # The held-back templates may lack a slot, and so a place, that the circuit has.
        cutting = replace(self.cutting.under(*ablations), places=circuit.places or None)
        panel = cutting.panel(study)
        outcomes = {name: x.outcome_of(circuit) for name, x in panel.judges.items()}
        panel = panel.with_something_at_stake()
        each = {name: judge.performance(outcomes[name]) for name, judge in panel.judges.items()}
        figures = {name: getattr(worst(each.values()), name) for name in Headline.model_fields}
        return Unseen(
            **figures, examples=panel.examples, by_ablation=cast(Any, each | panel.skipped)
        )

    def _random_circuits(self, judge: Judge, proposal: Proposal) -> list[Kept]:
        rng, count = self.study.rng("random"), proposal.random_circuits
        draws = (judge.random_like(proposal.circuit, rng) for _ in range(20 * count))
        # In a small model a draw may be the circuit itself, which is no control.
        return list(islice((each for each in draws if set(each) != set(proposal.circuit)), count))

    def _worst_examples(self, judge: Judge, outcome: Outcome) -> list[WorstExample]:
        found, kl, encoding = [], outcome.kl.by_example, self.study.task.encoding
        for row in np.argsort(-kl, kind="stable")[:WORST_EXAMPLES]:
            query, *favourites = outcome.furthest[row].tolist()
            prompt = encoding.readable(judge.ablator.examples[row].tokens[: query + 1])
            model, circuit = encoding.decode(favourites)
            found.append(
                WorstExample(prompt=prompt, kl=kl[row], model_says=model, circuit_says=circuit)
            )
        return found

    def _by_condition(self, judge: Judge, outcome: Outcome) -> Compared | Skipped | None:
        if not (labels := self.study.task.conditions(self.study.count)):
            return None
        conditions = Conditions([labels[row] for row in self.halves.judged], baseline=labels[0])
        gained = outcome.metric - judge.empty.metric
        return or_skipped(lambda: conditions.compare_ratios(gained, judge.at_stake))
