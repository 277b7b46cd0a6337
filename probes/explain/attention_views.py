"""Attention patterns for the viewer: a scan's heads on one example, or chosen ones on a prompt."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from jaxtyping import Float

from circuits import TextTask
from circuits.errors import InputError, Unavailable
from circuits.models.subject import Subject
from circuits.tasks.examples import Example, Target
from probes.engine import make_engine
from probes.explain import roles
from probes.graph.sites import Component
from probes.measures.attention_maps import patterns
from probes.measures.findings import Findings, ran
from probes.measures.shown_examples import shown_example
from probes.study.keywords import split_names
from probes.study.preparation import checked_engine
from probes.study.study import Study

HEADS, TOKENS = 6, 128


@dataclass(frozen=True)
class HeadView:
    named_by: list[str]
    pattern: Float[np.ndarray, "query key"]


@dataclass(frozen=True)
class AttentionViews:
    tokens: list[str]
    first_position: int
    heads: dict[str, HeadView]


def run(study: Study, findings: Findings) -> AttentionViews:
    names = [head.name for head in study.engine.heads]
    reasons = _heads_to_show(names, findings)
    if not reasons:
        raise Unavailable("no probe that scores heads was run")
    example = study.examples[shown_example(study.examples)]
    found = patterns(study.engine, example, [*map(Component.parse, reasons)][:HEADS])
    shown = {head.name: x[-TOKENS:, -TOKENS:].astype(float).round(3) for head, x in found.items()}
    return AttentionViews(
        study.task.encoding.decode(example.tokens[-TOKENS:]),
        max(0, len(example.tokens) - TOKENS),
        {name: HeadView(reasons[name], shown[name]) for name in [*reasons][:HEADS]},
    )


def roles_in_scan(study: Study, findings: Findings) -> dict[str, roles.Role]:
    """The components that any probe names come first, and then the other heads by their effect."""
    heads = [head.name for head in study.engine.heads]
    shown, tables = _heads_to_show(heads, findings), findings.effect_tables().values()
    if not shown:
        raise Unavailable("no probe that scores heads was run")

    def size(name: str) -> float:
        return max((abs(each[name].estimate.mean) for each in tables if name in each), default=0)

    def by_effect(names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: -size(name))

    causal = by_effect(dict.fromkeys(name for table in tables for name in table.named))
    others = [*shown, *by_effect(heads)]
    return roles.run(study, [*map(Component.parse, causal)], [*map(Component.parse, others)])


def attention_on_prompt(
    subject: Subject,
    task: str | TextTask | None,
    prompt: str | Sequence[str],
    names: str | Sequence[str],
    bos: bool | None,
    plain: bool,
) -> tuple[list[str], dict[str, Float[np.ndarray, "query key"]]]:
    """The prompt's tokens as text, and each of these heads' attention on them."""
    if subject.pretrained and task is not None:
        raise InputError("task applies only to a model without a tokenizer")
    encoding = (
        subject.tokenized(bos) if subject.pretrained else subject.pose(task, bos=bos).encoding
    )
    listed = names if isinstance(names, str) else ",".join(map(str, names))
    heads = [Component.parse(name) for name in split_names(listed)]
    if not "".join(prompt).strip() or not heads or any(c.kind != "head" for c in heads):
        raise InputError("give a prompt and one head or more, such as L2H3")
    tokens, engine = encoding.typed(prompt), make_engine(subject.model, plain)
    engine.require_present(heads, "heads")
    example = Example(tokens, (Target(len(tokens) - 1, 0, 0),))
    _, engine = checked_engine(subject, engine, [[example]])
    found = patterns(engine, example, heads)
    return encoding.decode(tokens), {head.name: found[head] for head in heads}


def _heads_to_show(heads: list[str], findings: Findings) -> dict[str, list[str]]:
    """Named heads first, the probes taking turns; then the highest scores, to fill a row."""
    reasons: dict[str, list[str]] = {}
    lists = [
        [(name, setting) for name in found if name in heads]
        for setting, found in findings.named().items()
        if setting != "diagonal/sinks"
    ]
    for turn in zip_longest(*lists):
        for name, setting in filter(None, turn):
            reasons.setdefault(name, []).append(setting)
    rankings = []
    if (attention := ran(findings.diagonal)) and (masses := attention.components):
        rankings.append(sorted(heads, key=lambda name: -masses[name].mass.mean))
    if patching := ran(findings.patching):
        rankings.append(patching.headline.components.by_size)
    if ablation := ran(findings.ablation):
        rankings.append(ablation.components.by_size)
    for ranking in rankings:
        if len(reasons) < HEADS // 2:
            reasons |= {n: reasons.get(n, []) for n in [n for n in ranking if n in heads][:2]}
    return reasons
