"""The task of docs/own-task.md: in `cabb1`, give the letter at index 1, which is `a`."""
# ruff: noqa: ANN001, ANN201

from itertools import product

from circuits import Prompt, TextTask

LETTERS, LENGTH = "abcd", 4


def prompt(word, index):
    letter = word[index]
    return Prompt(
        [*word, str(index)], letter, sources=[index], variables={"letter": letter}, stratum=index
    )


class Lookup(TextTask):
    name = "lookup"
    symbols = (*LETTERS, *map(str, range(LENGTH)))
    stratum_meaning = "index"

    def pair(self, rng):
        word, index = rng.choice(list(LETTERS), LENGTH), rng.integers(LENGTH)
        other = word.copy()
        other[index] = rng.choice([letter for letter in LETTERS if letter != word[index]])
        return prompt(word, index), prompt(other, index)

    def every_prompt(self):
        for word in product(LETTERS, repeat=LENGTH):
            yield from (prompt(word, index) for index in range(LENGTH))
