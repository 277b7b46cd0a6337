"""A user's own claims about parts, which are tested in place of those that would be found."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from circuits.support.errors import InputError, unknown_name
from probes.explain.bench import Bench, Part
from probes.explain.rules import BY_CONTENT
from probes.explain.variables import Known
from probes.graph.sites import Component
from probes.results.account import Rule

Target = str | int | Iterable[str]
"""A rule's name or a place's, a distance, or the texts of some tokens."""


@dataclass(frozen=True)
class Hypotheses:
    """By names such as `L9H9 @ last`. One without a place stands for all its other places."""

    carries: Mapping[str, str | Iterable[str]] = field(default_factory=dict)
    looks_for: Mapping[str, Target] = field(default_factory=dict)

    def for_parts(self, bench: Bench) -> tuple[dict[Part, Known], dict[Part, Rule]]:
        carried = {
            part: bench.variables.known(_texts("carries", names))
            for part, names in _by_part("carries", self.carries, bench)
        }
        rules = {}
        for part, target in _by_part("looks_for", self.looks_for, bench):
            if part.component.kind != "head":
                raise InputError(f"looks_for: {part.component} is not a head")
            rules[part] = _rule(target, bench)
        return carried, rules


def _by_part(keyword: str, claims: Any, bench: Bench) -> list[tuple[Part, Any]]:
    if not isinstance(claims, Mapping):
        raise InputError(f"{keyword} takes a dictionary, by names such as 'L9H9 @ last'")
    found = []
    for name, claim in sorted(claims.items(), key=lambda item: "@" in str(item[0])):
        site, _, place = str(name).partition("@")
        own = [part for part in bench.parts if part.component == Component.parse(site)]
        if not (parts := [part for part in own if place.strip() in ("", part.at)]):
            raise unknown_name("part", str(name), [part.name for part in own or bench.parts])
        found += [(part, claim) for part in parts]
    return found


def _texts(keyword: str, given: Any) -> list[str]:
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{keyword} takes text or a list of texts, not {str(given)[:40]}")
    return texts


def _rule(target: Any, bench: Bench) -> Rule:
    if isinstance(target, Integral) and not isinstance(target, bool) and int(target) >= 0:
        return Rule(kind="distance", detail=int(target))
    if not isinstance(target, str):
        if not isinstance(target, Iterable) or not (tokens := _texts("looks_for", target)):
            raise InputError(
                "looks_for takes a place, a rule, a distance of 0 or more, or a list of tokens, "
                f"not {str(target)[:40]}"
            )
        return Rule(kind="tokens", detail=tuple(sorted(tokens)))
    named: dict[str, Rule] = {rule.kind: rule for rule in BY_CONTENT}
    named |= {place: Rule(kind="place", detail=place) for place in bench.places}
    if target not in named:
        raise unknown_name("place or rule", target, named)
    return named[target]
