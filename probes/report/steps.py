"""A circuit's explanation as a few numbered steps. A step states only claims whose test holds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from probes.graph.sites import Component
from probes.records import Skipped
from probes.report.formats import interval, listed, number, plural
from probes.report.wiring import place_label, rule_label
from probes.results.account import SLIGHT, Account, Dependence, PartAccount, Rule

MOST_STEPS = 8
_NAMES, _FEW_NAMES = 5, 2
_SHARE_OF_STRONGEST = 0.05
"""A part with less at stake than this share of its group's strongest is folded away."""


class Doing(NamedTuple):
    """What the tests show of a part. Parts that share this at one place are one step."""

    rule: Rule | None
    carries: tuple[str, ...] | None
    """None if its claim fails, and empty if little depends on what it passes on."""
    copying: str | None
    """`copies` or `suppresses`."""

    @classmethod
    def of(cls, part: PartAccount) -> "Doing":
        rule = part.looks.rule if part.looks and part.looks.holds else None
        does = part.writes.does if part.writes else None
        return cls(rule, needed(part.output), None if does == "promotes" else does)


def needed(test: Dependence | None) -> tuple[str, ...] | None:
    """The variables of a claim that holds. One that holds only because little is at stake shows
    nothing about them."""
    if not (test and test.holds):
        return None
    return tuple(test.variables) if test.restored >= 0.5 else ()


def at_stake(part: PartAccount) -> float:
    return max(test.at_stake.mean for test in (part.output, part.looks, part.opened) if test)


def part_label(part: PartAccount) -> str:
    return f"{part.component} at {place_label(part.place)}"


def variables_label(names: Iterable[str]) -> str:
    return listed(f"“{name}”" for name in names)


def looking_label(rule: Rule, s: str = "s") -> str:
    return f"look{s} {'at' if rule.kind in ('distance', 'place') else 'for'} {rule_label(rule)}"


@dataclass(frozen=True, eq=False)
class Step:
    parts: Sequence[PartAccount]
    """The one with the most at stake first."""
    number: int | None = None
    """Steps that are folded away have none."""

    @property
    def place(self) -> str:
        return self.parts[0].place

    @property
    def doing(self) -> Doing:
        return Doing.of(self.parts[0])

    def sentence(self, briefly: bool = False) -> str:
        names = listed((x.component for x in self.parts), _FEW_NAMES if briefly else _NAMES)
        names += "" if briefly else self._steering()
        return f"At {place_label(self.place)}, {names} {self.predicate(briefly)}"

    def numbered(self) -> str:
        return f"Step {self.number}. " * bool(self.number) + f"{self.sentence()}."

    def predicate(self, briefly: bool = False) -> str:
        """`briefly` keeps to what makes these parts one step. Any more must be true of each."""
        rule, carries, copying = self.doing
        one = len(self.parts) == 1
        s, it = "s" * one, "it" if one else "they"
        clauses = [looking_label(rule, s)] if rule else []
        if carries is not None:
            what = variables_label(carries) or "little that differs between prompts"
            clauses.append(f"pass{'es' * one} on {what}{'' if briefly else self._neurons()}")
        if copying:
            verb = copying if one else {"copies": "copy", "suppresses": "suppress"}[copying]
            clauses.append(f"{verb} the token that {it} read{s}")
        elif not briefly:
            clauses += self._writing(s)
        if carries is None:
            unknown = f"what {it} pass{'es' * one} on is not explained"
            return f"{_joined(clauses) or f'take{s} part'}; {unknown}"
        return _joined(clauses)

    def _steering(self) -> str:
        """By what the queries or the keys of each of its heads bring."""
        each = [(needed(x.queries) or ()) + (needed(x.keys) or ()) for x in self.parts]
        names = [name for name in dict.fromkeys(each[0]) if all(name in own for own in each)]
        return f", steered by {variables_label(names)}," if names else ""

    def _neurons(self) -> str:
        opened = [part.opened for part in self.parts if part.opened and part.opened.holds]
        count = plural(sum(len(each.neurons) for each in opened), "neuron")
        return f" mostly through {count}" * (len(opened) == len(self.parts))

    def _writing(self, s: str) -> list[str]:
        effects = [part.writes.direct_effect for part in self.parts if part.writes]
        if len(effects) < len(self.parts):
            return []
        if all(effect.high < 0 for effect in effects):
            return [f"work{s} directly against the right answer"]
        return [f"add{s} directly to the right answer"] * all(x.low > 0 for x in effects)


def _joined(clauses: Sequence[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))


@dataclass(frozen=True)
class Algorithm:
    account: Account

    @cached_property
    def steps(self) -> list[Step]:
        """The groups with the most at stake, in the order in which information can flow."""
        parts = self.account.parts.values()
        groups = [
            [
                x
                for x in group
                if at_stake(x) >= max(SLIGHT, _SHARE_OF_STRONGEST * at_stake(group[0]))
            ]
            for group in _alike(parts)
        ]
        groups.sort(key=lambda group: -sum(map(at_stake, group)))
        chosen = [part for group in groups[:MOST_STEPS] for part in group]
        failures = [self.account.parts.get(name) for name in self.account.failures]
        told = (x for x in parts if x in chosen or x in failures or _given(x))
        return [Step(group, n) for n, group in enumerate(self._in_order(told), 1)]

    @cached_property
    def weaker(self) -> list[Step]:
        told = [part for step in self.steps for part in step.parts]
        return [*map(Step, self._in_order(x for x in self.account.parts.values() if x not in told))]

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
            "The explanation's claims do not hold together"
            + f": they lose most in {where}" * bool(where)
        )

    def joint_test(self) -> str:
        account = self.account
        return (
            f"With each part limited to what it passes on, all at once, KL removed is "
            f"{interval(account.kl_removed)}. It is {interval(account.circuit)} with no limit, and "
            f"{interval(account.shuffled)} with the same claims dealt to the wrong parts"
            f"{self._unspecific()}. All three are under mean ablation, on "
            f"{plural(account.examples, 'held-out prompt')}"
        )

    def joint_test_briefly(self) -> str:
        account = self.account
        return (
            f"KL removed under means: all claims {interval(account.kl_removed)}, the circuit "
            f"{number(account.circuit.mean)}, shuffled claims {number(account.shuffled.mean)}"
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
                verdicts.append(f"{claim} {looking_label(looks.rule)} {_verdict(looks.holds)}")
        return verdicts

    def folded(self) -> str | None:
        count = sum(len(step.parts) for step in self.weaker)
        return f"{plural(count, 'other part')} with less at stake" if count else None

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

    def _in_order(self, parts: Iterable[PartAccount]) -> list[list[PartAccount]]:
        """Every edge runs up the layers, so groups go by their strongest part's, then by place."""
        places = {place: index for index, place in enumerate(self.account.places)}

        def order(group: list[PartAccount]) -> tuple[int, bool, int]:
            first = group[0].component
            return first.layer, first.kind == "mlp", places.get(group[0].place, len(places))

        return sorted(_alike(parts), key=order)


def no_explanation(explanation: Account | Skipped | None) -> str | None:
    return f"No explanation: {explanation.skipped}" if isinstance(explanation, Skipped) else None


def _alike(parts: Iterable[PartAccount]) -> list[list[PartAccount]]:
    groups = defaultdict(list)
    for part in sorted(parts, key=lambda part: -at_stake(part)):
        groups[part.place, part.component.kind, Doing.of(part)].append(part)
    return list(groups.values())


def _given(part: PartAccount) -> bool:
    return part.given or bool(part.looks and part.looks.given)


def _verdict(holds: bool) -> str:
    return "holds" if holds else "does not hold"
