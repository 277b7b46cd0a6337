"""One step of an explanation, as a sentence. It states only claims whose test holds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from probes.graph.sites import Component
from probes.report.formats import listed, plural
from probes.report.wiring import place_label, rule_label
from probes.results.account import Dependence, PartAccount, Rule

_NAMES, _FEW_NAMES = 5, 2
_LEAST_DIRECT_EFFECT = 0.25
"""In logits. A smaller one is left to the evidence."""


class Doing(NamedTuple):
    """What the tests show of a part, or of each of several."""

    rule: Rule | None
    copying: str | None
    """`copies` or `suppresses`."""
    carries: tuple[str, ...] | None
    """Or mainly carries. None if its claim fails, and empty if little depends on its output."""

    @classmethod
    def of(cls, part: PartAccount) -> "Doing":
        rule = part.looks.rule if part.looks and part.looks.holds else None
        does = part.writes.does if part.writes else None
        return cls(rule, None if does == "promotes" else does, needed(part.mainly or part.output))

    def shared_with(self, other: "Doing") -> "Doing | None":
        """None unless they are alike. Heads with one rule need only have a variable in common."""
        if self == other:
            return self
        common = tuple(name for name in self.carries or () if name in (other.carries or ()))
        alike = self.rule and common and (self.rule, self.copying) == (other.rule, other.copying)
        return self._replace(carries=common) if alike else None


def needed(test: Dependence | None) -> tuple[str, ...] | None:
    """The variables of a claim that holds. One that holds only because little is at stake shows
    nothing about them."""
    if not (test and test.holds):
        return None
    return tuple(test.variables) if test.restored >= 0.5 else ()


def at_stake(part: PartAccount) -> float:
    return part.output.at_stake.mean


def part_label(part: PartAccount) -> str:
    return f"{part.component} at {place_label(part.place)}"


def variables_label(names: Iterable[str]) -> str:
    return listed(f"“{name}”" for name in names)


def looking_label(rule: Rule, s: str = "s") -> str:
    return f"look{s} {'at' if rule.kind in ('distance', 'place') else 'for'} {rule_label(rule)}"


@dataclass(frozen=True, eq=False)
class Step:
    parts: Sequence[PartAccount]
    """By place, and at each the one with the most at stake first."""
    number: int | None = None
    """Steps that are folded away have none."""

    @property
    def place(self) -> str:
        return self.parts[0].place

    @property
    def doing(self) -> Doing:
        """At its first place."""
        first, *others = (Doing.of(part) for part in self.parts if part.place == self.place)
        return reduce(lambda shared, other: shared.shared_with(other) or shared, others, first)

    def sentence(self, briefly: bool = False) -> str:
        places = listed(map(place_label, self._places))
        names = listed(self._members, _FEW_NAMES if briefly else _NAMES)
        return (
            f"At {places}, {names} {self.predicate(briefly)}{'' if briefly else self._steering()}"
        )

    def numbered(self) -> str:
        return f"Step {self.number}. " * bool(self.number) + f"{self.sentence()}."

    def predicate(self, briefly: bool = False) -> str:
        """`briefly` keeps to what makes these parts one step. Any more must be true of each."""
        rule, copying, carries = self.doing
        one = len(self._members) == 1
        s, it = "s" * one, "it" if one else "they"
        clauses = [looking_label(rule, s)] if rule else []
        if carries is not None:
            what = self._carried(carries, briefly) + ("" if briefly else self._neurons())
            clauses.append(f"pass{'es' * one} on {what}")
        if copying:
            verb = copying if one else {"copies": "copy", "suppresses": "suppress"}[copying]
            clauses.append(f"{verb} the token that {it} read{s}")
        elif not briefly:
            clauses += self._writing(s)
        if carries is None:
            unknown = f"what {it} pass{'es' * one} on is not explained"
            return f"{_joined(clauses) or f'take{s} part'}; {unknown}"
        return _joined(clauses)

    @property
    def _places(self) -> list[str]:
        return list(dict.fromkeys(part.place for part in self.parts))

    @property
    def _members(self) -> list[Component]:
        return list(dict.fromkeys(part.component for part in self.parts))

    def _carried(self, shared: Sequence[str], briefly: bool) -> str:
        if len(self._places) > 1:
            return "what stands there"
        if not shared:
            return "little that differs between prompts"
        own = (name for part in self.parts for name in Doing.of(part).carries or ())
        more = dict.fromkeys(name for name in own if name not in shared)
        also = " (some carry more)" if briefly else f" (some also {variables_label(more)})"
        mainly = "mainly " * any(part.mainly for part in self.parts)
        return mainly + variables_label(shared) + also * bool(more)

    def _steering(self) -> str:
        """What the strongest head's queries bring or, if it has no rule, also its keys."""
        each = [
            (needed(part.queries) or ()) + (() if self.doing.rule else needed(part.keys) or ())
            for part in self.parts
        ]
        if not (names := dict.fromkeys(each[0])):
            return ""
        count = sum({*names} <= {*own} for own in each)
        who = "It" if len(each) == 1 else "They" if count == len(each) else f"{count} of them"
        return f". {who} {'is' if count == 1 else 'are'} steered by {variables_label(names)}"

    def _neurons(self) -> str:
        opened = [part.opened for part in self.parts if part.opened and part.opened.holds]
        count = plural(sum(len(each.neurons) for each in opened), "neuron")
        return f" mostly through {count}" * (len(opened) == len(self.parts))

    def _writing(self, s: str) -> list[str]:
        effects = [part.writes.direct_effect for part in self.parts if part.writes]
        if len(effects) < len(self.parts):
            return []
        if all(effect.high < -_LEAST_DIRECT_EFFECT for effect in effects):
            return [f"work{s} directly against the right answer"]
        helps = all(effect.low > _LEAST_DIRECT_EFFECT for effect in effects)
        return [f"add{s} directly to the right answer"] * helps


def _joined(clauses: Sequence[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))
