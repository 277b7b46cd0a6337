"""Examples as text, for a reader: one pair of each family, and some that the model gets wrong."""

from collections.abc import Sequence

import numpy as np

from circuits.tasks.encoding import Encoding
from circuits.tasks.examples import Example
from probes.results.study import Mistake, ShownPair
from probes.study.scored_pairs import ScoredPairs
from probes.study.study import Study

MISTAKES = 5


def shown_example(examples: list[Example], readable: int = 72) -> int:
    """The first example that is short enough to read, or else the shortest."""
    return min(range(len(examples)), key=lambda row: max(len(examples[row].tokens), readable))


def shown_pair(pairs: ScoredPairs, encoding: Encoding) -> ShownPair:
    row = shown_example(pairs.clean)
    clean, target = pairs.clean[row], pairs.clean[row].targets[0]
    sides = clean.choices[0] if clean.choices else ([(target.answer,)], [(target.rival,)])
    right, wrong = (encoding.text(side[0]) for side in sides)
    first, second = (_prompt(each, encoding) for each in (clean, pairs.corrupt[row]))
    return ShownPair(clean=first, corrupt=second, answer=right, wrong_answer=wrong)


def right_tokens(example: Example) -> list[int]:
    if example.choices:
        return list(example.choices[0].answers[0])
    return [target.answer for target in example.targets]


def mistakes(study: Study) -> list[Mistake]:
    scores, encoding, found = study.scores, study.task.encoding, []
    for row in np.flatnonzero(np.logical_not(scores.right))[:MISTAKES]:
        example = study.examples[row]
        predicted = scores.predicted[scores.offsets[row] : scores.offsets[row + 1]].tolist()
        right, said = (_pieces(each, encoding) for each in (right_tokens(example), predicted))
        found.append(Mistake(prompt=_prompt(example, encoding), answers=right, predicted=said))
    return found


def _prompt(example: Example, encoding: Encoding) -> list[str]:
    return _pieces(encoding.as_given(example.tokens[: example.targets[0].query + 1]), encoding)


def _pieces(tokens: Sequence[int], encoding: Encoding) -> list[str]:
    pieces, text = encoding.decode(tokens), encoding.text(tokens)
    return pieces if "".join(pieces) == text else list(text)
