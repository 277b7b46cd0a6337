"""A transformer, written out by probes.decompile.

It disagrees with the model on 0 of 20,000 sampled inputs.
Each comment names the parts that hold a variable. A swap sets the variable there, to a
value that changes this program's answer; the model follows if its answer changes alike.
"""


def predict(prompt: list[str]) -> str:
    i = len(prompt) - 1  # the last position, where the model answers
    token = dict(enumerate(prompt)).get  # None outside the prompt

    def places(start, stop, stride=1):
        return [j for j in range(start, stop, stride) if 0 <= j <= i]

    def find(symbol):
        return prompt.index(symbol) if symbol in prompt else i + 1

    # L0H0, L0H1, L0H3, L1H0, L1H1, L1H2: the model follows 256 of 512 swaps
    no_carry = any(token(j) == '0' for j in places(i - 19, find('#')))

    # L0H0, L0H1, L0H3, L1H0, L1H1: the model follows 253 of 512 swaps
    bit = token(i - 20)

    # L1MLP: the model follows 499 of 512 swaps
    if no_carry:
        answer = bit
    else:
        answer = '1' if bit == '0' else '0'

    return answer
