"""Attention patterns for the viewer: a scan's heads on one example, or chosen ones on a prompt."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np
from jaxtyping import Float

from circuits import TextTask
from circuits.models.loading.subject import Subject
from circuits.support.errors import InputError, Unavailable
from circuits.tasks.examples import Example, Target
from probes.engine import make_engine
from probes.explain import roles
from probes.graph.sites import Component
from probes.measures.attention_maps import patterns
from probes.measures.shown_examples import shown_example
from probes.records import ran
from probes.results.explanations import AttentionViews, HeadView, Role
from probes.results.scan import Findings
from probes.stats.estimates import by_size
from probes.study.keywords import split_names
from probes.study.options import PromptOptions
from probes.study.preparation import checked_engine
from probes.study.study import Study

HEADS, TOKENS = 6, 128


def run(study: Study, findings: Findings) -> AttentionViews:
    reasons = _heads_to_show(study.engine.heads, findings)
    example = study.examples[shown_example(study.examples)]
    found = patterns(study.engine, example, shown := [*reasons][:HEADS])
    ends = {head: found[head][-TOKENS:, -TOKENS:].astype(float).round(3) for head in shown}
    return AttentionViews(
        tokens=study.task.encoding.decode(example.tokens[-TOKENS:]),
        first_position=max(0, len(example.tokens) - TOKENS),
        heads={k: HeadView(named_by=reasons[k], pattern=x.tolist()) for k, x in ends.items()},
    )


def roles_in_scan(study: Study, findings: Findings) -> dict[Component, Role]:
    """The components that any probe names come first, and then the other heads by their effect."""
    heads, sweeps = study.engine.heads, findings.sweeps().values()
    shown = _heads_to_show(heads, findings)

    def size(part: Component) -> float:
        return max(
            (abs(x.components[part].mean) for x in sweeps if part in x.components), default=0
        )

    def by_effect(parts: Iterable[Component]) -> list[Component]:
        return sorted(parts, key=lambda part: -size(part))

    causal = by_effect(dict.fromkeys(part for sweep in sweeps for part in sweep.named))
    return roles.run(study, causal, [*shown, *by_effect(heads)])


def attention_on_prompt(
    subject: Subject,
    task: str | TextTask | None,
    prompt: str | Sequence[str],
    names: str | Sequence[str],
    posed: PromptOptions,
    plain: bool,
) -> tuple[list[str], dict[str, Float[np.ndarray, "query key"]]]:
    """The prompt's tokens as text, and each of these heads' attention on them."""
    if subject.pretrained and task is not None:
        raise InputError("task applies only to a model without a tokenizer")
    bos, chat = posed.bos, posed.conversation
    encoding = (
        subject.tokenized(bos, chat)
        if subject.pretrained
        else subject.pose(task, None, bos, chat).encoding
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


def _heads_to_show(heads: list[Component], findings: Findings) -> dict[Component, list[str]]:
    """Named heads first, the probes taking turns; then the highest scores, to fill a row."""
    reasons: dict[Component, list[str]] = {}
    by_name = {head.name: head for head in heads}
    lists = [
        [(by_name[name], setting) for name in found if name in by_name]
        for setting, found in findings.named().items()
        if setting != "diagonal/sinks"
    ]
    for turn in zip_longest(*lists):
        for head, setting in filter(None, turn):
            reasons.setdefault(head, []).append(setting)
    for probe in (ran(findings.diagonal), ran(findings.patching), ran(findings.ablation)):
        if probe and probe.components and len(reasons) < HEADS // 2:
            best = [part for part in by_size(probe.components) if part in heads][:2]
            reasons |= {head: reasons.get(head, []) for head in best}
    if not reasons:
        raise Unavailable("no probe that scores heads was run")
    return reasons
