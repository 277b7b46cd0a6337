"""What is said of each head and MLP: its step, in a circuit that is explained, or else its role."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mean
from textwrap import wrap
from typing import NamedTuple, Self

from probes.graph.sites import LAST, Component
from probes.records import ran
from probes.report import wiring
from probes.report.algorithm import Algorithm
from probes.report.formats import by_effect, listed, pairs_name, percent
from probes.report.task_text import needed_tokens, usual_words
from probes.results.circuit import CircuitResult, SearchResult
from probes.results.explanations import FOCUSED, NEEDED, Acts, NodeLabel, Reads, Role
from probes.results.scan import ScanResult
from probes.results.study import Studied

_MEMBERS = 6
_UNPLACED = "With little effect at any one token"


class AtToken(NamedTuple):
    place: str
    sentences: list[str]


def short_place(acts: Acts) -> str:
    if acts.kind == "distance":
        return f"the token {acts.detail} before the last"
    return wiring.place_label(str(acts.detail)[:24] if acts.kind == "span" else acts.kind)


@dataclass(frozen=True)
class Story:
    results: Studied
    roles: Mapping[Component, Role]
    members: Sequence[Component] = ()
    """A circuit's parts, or those that matter in a scan."""
    edges: Sequence[wiring.ShownEdge] = ()
    labels: Mapping[Component, NodeLabel] = field(default_factory=dict)
    algorithm: Algorithm | None = None

    @classmethod
    def of(cls, results: ScanResult | SearchResult) -> Self:
        if isinstance(results, CircuitResult):
            edges, labels = wiring.kept_edges(results), results.nodes or {}
            algorithm = Algorithm(account) if (account := ran(results.explanation)) else None
            return cls(results, ran(results.roles) or {}, results.circuit, edges, labels, algorithm)
        if isinstance(results, ScanResult):
            mlps = tables.mlps if (tables := ran(results.probes.truth_table)) else {}
            labels = {k: NodeLabel(variables=[], computes=x.computes) for k, x in mlps.items()}
            return cls(results, ran(results.roles) or {}, by_effect(results), labels=labels)
        return cls(results, {})

    def by_token(self) -> list[AtToken]:
        """The parts' roles, by the token at which they act. Roles are those in the whole model, so
        they are not told of a circuit that has places or steps of its own."""
        if self.algorithm or (isinstance(self.results, CircuitResult) and self.results.places):
            return []
        groups: dict[str, dict[tuple, list[Component]]] = defaultdict(lambda: defaultdict(list))
        for part in sorted(self.members) if self.roles else ():
            acts = self._role(part).acts
            place = f"At {self._place(acts)}" if acts else _UNPLACED
            groups[place][part.kind, self._doing(part), self._opposes(part)].append(part)

        def depth(parts: Sequence[Component]) -> float:
            return mean(part.layer + 0.5 * (part.kind == "mlp") for part in parts)

        def order(place: str) -> tuple[bool, bool, float]:
            parts = [part for group in groups[place].values() for part in group]
            at_last = place.startswith(f"At {wiring.place_label(LAST)}")
            return place == _UNPLACED, at_last, depth(parts)

        told = {k: sorted(groups[k].values(), key=depth) for k in sorted(groups, key=order)}
        return [AtToken(place, [*map(self._sentence, each)]) for place, each in told.items()]

    def about(self, part: Component) -> list[str]:
        """Its step at each place. Its role is added only for a head of which no rule holds."""
        steps = self.algorithm.steps_with(part) if self.algorithm else []
        role = self.role_sentence(part)
        if not steps:
            return [role] if role else []
        told = [step.numbered() for step in steps]
        ruled = part.kind != "head" or any(step.doing.rule for step in steps)
        return told if ruled or not role else [*told, f"In the whole model, {role}"]

    def role_sentence(self, part: Component) -> str | None:
        acts, reads = self._role(part).acts, self._role(part).reads
        where = f"{part} acts most at {self._place(acts)}" if acts else None
        if not reads:
            computes = self._doing(part)
            return where and f"{where}." + (f" It computes {computes}." if computes else "")
        often = reads.most_attended
        looks = (
            f"it gives {percent(reads.mass.mean)} of its attention to {self.target(reads, acts)}"
            f"{usual_words(self.results, reads)}. In {round(often.mean * often.n)} of {often.n} "
            "prompts no other token gets more, leaving aside the first, where idle heads rest"
        )
        if reads.mass.mean < FOCUSED:
            looks = "it spreads its attention widely"
            looks = "it mostly rests on the first token" if reads.first_token > 0.5 else looks
        origin = f"{where}. From there" if where else f"{part}: from a clean prompt's last token"
        return f"{origin}, {looks}."

    def main_place(self, part: Component) -> str | None:
        if self.algorithm:
            steps = [step for step in self.algorithm.steps_with(part) if step.number]
            return wiring.place_label(steps[0].place) if steps else None
        acts = self._role(part).acts
        return short_place(acts) if acts else None

    def node_label(self, part: Component) -> list[str]:
        """A few short lines for a node of the graph."""
        if self.algorithm:
            steps = [step for step in self.algorithm.steps_with(part) if step.number]
            lines = [f"{step.number}. {step.predicate(briefly=True)}" for step in steps[:2]]
        else:
            label, doing = self.labels.get(part), self._doing(part)
            verb = "computes" if part.kind == "mlp" else "attends to"
            lines = [f"{verb} {doing}"] if doing else []
            if part not in self.roles and label and label.sources and label.sources.named:
                lines = [f"attends to {needed_tokens(self.results)}"]
            lines += [f"holds {variable}" for variable in (label.variables if label else ())]
        return [piece for line in lines for piece in wrap(line, 22, max_lines=5, placeholder=" …")]

    def target(self, reads: Reads, acts: Acts | None) -> str:
        if reads.detail == NEEDED:
            return needed_tokens(self.results)
        place = str(reads.detail) if reads.kind == "place" else ""
        return wiring.rule_label(reads) + self._in_family(place, acts)

    def _role(self, part: Component) -> Role:
        return self.roles.get(part) or Role()

    def _place(self, acts: Acts) -> str:
        words = usual_words(self.results, acts)
        return short_place(acts) + self._in_family(acts.kind, acts) + words

    def _in_family(self, place: str, acts: Acts | None) -> str:
        """Which token is the changed one depends on the family of pairs."""
        first, *others = self.results.behaviour.pairs
        if not others or place.removeprefix("after ") != "changed":
            return ""
        return f" in the {pairs_name(acts.family if acts else first)}"

    def _doing(self, part: Component) -> str | None:
        """What a head attends to or an MLP computes, if that is known."""
        if part.kind == "mlp":
            label = self.labels.get(part)
            return listed(label.computes, 2) if label and label.computes else None
        acts, reads = self._role(part).acts, self._role(part).reads
        # Attention from the last token says little of a head that may act elsewhere.
        if reads and reads.mass.mean >= FOCUSED and (acts or reads.detail == NEEDED):
            return self.target(reads, acts)
        return None

    def _opposes(self, part: Component) -> bool:
        """In the whole model, backups can more than make up for a helpful part that is patched."""
        acts = self._role(part).acts
        in_circuit = sum(x.mean for edge, x in self.edges if x and edge.sender == part)
        return acts is not None and acts.effect.high < 0 and in_circuit <= 0

    def _sentence(self, parts: list[Component]) -> str:
        doing, one = self._doing(parts[0]), len(parts) == 1
        s, its = "s" * one, "its" if one else "their"
        acts = self._role(parts[0]).acts
        # Logic functions are read at the last token, as is the attention of a head with no place.
        elsewhere = " at the last token" * (
            not acts or (parts[0].kind == "mlp" and acts.kind != "last")
        )
        if not (doing or acts):
            clauses = [f"take{s} part"]
        elif parts[0].kind == "mlp":
            clauses = [f"compute{s} {doing}{elsewhere}" if doing else f"act{s} there"]
        elif doing:
            reads = [found for part in parts if (found := self._role(part).reads)]
            masses = [each.mass.mean for each in reads]
            shares = " to ".join(dict.fromkeys(map(percent, (min(masses), max(masses)))))
            words = usual_words(self.results, reads[0]) * (reads[0].detail != 0)
            clauses = [f"give{s} {shares} of {its} attention{elsewhere} to {doing}{words}"]
        else:
            clauses = [f"spread{s} {its} attention over several tokens"]
        if self._opposes(parts[0]):
            clauses = [*clauses[: bool(doing)], f"work{s} against the right answer"]
        return f"{listed(parts, _MEMBERS)} {', and '.join(clauses)}"
