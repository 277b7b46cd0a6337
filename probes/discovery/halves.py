"""The examples that choose a circuit, and those that test it."""

from collections.abc import Sequence

from circuits.errors import InputError
from circuits.tasks.examples import Example
from probes.measures.study import Study


def split_rows(
    study: Study, examples: Sequence[Example], most: int | None = None
) -> tuple[list[int], list[int]]:
    """At random, with every copy of a prompt, and its mirror image, on the same side.

    `examples` are the study's own, or the clean prompts of one of its families. The first side
    gets half of the distinct prompts, but no more than `most`.
    """
    keys = [examples[row].tokens for row in study.units.firsts[study.units.labels]]
    prompts = list(dict.fromkeys(keys))
    if len(prompts) < 4:
        raise InputError(
            f"a circuit needs 4 distinct prompts or more, and there are {len(prompts)}"
        )
    order = study.rng("circuit/halves").permutation(len(prompts))
    chosen = {prompts[i] for i in order[::2][:most]}
    first = [row for row, key in enumerate(keys) if key in chosen]
    return first, sorted(set(range(len(examples))) - set(first))


def unseen_rows(examples: Sequence[Example], seen: Sequence[Example]) -> list[int]:
    """The examples that are none of the `seen` ones, whole or cut short at a scored position."""
    known = {each.tokens[: target.query + 1] for each in seen for target in each.targets}
    return [
        row
        for row, each in enumerate(examples)
        if each.tokens[: each.targets[-1].query + 1] not in known
    ]
