"""What the heads and MLPs do, in sentences: where each acts, and what it attends to there."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from statistics import mean
from textwrap import wrap
from typing import NamedTuple, Self

from probes.graph.sites import Component
from probes.records import ran
from probes.report import place_story, wiring
from probes.report.formats import by_effect, listed, pairs_name, percent
from probes.report.groups import Grouped, ShownPrompt
from probes.report.task_text import needed_tokens, usual_words
from probes.results.circuit import CircuitResult, SearchResult
from probes.results.explanations import FOCUSED, Acts, DescribedToken, NodeLabel, Reads, Role
from probes.results.scan import ScanResult
from probes.results.study import Studied

_MEMBERS, _MANY, _FEWEST_MAIN = 6, 12, 8
_TOKENS = {
    "last": "the last token",
    "changed": "the changed token",
    "after changed": "the token after the changed one",
    "itself": "its own token",
    "right answer": "the right answer in the prompt",
    "wrong answer": "the wrong answer in the prompt",
    "earlier copy": "an earlier copy of that token",
    "after earlier copy": "the token after an earlier copy",
}
_UNPLACED = "With little effect at any one token"
_WHOLE_EDGES = "Over all tokens, since these edges have no place"


class Step(NamedTuple):
    place: str
    sentences: list[str]


def short_place(token: DescribedToken | None) -> str:
    if token is None:
        return _TOKENS["last"]
    if token.kind == "distance":
        return f"the token {token.detail} before the last"
    return _TOKENS.get(token.kind) or f"the span “{str(token.detail)[:24]}”"


@dataclass(frozen=True)
class Story:
    results: Studied
    roles: Mapping[Component, Role]
    members: Sequence[Component] = ()
    """A circuit's parts, or those that matter in a scan."""
    edges: Sequence[wiring.ShownEdge] = ()
    labels: Mapping[Component, NodeLabel] = field(default_factory=dict)
    grouped: Grouped | None = None
    """If the edges have places. They alone then tell the story."""

    @classmethod
    def of(cls, results: ScanResult | SearchResult) -> Self:
        if isinstance(results, CircuitResult):
            edges, labels = wiring.kept_edges(results), results.nodes or {}
            grouped = Grouped(ShownPrompt(results), edges) if results.places else None
            return cls(results, ran(results.roles) or {}, results.circuit, edges, labels, grouped)
        if isinstance(results, ScanResult):
            mlps = tables.mlps if (tables := ran(results.probes.truth_table)) else {}
            labels = {k: NodeLabel(variables=[], computes=x.computes) for k, x in mlps.items()}
            return cls(results, ran(results.roles) or {}, by_effect(results), labels=labels)
        return cls(results, {})

    def steps(self, briefly: bool = False) -> list[Step]:
        """The main parts, by the token at which they act."""
        if self.grouped:
            return [*starmap(Step, place_story.steps(self.grouped, self.grouped.drawn, briefly))]
        weaker = self._weaker()
        return self._steps_of([part for part in self.members if part not in weaker], briefly)

    def weaker_steps(self) -> list[Step]:
        if self.grouped:
            return [*starmap(Step, place_story.steps(self.grouped, self.grouped.weaker))]
        return self._steps_of(self._weaker())

    def weaker_parts(self) -> list[str]:
        if not self.grouped:
            return [*map(str, self._weaker())]
        weaker = self.grouped.weaker
        return [f"{part} at {wiring.place_label(x.place)}" for x in weaker for part in x.parts]

    def _weaker(self) -> list[Component]:
        """Those of a large circuit that would bury its story: neither their effect where they act
        nor that of any edge from them is large enough to matter."""
        of_circuit = isinstance(self.results, CircuitResult)
        if len(self.members) <= _MANY or not (of_circuit and self.roles):
            return []
        effects = [(part, role.acts.effect) for part, role in self.roles.items() if role.acts]
        effects += [(edge.sender, effect) for edge, effect in self.edges if effect]
        sizes: dict[Component, float] = defaultdict(float)
        for part, effect in effects:
            sizes[part] = max(sizes[part], abs(effect.mean))
        ranked = sorted(self.members, key=lambda part: -sizes[part])
        return [part for part in ranked[_FEWEST_MAIN:] if sizes[part] < self.results.threshold]

    def _steps_of(self, members: Sequence[Component], briefly: bool = False) -> list[Step]:
        """`briefly` leaves out who hears whom, if there are many parts."""
        groups: dict[str, dict[tuple, list[Component]]] = defaultdict(lambda: defaultdict(list))
        for part in sorted(members) if self.roles else ():
            acts = self._role(part).acts
            place = f"At {self._place(acts)}" if acts else _UNPLACED
            groups[place][part.kind, self._doing(part), self._opposes(part)].append(part)

        def depth(parts: Sequence[Component]) -> float:
            return mean(part.layer + 0.5 * (part.kind == "mlp") for part in parts)

        def order(place: str) -> tuple[bool, bool, float]:
            parts = [part for group in groups[place].values() for part in group]
            return place == _UNPLACED, place.startswith(f"At {_TOKENS['last']}"), depth(parts)

        told = {k: sorted(groups[k].values(), key=depth) for k in sorted(groups, key=order)}
        steps = [Step(place, [*map(self._sentence, each)]) for place, each in told.items()]
        if briefly and len(members) > _MANY:
            return steps
        alike = sorted((parts for each in told.values() for parts in each), key=depth)
        heard = [*filter(None, map(self._heard, alike))]
        return steps + [Step(_WHOLE_EDGES, heard)] * bool(heard)

    def role_sentence(self, part: Component) -> str | None:
        acts, reads = self._role(part).acts, self._role(part).reads
        where = f"{part} acts most at {self._place(acts)}" if acts else None
        if not reads:
            computes = self._doing(part)
            return where and f"{where}." + (f" It computes {computes}." if computes else "")
        often = reads.most_attended
        looks = (
            f"it gives {percent(reads.mass.mean)} of its attention to {self._target(reads, acts)}"
            f"{usual_words(self.results, reads)}. In {round(often.mean * often.n)} of {often.n} "
            "prompts no other token gets more, leaving aside the first, where idle heads rest"
        )
        if reads.mass.mean < FOCUSED:
            looks = "it spreads its attention widely"
            looks = "it mostly rests on the first token" if reads.first_token > 0.5 else looks
        origin = f"{where}. From there" if where else f"{part}: from a clean prompt's last token"
        return f"{origin}, {looks}."

    def node_label(self, part: Component) -> list[str]:
        """A few short lines for a node of the graph."""
        label, doing = self.labels.get(part), self._doing(part)
        lines = [f"{'computes' if part.kind == 'mlp' else 'attends to'} {doing}"] if doing else []
        if part not in self.roles and label and label.sources and label.sources.named:
            lines = [f"attends to {needed_tokens(self.results)}"]
        lines += [f"holds {variable}" for variable in (label.variables if label else ())]
        return [piece for line in lines for piece in wrap(line, 22, max_lines=3, placeholder=" …")]

    def _role(self, part: Component) -> Role:
        return self.roles.get(part) or Role()

    def _place(self, acts: Acts) -> str:
        return short_place(acts) + self._in_family(acts, acts) + usual_words(self.results, acts)

    def _in_family(self, token: DescribedToken, acts: Acts | None) -> str:
        """Which token is the changed one depends on the family of pairs."""
        first, *others = self.results.behaviour.pairs
        if not others or "changed" not in token.kind:
            return ""
        return f" in the {pairs_name(acts.family if acts else first)}"

    def _target(self, reads: Reads, acts: Acts | None) -> str:
        if reads.kind == "sources":
            return needed_tokens(self.results)
        if reads.kind == "distance":
            return "the previous token" if reads.detail == 1 else f"the token {reads.detail} back"
        return short_place(reads) + self._in_family(reads, acts)

    def _doing(self, part: Component) -> str | None:
        """What a head attends to or an MLP computes, if that is known."""
        if part.kind == "mlp":
            label = self.labels.get(part)
            return listed(label.computes, 2) if label and label.computes else None
        acts, reads = self._role(part).acts, self._role(part).reads
        # Attention from the last token says little of a head that may act elsewhere.
        if reads and reads.mass.mean >= FOCUSED and (acts or reads.kind == "sources"):
            return self._target(reads, acts)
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
            target = doing.replace("its own", f"{its} own")
            target += usual_words(self.results, reads[0]) * (reads[0].kind != "itself")
            clauses = [f"give{s} {shares} of {its} attention{elsewhere} to {target}"]
        else:
            clauses = [f"spread{s} {its} attention over several tokens"]
        if self._opposes(parts[0]):
            clauses = [*clauses[: bool(doing)], f"work{s} against the right answer"]
        return f"{listed(parts, _MEMBERS)} {', and '.join(clauses)}"

    def _heard(self, parts: list[Component]) -> str | None:
        heard = [
            (wiring.end_label(each.edge.receiver, each.edge.port), each)
            for each in self.edges
            if each.edge.sender in parts and each.edge.receiver not in parts
        ]
        some, receivers = wiring.mainly(heard)
        verb = "feeds" if len(parts) == 1 else "feed"
        return f"{listed(parts, _MEMBERS)} {some}{verb} {receivers}" if heard else None
