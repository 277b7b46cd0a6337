"""The tests of a circuit on examples that did not choose it, whichever search proposed it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any, cast

import numpy as np

from circuits.errors import Unavailable
from probes.records import Skipped, or_skipped
from probes.results.circuit import Evaluation, SizedCircuit, UnderAblation, WorstExample
from probes.results.study import Compared
from probes.study.ablator import Ablator
from probes.study.conditions import Conditions
from probes.study.halves import Halves, choosing_ablator, unseen_rows
from probes.study.judge import NOTHING, Judge, Kept, Outcome, judge_for
from probes.study.study import Study

USUAL_ABLATIONS = ("mean", "corrupt")
RANDOM_CIRCUITS, WORST_EXAMPLES = 19, 5


@dataclass(frozen=True)
class Proposal:
    """What a search hands over, in its judge's numbers."""

    circuit: Kept
    other_sizes: Sequence[Kept]
    """For the curve against size."""
    unsearched: Kept = field(default_factory=lambda: NOTHING)
    """The part of the circuit that was never a candidate for removal."""
    random_circuits: int = RANDOM_CIRCUITS


@dataclass(frozen=True)
class Trial:
    """Two judges under one ablation: one to choose a circuit, and one to test it."""

    study: Study
    ablator: Ablator
    """On all the examples."""
    halves: Halves
    level: str
    per_head: bool = False

    def chooser(self, repeats: float | None = None) -> Judge:
        """A new one, so that what it keeps is freed once the choice is made."""
        own = choosing_ablator(self.study, self.ablator, self.halves.choosing)
        return judge_for(own, self.level, self.per_head, repeats)

    @cached_property
    def judge(self) -> Judge:
        return judge_for(self.ablator.of_rows(self.halves.judged), self.level, self.per_head)

    def evaluate(
        self, proposal: Proposal, ablations: Sequence[str] = USUAL_ABLATIONS
    ) -> Evaluation:
        """Every test under the trial's own ablation, and the two main ones under each of these."""
        others = {
            method: self.study.journal.step(
                f"{method} ablation",
                UnderAblation | Skipped,
                partial(or_skipped, partial(self._under, method, proposal)),
            )
            for method in ablations
            if method != self.ablator.method
        }
        return self.study.journal.step(
            "testing it", Evaluation, partial(self._evaluate, proposal, others)
        )

    def _evaluate(
        self, proposal: Proposal, others: dict[str, UnderAblation | Skipped]
    ) -> Evaluation:
        judge, circuit, on_edges = self.judge, proposal.circuit, self.level == "edges"
        main = [circuit, judge.everything, _without_found(judge, proposal)]
        main += [proposal.unsearched] * bool(len(proposal.unsearched))
        sized = [each for each in proposal.other_sizes if 0 < len(each) != len(circuit)]
        drawn = self._random_circuits(proposal)
        outcomes = judge.outcomes([*main, *sized, *drawn])
        found = list(map(judge.performance, outcomes))
        (alone, intact, removed, *only_kept), rest = found[: len(main)], found[len(main) :]
        nothing = judge.performance(judge.empty)
        curve = [
            SizedCircuit(
                **vars(each),
                size=len(kept),
                edges=cast(Any, judge.sites(kept))
                if on_edges and len(kept) <= len(circuit)
                else None,
            )
            for kept, each in zip([NOTHING, circuit, *sized], [nothing, alone, *rest], strict=False)
        ]
        own = UnderAblation(examples=len(judge.ablator.units), alone=alone, removed=removed)
        return Evaluation(
            faithfulness=alone.faithfulness,
            kl_removed=alone.kl_removed,
            agreement=alone.agreement,
            intact=intact,
            alone=alone,
            removed=removed,
            only_kept=None if on_edges else [*only_kept, nothing][0],
            nothing=nothing,
            curve=sorted(curve, key=lambda point: point.size),
            random_circuits=[
                SizedCircuit(
                    **vars(each),
                    size=len(kept),
                    circuit=None if on_edges else cast(Any, judge.sites(kept)),
                )
                for kept, each in zip(drawn, rest[len(sized) :], strict=True)
            ],
            worst_examples=self._worst_examples(outcomes[0]),
            by_ablation={self.ablator.method: own} | others,
            faithfulness_by_condition=self._by_condition(outcomes[0]),
            split=self.halves.record(self.study),
        )

    def _under(self, method: str, proposal: Proposal) -> UnderAblation:
        """Another method may run on other prompts. None of them may have chosen the circuit."""
        if not (rows := unseen_rows(self.study, method, self.halves.seen, self.halves.judged)):
            raise Unavailable("every prompt that it runs on had a say in the circuit")
        judge = judge_for(self.study.ablator(method).of_rows(rows), self.level, self.per_head)
        alone, removed = judge.performances([proposal.circuit, _without_found(judge, proposal)])
        return UnderAblation(examples=len(judge.ablator.units), alone=alone, removed=removed)

    def _random_circuits(self, proposal: Proposal) -> list[Kept]:
        rng, count = self.study.rng("random"), proposal.random_circuits
        draws = (self.judge.random_like(proposal.circuit, rng) for _ in range(20 * count))
        # In a small model a draw may be the circuit itself, which is no control.
        return list(islice((each for each in draws if set(each) != set(proposal.circuit)), count))

    def _worst_examples(self, outcome: Outcome) -> list[WorstExample]:
        found, kl, encoding = [], outcome.kl.by_example, self.study.task.encoding
        for row in np.argsort(-kl, kind="stable")[:WORST_EXAMPLES]:
            query, *favourites = outcome.furthest[row].tolist()
            prompt = encoding.readable(self.judge.ablator.examples[row].tokens[: query + 1])
            model, circuit = encoding.decode(favourites)
            found.append(
                WorstExample(prompt=prompt, kl=kl[row], model_says=model, circuit_says=circuit)
            )
        return found

    def _by_condition(self, outcome: Outcome) -> Compared | Skipped | None:
        if not (labels := self.study.task.conditions(self.study.count)):
            return None
        conditions = Conditions([labels[row] for row in self.halves.judged], baseline=labels[0])
        gained = outcome.metric - self.judge.empty.metric
        return or_skipped(lambda: conditions.compare_ratios(gained, self.judge.at_stake))


def _without_found(judge: Judge, proposal: Proposal) -> Kept:
    return np.setdiff1d(judge.everything, np.setdiff1d(proposal.circuit, proposal.unsearched))
