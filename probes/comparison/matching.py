"""A role for each head and MLP that matters, by which it is matched with those of other models.

A role is read off one model's own measurements, and holds no head's number. So the matching is the
same whichever models are compared, and several heads can share a role.
"""

from collections.abc import Iterable, Mapping

from probes.engine import Intervention
from probes.explain import roles
from probes.graph.places import AT_QUERY
from probes.graph.sites import Component
from probes.records import ran
from probes.report.wiring import rule_label
from probes.results.comparison import Player
from probes.results.explanations import FOCUSED, Reads, Role
from probes.results.scan import ScanResult
from probes.results.sweeps import PatchedFamily
from probes.study.study import Study

STAGES = ("early", "middle", "late")


def assign_roles(
    study: Study, scan: ScanResult, in_circuit: Iterable[Component]
) -> dict[Component, Player]:
    """For whatever any causal measure names, and a circuit's members."""
    sizes = dict.fromkeys(in_circuit, 0.0) | scan.probes.named_sizes()
    heads = sorted((part for part in sizes if part.kind == "head"), key=lambda part: -sizes[part])
    described = roles.run(study, heads) if heads else {}
    patching = found.families if (found := ran(scan.probes.patching)) else {}
    families = {head: _main_family(head, patching) for head in heads}
    earlier = _acting_earlier(study, families, patching)
    players = {}
    for part in sorted(sizes):
        stage = STAGES[int(len(STAGES) * (part.layer + 0.5) / study.sizes.layers)]
        if part.kind == "mlp":
            players[part] = Player(role=f"{stage} MLPs", job=f"{stage} MLPs")
            continue
        own, family = described.get(part, Role()), families[part]
        opposes = family is not None and patching[family].noising.components[part].mean < 0
        job = _job(stage, family, len(patching), own.reads) + ", against the answer" * opposes
        role = job + ", before the last token" * (part in earlier)
        players[part] = Player(role=role, job=job, opposes=opposes, acts=own.acts, reads=own.reads)
    return players


def _main_family(head: Component, patching: Mapping[str, PatchedFamily]) -> str | None:
    """Of those in which the head matters, the one where it has the largest share of the gap."""
    sizes = {
        name: abs(family.noising.components[head].mean) / family.threshold
        for name, family in patching.items()
        if head in family.noising.named
    }
    return max(sizes, key=sizes.__getitem__, default=None)


def _acting_earlier(
    study: Study, families: Mapping[Component, str | None], patching: Mapping[str, PatchedFamily]
) -> set[Component]:
    """The heads that have less than half of their effect when patched at the last token alone."""
    found = set()
    for name, family in patching.items():
        if heads := [head for head in families if families[head] == name]:
            at_last = [Intervention((head,), AT_QUERY) for head in heads]
            effects = zip(heads, study.families[name].noising.effects(at_last).mean, strict=True)
            found |= {k for k, x in effects if x / family.noising.components[k].mean < 0.5}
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
    """Without the details that depend on the tokenizer."""
    if reads.kind == "distance" and reads.detail not in (0, 1):
        return "a fixed distance back"
    if reads.kind == "tokens":
        return "certain tokens"
    return rule_label(reads)
