"""A role for each head and MLP that matters, by which it is matched with those of other models.

A role is read off one model's own measurements, and holds no head's number. So the matching is the
same whichever models are compared, and several heads can share a role.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from probes.comparison.records import IfAny, Unrecorded
from probes.engine import Intervention
from probes.explain import roles
from probes.graph.places import AT_QUERY
from probes.graph.sites import Component
from probes.results.explanations import Acts, Reads, Role
from probes.stats.effects import EffectTable
from probes.study.study import Study

STAGES = ("early", "middle", "late")
FOCUSED = 0.2
"""With less of its attention on any one thing, a head is not said to read it."""

_READ = {
    "sources": "the needed tokens",
    "itself": "their own token",
    "changed": "the changed token",
    "after changed": "the token after the changed one",
    "right answer": "the right answer",
    "wrong answer": "the wrong answer",
    "earlier copy": "an earlier copy of their token",
    "after earlier copy": "the token after an earlier copy",
}


@dataclass(frozen=True)
class Player:
    """A head or MLP that matters in one model."""

    role: str
    job: Unrecorded[str]
    """The role, whatever the token at which it is played."""
    acts: IfAny[Acts] = None
    reads: IfAny[Reads] = None


def assign_roles(
    study: Study, components: Sequence[Component], patching: Mapping[str, EffectTable]
) -> dict[str, Player]:
    """`components` start with what matters most. `patching` has each family's noising effects."""
    heads = [c for c in components if c.kind == "head"]
    described = roles.run(study, heads) if heads else {}
    families = {head: _main_family(head.name, patching) for head in heads}
    earlier = _acting_earlier(study, families, patching)
    players = {}
    for component in sorted(components):
        name = component.name
        stage = STAGES[int(len(STAGES) * (component.layer + 0.5) / study.engine.sizes.layers)]
        if component.kind == "mlp":
            players[name] = Player(f"{stage} MLPs", f"{stage} MLPs")
            continue
        found, family = described.get(component, Role()), families[component]
        reads = found.reads
        job = _job(stage, family, len(patching), reads)
        if family and patching[family][name].mean < 0:
            job += ", against the answer"
        role = job + ", before the last token" * (component in earlier)
        players[name] = Player(role, job, found.acts, reads)
    return players


def _main_family(name: str, patching: Mapping[str, EffectTable]) -> str | None:
    """Of those in which the head matters, the one where it has the largest share of the gap."""
    sizes = {
        family: abs(table[name].mean) / table.threshold
        for family, table in patching.items()
        if name in table and table[name].named
    }
    return max(sizes, key=sizes.__getitem__, default=None)


def _acting_earlier(
    study: Study, families: Mapping[Component, str | None], patching: Mapping[str, EffectTable]
) -> set[Component]:
    """The heads that have less than half of their effect when patched at the last token alone."""
    found = set()
    for family, table in patching.items():
        if heads := [head for head in families if families[head] == family]:
            at_last = [Intervention((head,), AT_QUERY) for head in heads]
            effects = zip(heads, study.families[family].noising.effects(at_last).mean, strict=True)
            found |= {head for head, x in effects if x / table[head.name].mean < 0.5}
    return found


def _job(stage: str, family: str | None, families: int, reads: Reads | None) -> str:
    if families and family is None:
        return f"{stage} heads seen only by ablation"
    if family and families > 1:
        # Small models' attention is too diffuse to sort heads by: one token's shift would count.
        return f"{stage} heads for the {family.replace('_', ' ')} pairs"
    if reads and reads.mass.mean >= FOCUSED:
        return f"heads that read {_what_is_read(reads)}"
    return f"{stage} heads with spread attention"


def _what_is_read(reads: Reads) -> str:
    if reads.kind == "distance":  # how many tokens that is depends on the tokenizer
        return "the previous token" if reads.detail == 1 else "a fixed distance back"
    return _READ.get(reads.kind) or f"the span “{reads.detail}”"
