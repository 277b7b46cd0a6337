"""Does the model do the task at all? Every other result is read in the light of this one."""

import numpy as np

from circuits.tasks.encoding import Encoding
from circuits.tasks.examples import Example
from probes.engine.metrics import LOGIT_DIFFERENCE
from probes.measures.advice import by_format, what_to_try
from probes.measures.shown_examples import mistakes, right_tokens, shown_example, shown_pair
from probes.measures.verdicts import (
    COIN_FLIP,
    commonest_share,
    mean_chance,
    verdict_on_pairs,
    verdict_on_task,
)
from probes.results.study import Behaviour, Gap, PairBehaviour, ShownExample
from probes.stats import statistics
from probes.study.scored_pairs import ScoredPairs
from probes.study.study import Study


def run(study: Study, every_format: bool = False) -> Behaviour:
    """The task's other formats are tried with `every_format`, or if the model fails."""
    scores, examples, sample = study.scores, study.examples, study.units.sample
    accuracy, token_accuracy, pairwise = (
        statistics.proportion(sample(outcomes))
        for outcomes in (scores.right, scores.share_right, scores.metric > 0)
    )
    open_ended = bool(examples[0].choices)
    if open_ended:
        gap = study.with_metric(LOGIT_DIFFERENCE).first_family.gap
        chance, verdict = (
            COIN_FLIP,
            verdict_on_pairs(accuracy, pairwise, statistics.mean_estimate(gap)),
        )
    else:
        chance = mean_chance(study.task, examples)
        verdict = verdict_on_task(accuracy, token_accuracy, chance, commonest_share(examples))
    strata = np.array([example.stratum for example in examples])
    right = sample(scores.right)
    formats = by_format(study) if every_format or verdict == "fails" else {}
    return Behaviour(
        examples=len(study.units),
        accuracy=accuracy,
        token_accuracy=token_accuracy,
        chance=chance,
        verdict=verdict,
        pairwise_accuracy=pairwise,
        open_ended=open_ended,
        logit_difference=statistics.mean_estimate(sample(scores.metric)),
        stratum=study.task.stratum_meaning,
        by_stratum={
            int(k): statistics.proportion(right.of_rows(np.flatnonzero(strata == k)))
            for k in np.unique(strata)
        },
        pairs={name: _pairs(each, study.task.encoding) for name, each in study.families.items()},
        digits_with_own_token=_digits_with_own_token(examples),
        example=_shown(study),
        mistakes=mistakes(study),
        formats=formats or None,
        advice=what_to_try(study, verdict, formats),
    )


def _shown(study: Study) -> ShownExample:
    row, encoding, scores = shown_example(study.examples), study.task.encoding, study.scores
    example, queries = study.examples[row], [t.query for t in study.examples[row].targets]
    right = right_tokens(example)
    predicted = scores.predicted[scores.offsets[row] : scores.offsets[row + 1]]
    return ShownExample(
        tokens=encoding.decode(example.tokens),
        spaced=not encoding.natural_language,
        queries=queries,
        sources=[target.sources for target in example.targets],
        answers=encoding.decode(right),
        predicted=encoding.decode(predicted.tolist()),
        text={
            "prompt": encoding.text(example.tokens[: queries[0] + 1]),
            "answer": encoding.text(right),
        },
    )


def _pairs(pairs: ScoredPairs, encoding: Encoding) -> PairBehaviour:
    scores, sample = pairs.clean_scores, pairs.units.sample
    return PairBehaviour(
        pairs=len(pairs.units),
        clean=statistics.mean_estimate(pairs.on_clean),
        corrupt=statistics.mean_estimate(pairs.on_corrupt),
        gap=Gap(
            **vars(statistics.mean_estimate(pairs.gap)), per_example=pairs.gap.per_example.tolist()
        ),
        gap_excludes_zero=statistics.excludes_zero(pairs.gap),
        threshold=pairs.threshold,
        top1_accuracy=statistics.proportion(sample(scores.right)),
        pairwise_accuracy=statistics.proportion(sample(scores.metric > 0)),
        example=shown_pair(pairs, encoding),
    )


def _digits_with_own_token(examples: list[Example]) -> float | None:
    """The tokenizer barrier as a number: 1 when every input digit is a token, 0 when none is."""
    alone = [e.digits.count(position) == 1 for e in examples for position in e.digits]
    return float(np.mean(alone)) if alone else None
