"""A transformer, written out by probes.decompile.

It disagrees with the model on 0 of all 2,720 inputs.
Each comment names the parts that hold a variable. A swap sets the variable there, to a
value that changes this program's answer; the model follows if its answer changes alike.
"""


def predict(prompt: list[str]) -> str:
    i = len(prompt) - 1  # the last position, where the model answers
    token = dict(enumerate(prompt)).get  # None outside the prompt

    # L0H0, L0H2, L0H3: the model follows 308 of 362 swaps
    back_1 = token(i - 1)

    # L0H1, L0H3: the model follows 209 of 228 swaps
    back_3 = token(i - 3)

    # L0H2, L0MLP: the model follows 512 of 512 swaps
    if back_1 == '!':
        answer = back_3
    else:
        answer = back_1

    return answer
