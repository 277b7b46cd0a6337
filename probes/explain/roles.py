"""Each component's role: the token at which it has its effect, and what a head reads from there."""

from collections.abc import Sequence

from circuits.tasks.examples import Example
from probes.explain import acting_places, head_reading
from probes.explain.acting_places import PAIRS, Placed, sampled_pairs
from probes.explain.head_reading import WINDOW, Look
from probes.graph.places import AT_QUERY, CHANGED, Place
from probes.graph.sites import Component
from probes.measures.attention_maps import each_pattern
from probes.measures.positions import words_at
from probes.results.explanations import Acts, Role
from probes.study.study import Study

MOST_PLACED = 64
PROMPTS, TOKENS = 64, 1280
"""Attention is read on this many prompts, or on as few as `PAIRS` to stay within these tokens."""
STORED_WEIGHTS = 200_000
"""Heads get a role for as long as their views hold fewer attention weights than this."""


def run(
    study: Study, important: Sequence[Component], other_heads: Sequence[Component] = ()
) -> dict[Component, Role]:
    """Both lists start with what matters most. Only the important components are placed."""
    study.announce("where each part acts", 0.5)
    placed = acting_places.run(study, important[:MOST_PLACED])
    window = min(WINDOW, max(len(e.tokens) for each in study.families.values() for e in each.clean))
    room = STORED_WEIGHTS // (3 * window * (window + 1) // 2)
    heads = [c for c in dict.fromkeys([*important, *other_heads]) if c.kind == "head"][:room]
    readings: dict[Component, Role] = {}
    for index, family in enumerate(study.families):
        tokens = {h: placed[h].token for h in heads if h in placed and placed[h].family == family}
        tokens |= {head: AT_QUERY for head in heads if head not in placed and index == 0}
        readings |= _readings(study, family, tokens) if tokens else {}
    acts = {c: _acts(study, where) for c, where in placed.items()}
    return {
        c: readings.get(c, Role()).model_copy(update={"acts": acts.get(c)})
        for c in dict.fromkeys([*important, *heads])
        if c in placed or c in readings
    }


def _readings(study: Study, family: str, tokens: dict[Component, Place]) -> dict[Component, Role]:
    examples = _prompts(study, family)
    looks: dict[Component, dict[int, Look]] = {head: {} for head in tokens}
    for row, patterns in each_pattern(study.engine, examples, tokens):
        for head, token in tokens.items():
            for at in token.of(examples[row]):
                looks[head][row] = Look.cut_from(patterns[head], examples[row], at)
    return {
        head: head_reading.run([found[row] for row in sorted(found)], study.task.encoding)
        for head, found in looks.items()
    }


def _prompts(study: Study, family: str) -> list[Example]:
    pairs = study.families[family]
    affordable = TOKENS // max(len(example.tokens) for example in pairs.clean)
    return sampled_pairs(study, pairs, min(PROMPTS, max(PAIRS, affordable)))[1]


def _acts(study: Study, placed: Placed) -> Acts:
    examples, token = _prompts(study, placed.family), placed.token
    words = words_at(map(token.of, examples), examples, study.task.encoding)
    kind, detail = _kind(token)
    return Acts(
        **vars(words),
        kind=kind,
        detail=detail,
        family=placed.family,
        donors=placed.donors,
        effect=placed.effect,
        pairs=placed.pairs,
    )


def _kind(token: Place) -> tuple[str, str | int | None]:
    """How the results name it."""
    if token.distance is not None:
        return ("distance", token.distance) if token.distance else ("last", None)
    if token.span == CHANGED:
        return "after changed" if token.shift else "changed", None
    return "span", token.span
