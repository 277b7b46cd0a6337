"""A transformer, written out by probes.decompile.

It disagrees with the model on 0 of all 1,296 inputs.
Each comment names the parts that hold a variable. A swap sets the variable there, to a
value that changes this program's answer; the model follows if its answer changes alike.
"""


def predict(prompt: list[str]) -> str:
    i = len(prompt) - 1  # the last position, where the model answers
    token = dict(enumerate(prompt)).get  # None outside the prompt

    def places(start, stop, stride=1):
        return [j for j in range(start, stop, stride) if 0 <= j <= i]

    def value(symbol):  # a numeral's number, or a rank among the other symbols
        return {'1': 1, '2': 2, '3': 3, '4': 4, '5': 5}.get(symbol, 0)

    # L0H1: the model follows 506 of 511 swaps
    largest = max((token(j) for j in places(0, i)), key=value, default=None)

    # L0H0: the model follows 506 of 512 swaps
    smallest = min((token(j) for j in places(0, i)), key=value, default=None)

    # L0H0, L0H1, L0MLP: the model follows 512 of 512 swaps
    if largest == '1':
        answer = str(value(smallest) + value(largest))
    else:
        answer = str(value(largest) - value(smallest))

    return answer
