"""A transformer, written out by probes.decompile.

It disagrees with the model on 0 of all 1,024 inputs.
Each comment names the parts that hold a variable. A swap sets the variable there, to a
value that changes this program's answer; the model follows if its answer changes alike.
"""


def predict(prompt: list[str]) -> str:
    i = len(prompt) - 1  # the last position, where the model answers
    token = dict(enumerate(prompt)).get  # None outside the prompt

    # embed: the model follows 396 of 396 swaps
    current = token(i)

    # L0H1, L0H2, L0H3: the model follows 512 of 512 swaps
    letter = token({'0': 0, '1': 1, '2': 2, '3': 3}.get(current, -1))

    # L0H1, L0H2, L0H3, L0MLP: the model follows 512 of 512 swaps
    answer = letter
    return answer
