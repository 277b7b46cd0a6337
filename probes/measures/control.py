"""The positive control: the same probes, on a task whose heads every language model has.

If they find induction heads here, an empty result on the real task is not a broken probe.
"""

from circuits.support.errors import InputError, Unavailable
from circuits.tasks.induction import Induction
from probes.engine import Intervention
from probes.measures import diagonal
from probes.results.scan import ControlResult, PatchedHeads
from probes.results.sweeps import JointEffect
from probes.stats import statistics
from probes.stats.estimates import by_size
from probes.study.study import Study

EXAMPLES, HEADS, REQUIRED_MASS = 16, 5, 0.5


def run(main: Study) -> ControlResult:
    try:
        # Without a BOS to rest on, induction heads are weaker, and in pythia-70m much weaker.
        task = Induction(main.task.encoding.with_bos())
        study = Study.posed(main.engine, task, main.seed, EXAMPLES)
    except InputError as error:
        raise Unavailable(str(error)) from error
    attention = diagonal.run(study).components or {}
    ranked = by_size(attention)
    size = max(1, min(HEADS, len(ranked) // 2))
    rest = ranked[size:] or ranked
    others = [rest[i] for i in study.rng("control").permutation(len(rest))[:size]]
    groups = {"top_heads": tuple(ranked[:size]), "random_heads": tuple(others)}
    pairs = study.first_family
    patched = pairs.noising.patch({name: Intervention(heads) for name, heads in groups.items()})
    best, effect = attention[ranked[0]], patched["top_heads"]
    attends = best.named and best.mean >= REQUIRED_MASS
    causal = effect.named and effect.mean > 0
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
        patching=PatchedHeads(
            **{k: JointEffect(**vars(patched[k]), members=groups[k]) for k in groups}
        ),
    )
