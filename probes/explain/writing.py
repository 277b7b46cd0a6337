"""What does a part write to the logits? Measured by taking away its edge to them."""

from collections.abc import Mapping
from math import prod
from typing import Literal

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuits.tasks.examples import Example
from probes.engine.edges import Baseline
from probes.explain.bench import Part, Side
from probes.explain.looking import Seen
from probes.explain.variables import Known
from probes.results.account import Writing
from probes.stats import statistics
from probes.stats.estimates import Rate

_ONE_IN = 2000
"""A head copies or suppresses the token that it reads if that is among this share of the vocabulary
whose logits it moves furthest, in surely more than half of the prompts. Where few tokens make that
likely by chance, it takes more."""
_PLAUSIBLE, _SHOWN, _FEW_VALUES = 0.002, 3, 4
_NEARLY_ALWAYS, _NO_CHANGE = 0.9, 1e-3

Logits = Float[Tensor, "example vocabulary"]


def run(side: Side, claims: Mapping[Part, Known], seen: Mapping[Part, Seen]) -> dict[Part, Writing]:
    stage, graph = side.stage, side.bench.graph
    to_logits = stage.edges[graph.port_of[stage.edges] == len(graph.ports) - 1]
    edges = {(graph.sender_of[edge], graph.place_of[edge]): edge for edge in to_logits}
    wholes = dict(stage.each_batch(lambda x: (int(x.examples[0]), stage.run(x))))
    model = stage.by_example(lambda baseline: baseline.model_log_probs[:, 0].exp().cpu())
    own = stage.by_example(lambda x: stage.runner.log_probs(wholes[int(x.examples[0])])[:, 0].cpu())
    found = {}
    for part in (part for part in claims if (part.sender, part.place) in edges):

        def without(baseline: Baseline, edge: int = edges[part.sender, part.place]) -> Logits:
            whole = wholes[int(baseline.examples[0])]
            return stage.log_probs_without(baseline, whole, edge)[:, 0].cpu()

        less = stage.by_example(without)
        raised = (own - less) - (own - less).mean(1, keepdim=True)
        if raised.abs().max() < _NO_CHANGE:
            continue
        effects = (
            [*map(_preference, stage.examples, own)],
            [*map(_preference, stage.examples, less)],
        )
        effect = side.estimate(np.subtract(*effects))
        if part in seen and (copying := _copying(side, seen[part], raised)):
            found[part] = Writing(direct_effect=effect, does=copying[0], how_often=copying[1])
        else:
            promoted = _promoted(side, claims[part], raised, model)
            found[part] = Writing(direct_effect=effect, does="promotes", promoted=promoted)
    return found


def _preference(example: Example, log_probs: Float[Tensor, "vocabulary"]) -> float:
    """The logit difference, by the first token of each answer."""
    target = example.targets[0]
    sides = [(target.answer, *target.also_right), (target.rival, *target.also_wrong)]
    if example.choices:
        sides = [tuple({answer[0] for answer in side}) for side in example.choices[0]]
    right, wrong = (float(log_probs[list(side)].logsumexp(0)) for side in sides)
    return right - wrong


def _copying(
    side: Side, seen: Seen, raised: Logits
) -> tuple[Literal["copies", "suppresses"], Rate] | None:
    # In text, the first token is where a head rests, and not what it reads.
    first = side.bench.study.task.encoding.natural_language
    read = {
        row: glance.example.tokens[first + int(glance.attention[first:].argmax())]
        for (row, _), glance in seen.glances.items()
        if glance.at == glance.example.targets[0].query >= first
    }
    rows = [row for row, token in read.items() if token < raised.shape[1]]
    if not rows:
        return None
    moved, few = raised[rows, [read[row] for row in rows]][:, None], raised.shape[1] // _ONE_IN
    beyond: dict[Literal["copies", "suppresses"], Tensor]
    beyond = {"copies": raised[rows] >= moved, "suppresses": raised[rows] <= moved}
    for does, further in beyond.items():
        among_few = (further.sum(1) <= max(few, 1)).numpy()
        rate = statistics.proportion(side.units.of_rows(rows).sample(among_few))
        if rate.low > 0.5 + 2 * max(few, 1) / raised.shape[1]:
            return does, rate
    return None


def _promoted(side: Side, known: Known, raised: Logits, model: Logits) -> dict[str, list[str]]:
    variables, names = side.bench.variables, side.bench.variables.fewest(known)
    if prod(map(variables.value_count, names)) > _FEW_VALUES:
        names = []
    values = np.array([", ".join(variables.value(x, own) for x in names) for own in side.recipes])
    plausible, found = model.mean(0) >= _PLAUSIBLE, {}
    for value in sorted(set(values.tolist())):
        own = raised[torch.from_numpy(values == value)]
        usual = own.mean(0).where(plausible & ((own > 0).float().mean(0) >= _NEARLY_ALWAYS), 0)
        sizes, tokens = usual.topk(min(_SHOWN, len(usual)))
        if chosen := tokens[sizes > max(float(sizes[0]) / 2, _NO_CHANGE)].tolist():
            found[value] = side.bench.study.task.encoding.decode(chosen)
    return found
