"""A transformer, written out by probes.decompile.

It disagrees with the model on 0 of all 706 inputs.
Each comment names the parts that hold a variable. A swap sets the variable there, to a
value that changes this program's answer; the model follows if its answer changes alike.
"""


def predict(prompt: list[str]) -> str:
    i = len(prompt) - 1  # the last position, where the model answers
    token = dict(enumerate(prompt)).get  # None outside the prompt

    def places(start, stop, stride=1):
        return [j for j in range(start, stop, stride) if 0 <= j <= i]

    def value(symbol):  # a numeral's number, or a rank among the other symbols
        return {
            '1': 1, '2': 2, '3': 3, '4': 4, '5': 5, '6': 6, '7': 7, '8': 8,
            '9': 9, 'd': 1, '.': 2, '=': 3,
        }.get(symbol, 0)

    # L0H0, L0H1, L0H2, L0H3: the model follows 24 of 346 swaps
    count_u = sum(token(j) == 'u' for j in places(0, i))

    # L0H0, L0H1, L0H2, L0H3, L1H0, L1H3: the model follows 117 of 346 swaps
    total = sum(value(token(j)) for j in places(0, i))

    # L0H0, L0H1, L0H2, L0MLP, L1H0, L1MLP: the model follows 349 of 353 swaps
    if count_u == 1:
        answer = {
            6: '1', 7: '2', 8: '3', 9: '4', 10: '5', 11: '6', 12: '7',
            13: '8', 14: '9',
        }.get(total, '0')
    elif count_u == 2:
        answer = str(total - count_u)
    elif count_u == 3:
        answer = {2: '3', 3: '4', 4: '5', 5: '6', 6: '7', 7: '8', 8: '9'}.get(total, '2')
    else:
        answer = {
            1: '5', 2: '6', 3: '7', 4: '8', 5: '9', 8: '0', 9: '1',
            10: '2', 11: '3', 13: '5', 14: '6', 15: '7', 16: '8', 17: '9',
        }.get(total, '4')

    return answer
