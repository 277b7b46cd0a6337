"""A transformer, written out by probes.decompile.

It disagrees with the model on 0 of 109,960 sampled inputs.
Each comment names the parts that hold a variable. A swap sets the variable there, to a
value that changes this program's answer; the model follows if its answer changes alike.
"""


def predict(prompt: list[str]) -> str:
    i = len(prompt) - 1  # the last position, where the model answers
    token = dict(enumerate(prompt)).get  # None outside the prompt

    # L0H2: the model follows 64 of 64 swaps
    back_3 = token(i - 3)

    # L0MLP: the model follows 126 of 128 swaps
    answer = 'true' if back_3 in {'0', '2', '4', '6', '8'} else 'false'
    return answer
