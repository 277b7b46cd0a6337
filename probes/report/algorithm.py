"""A circuit's explanation as a few numbered steps, with the test of all its claims at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from probes.graph.sites import Component
from probes.records import Skipped
from probes.report.formats import interval, listed, number, plural
from probes.report.steps import (
    Doing,
    Step,
    at_stake,
    looking_label,
    needed,
    part_label,
    variables_label,
)
from probes.results.account import SLIGHT, Account, PartAccount

Group = list[PartAccount]

MOST_STEPS = 8
"""Beside those of the parts where the claims fail, or that the user made a claim about."""
_LEAST_IN_A_STEP, _SHARE_OF_STRONGEST = 0.02, 0.03
"""A group with less at stake is folded away, as is a part with less than this share of its group's
strongest."""


@dataclass(frozen=True)
class Algorithm:
    account: Account

    @cached_property
    def steps(self) -> list[Step]:
        """The groups with the most at stake, in the order in which information can flow."""
        parts, groups = self.account.parts, list[Group]()
        shown = [x for name, x in parts.items() if name in self.account.failures or _given(x)]
        for group in _alike(parts.values()):
            least = max(SLIGHT, _SHARE_OF_STRONGEST * at_stake(group[0]))
            groups += filter(None, [[x for x in group if at_stake(x) >= least or x in shown]])
        groups = sorted(_across_places(groups, self._place_index), key=_total_stake, reverse=True)
        main = [x for x in groups[:MOST_STEPS] if _total_stake(x) >= _LEAST_IN_A_STEP]
        told = (x for x in groups if x in (main or groups[:1]) or any(part in shown for part in x))
        return [Step(group, n) for n, group in enumerate(self._in_order(told), 1)]

    @cached_property
    def weaker(self) -> list[Step]:
        told = [part for step in self.steps for part in step.parts]
        others = (part for part in self.account.parts.values() if part not in told)
        return [*map(Step, self._in_order(_alike(others)))]

    def strongest(self, count: int) -> list[Step]:
        """The numbered steps with the most at stake, in their order."""
        ranked = sorted(self.steps, key=lambda step: _total_stake(step.parts), reverse=True)
        return [step for step in self.steps if step in ranked[:count]]

    def step_of(self, component: Component | None, place: str) -> Step | None:
        """Among the numbered ones."""
        return next((x for x in self.steps_with(component) if x.place == place and x.number), None)

    def steps_with(self, component: Component | None) -> list[Step]:
        """That head or MLP alone, at each of its places. The most at stake comes first."""
        return self._alone.get(component, [])

    def failure(self) -> str | None:
        account = self.account
        if account.holds:
            return None
        where = listed(part_label(x) for x in map(account.parts.get, account.failures) if x)
        return (
            "The explanation's claims "
            + ("do not hold together" if account.is_decided else "may not hold together")
            + f": they lose most in {where}" * bool(where)
        )

    def joint_test(self) -> str:
        account = self.account
        prompts = plural(account.examples, "held-out prompt" if account.held_out else "prompt")
        prompts += "" if account.held_out else " that did not choose the claims"
        prompts += "" if account.is_decided else ", too few to be sure whether they hold together"
        return (
            f"With each part limited to what it passes on, all at once, KL removed is "
            f"{interval(account.kl_removed)}. It is {interval(account.circuit)} with no limit, and "
            f"{interval(account.shuffled)} with the same claims dealt to the wrong parts"
            f"{self._unspecific()}. All three are under mean ablation, on {prompts}"
        )

    def joint_test_briefly(self) -> str:
        account = self.account
        return (
            f"KL removed under means: all claims {interval(account.kl_removed)}, the circuit "
            f"{number(account.circuit.mean)}, shuffled {number(account.shuffled.mean)}"
            f"{self._unspecific()}"
        )

    def own_claims(self) -> list[str]:
        """The verdict on each claim that the user made."""
        verdicts = []
        for part in self.account.parts.values():
            claim = f"Your claim that {part_label(part)}"
            if part.given:
                what = f"only {variables_label(part.carries)}" if part.carries else "nothing"
                verdicts.append(f"{claim} passes on {what} {_verdict(part.output.holds)}")
                if part.carries and needed(part.output) == ():
                    verdicts[-1] += ", but only because little is at stake"
            if (looks := part.looks) and looks.given:
                verdict = _verdict(looks.holds)
                if not looks.holds and looks.at_stake.mean <= SLIGHT:
                    verdict = "cannot be tested, since where it looks there hardly matters"
                verdicts.append(f"{claim} {looking_label(looks.rule)} {verdict}")
        return verdicts

    def folded(self) -> str | None:
        count = sum(len(step.parts) for step in self.weaker)
        return plural(count, "other part") if count else None

    def text(self) -> list[str]:
        """All but the evidence, as lines."""
        steps = (f"{step.number}. {step.sentence()}" for step in self.steps)
        folded = self.folded() and f"Not listed: {self.folded()}"
        lines = [self.failure(), *self.own_claims(), *steps, folded, self.joint_test()]
        return [f"{line}." for line in lines if line]

    def _unspecific(self) -> str:
        clear = self.account.shuffled.high < self.account.kl_removed.low
        return "" if clear else ", which is not clearly worse"

    @cached_property
    def _alone(self) -> dict[Component | None, list[Step]]:
        each = [Step([x], step.number) for step in self.steps + self.weaker for x in step.parts]
        found: dict[Component | None, list[Step]] = defaultdict(list)
        for step in sorted(each, key=lambda step: -at_stake(step.parts[0])):
            found[step.parts[0].component].append(step)
        return dict(found)

    def _place_index(self, part: PartAccount) -> int:
        return [*self.account.places, part.place].index(part.place)

    def _in_order(self, groups: Iterable[Group]) -> list[Group]:
        """Every edge runs up the layers, so groups go by their strongest part's, then by place."""

        def order(group: Group) -> tuple[int, bool, int]:
            first = group[0].component
            return first.layer, first.kind == "mlp", self._place_index(group[0])

        return sorted(groups, key=order)


def no_explanation(explanation: Account | Skipped | None) -> str | None:
    return f"No explanation: {explanation.skipped}" if isinstance(explanation, Skipped) else None


def _total_stake(parts: Iterable[PartAccount]) -> float:
    return sum(map(at_stake, parts))


def _alike(parts: Iterable[PartAccount]) -> list[Group]:
    groups: list[Group] = []
    for part in sorted(parts, key=at_stake, reverse=True):
        kind, doing = (part.place, part.component.kind), Doing.of(part)
        same_kind = (x for x in groups if (x[0].place, x[0].component.kind) == kind)
        if group := next((x for x in same_kind if Step(x).doing.shared_with(doing)), None):
            group.append(part)
        else:
            groups.append([part])
    return groups


def _across_places(groups: Iterable[Group], order: Callable[[PartAccount], int]) -> list[Group]:
    """Parts that pass on just what stands at each of several places are one step."""
    merged: dict[object, Group] = defaultdict(list)
    for index, group in enumerate(groups):
        slot = group[0].place.partition("#")[0]
        only_that = Step(group).doing == Doing(None, None, (slot,))
        merged[frozenset(part.component for part in group) if only_that else index] += group
    return [sorted(group, key=order) for group in merged.values()]


def _given(part: PartAccount) -> bool:
    return part.given or bool(part.looks and part.looks.given)


def _verdict(holds: bool) -> str:
    return "holds" if holds else "does not hold"
