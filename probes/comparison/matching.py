"""A role for each head and MLP that matters, by which it is matched with those of other models.

A role is read off one model's own measurements, and holds no head's number. So the matching is the
same whichever models are compared, and several heads can share a role.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from probes.core.effects import EffectTable
from probes.core.graph import Component
from probes.core.records import IfAny, Unrecorded
from probes.measures import roles
from probes.measures.head_reading import Reads
from probes.measures.roles import Acts, Role
from probes.measures.study import Study

STAGES = ("early", "middle", "late")
FOCUSED = 0.2
"""With less of its attention on any one thing, a head is not said to read it."""

_UNPATCHED = "heads seen only by ablation"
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
    players = {}
    for component in sorted(components):
        stage = STAGES[int(len(STAGES) * (component.layer + 0.5) / study.engine.sizes.layers)]
        if component.kind == "mlp":
            players[component.name] = Player(f"{stage} MLPs", f"{stage} MLPs")
            continue
        found = described.get(component.name, Role())
        acts, reads = found.acts, found.reading.reads if found.reading else None
        job = _job(component.name, stage, reads, patching)
        # Without a patching effect, where a head acts is too uncertain to tell roles apart.
        earlier = acts is not None and acts.kind != "last" and not job.endswith(_UNPATCHED)
        role = job + ", before the last token" * earlier
        players[component.name] = Player(role, job, acts, reads)
    return players


def _job(
    name: str,
    stage: str,
    reads: Reads | None,
    patching: Mapping[str, EffectTable],
) -> str:
    # In thresholds, which are shares of each family's gap.
    sizes = {
        family: table[name].estimate.mean / table.threshold
        for family, table in patching.items()
        if name in table and table[name].named
    }
    if patching and not sizes:
        return f"{stage} {_UNPATCHED}"
    family = max(sizes, key=lambda each: abs(sizes[each]), default=None)
    if family and len(patching) > 1:
        # Small models' attention is too diffuse to sort heads by: one token's shift would count.
        job = f"{stage} heads for the {family.replace('_', ' ')} pairs"
    elif reads and reads.mass.mean >= FOCUSED:
        job = f"heads that read {_what_is_read(reads)}"
    else:
        job = f"{stage} heads with spread attention"
    return job + ", against the answer" * bool(family and sizes[family] < 0)


def _what_is_read(reads: Reads) -> str:
    if reads.kind == "distance":  # how many tokens that is depends on the tokenizer
        return "the previous token" if reads.detail == 1 else "a fixed distance back"
    return _READ.get(reads.kind) or f"the span “{reads.detail}”"
