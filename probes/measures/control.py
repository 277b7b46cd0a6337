"""The positive control: the same probes, on a task whose heads every language model has.

If they find induction heads here, an empty result on the real task is not a broken probe.
"""

from dataclasses import dataclass

from circuits.errors import InputError, Unavailable
from circuits.tasks.induction import Induction
from probes.engine import Intervention
from probes.graph.sites import Component
from probes.measures import diagonal
from probes.measures.ablation import JointEffect
from probes.measures.diagonal import SourceAttention
from probes.stats import statistics
from probes.stats.statistics import Estimate
from probes.study.study import Study

EXAMPLES, HEADS, REQUIRED_MASS = 16, 5, 0.5


@dataclass(frozen=True)
class ControlResult:
    task: str
    examples: int
    passed: bool
    attends: bool
    causal: bool
    bos: bool
    token_accuracy: Estimate
    heads: dict[str, SourceAttention]
    gap: Estimate
    """In logits, whatever the scan's metric, as are the effects."""
    patching: dict[str, JointEffect]


def run(main: Study) -> ControlResult:
    try:
        # Without a BOS to rest on, induction heads are weaker, and in pythia-70m much weaker.
        task = Induction(main.task.encoding.with_bos())
        study = Study.posed(main.engine, task, main.seed, EXAMPLES)
    except InputError as error:
        raise Unavailable(str(error)) from error
    attention = diagonal.run(study).components or {}
    ranked = sorted(attention, key=lambda name: -attention[name].mass.mean)
    size = max(1, min(HEADS, len(ranked) // 2))
    others = study.rng("control").permutation(ranked[size:] or ranked)[:size].tolist()
    groups = {
        "top_heads": tuple(map(Component.parse, ranked[:size])),
        "random_heads": tuple(map(Component.parse, others)),
    }
    pairs = study.first_family
    patched = pairs.noising.patch({name: Intervention(heads) for name, heads in groups.items()})
    best, effect = attention[ranked[0]], patched["top_heads"]
    attends = best.named and best.mass.mean >= REQUIRED_MASS
    causal = effect.named and effect.estimate.mean > 0
    return ControlResult(
        task=task.name,
        examples=EXAMPLES,
        passed=attends and causal,
        attends=attends,
        causal=causal,
        bos=task.encoding.bos is not None,
        token_accuracy=statistics.proportion(study.units.sample(study.scores.share_right)),
        heads={name: attention[name] for name in ranked[:size]},
        gap=statistics.mean_estimate(pairs.gap),
        patching={name: JointEffect(patched[name], heads) for name, heads in groups.items()},
    )
