"""A transformer, written out by probes.decompile.

It disagrees with the model on 32 of all 61,833 inputs.
Each comment names the parts that hold a variable. A swap sets the variable there, to a
value that changes this program's answer; the model follows if its answer changes alike.
"""


def predict(prompt: list[str]) -> str:
    i = len(prompt) - 1  # the last position, where the model answers
    token = dict(enumerate(prompt)).get  # None outside the prompt

    def places(start, stop, stride=1):
        return [j for j in range(start, stop, stride) if 0 <= j <= i]

    # L0H0, L0H1, L1H1: the model follows 315 of 512 swaps
    opener = next((token(j) for j in places(0, i + 1)[::-1] if sum(1 if x in {'(', '[', '{'} else -1 for x in prompt[j:]) > 0), None)

    # L0MLP, L1H0, L1H1: the model follows 497 of 512 swaps
    answer = {'[': ']', '{': '}'}.get(opener, ')')
    return answer
