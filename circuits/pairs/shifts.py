"""Find a row whose prompts were split at an unquoted comma, though it has no cell too many.

That happens when the pieces spill into columns that the row leaves empty. It shows because the two
prompts of a pair are much alike: as read they are not, and with the pieces rejoined they are.
Where they are unlike anyway, the space that follows a comma in a sentence can still give it away.
"""

from collections.abc import Sequence

_MOST_SPLITS = 8
_COMPARED = 400
"""How many characters of a prompt are compared."""
_ALIKE, _MUCH_MORE_ALIKE = 0.4, 0.25


def rejoined_prompt(
    cells: Sequence[str], prompts: Sequence[int], spare: int, delimiter: str
) -> str | None:
    """A prompt that seems to have been split, or None.

    `prompts` are the two prompts' columns, in order. `spare` is how many cells the row has beyond
    the last column that is needed, and so how many splits there can have been.
    """
    first, second = prompts
    one, other = cells[first], cells[second]
    if one[:3] == other[:3] and one[-3:] == other[-3:]:  # nearly every sound row, and quickly
        return None
    if second == first + 1 and (pieces := _pieces_by_spacing(cells[first:], spare)):
        return delimiter.join(cells[first : first + pieces])
    best, found = max(_ALIKE, _likeness(one, other) + _MUCH_MORE_ALIKE), None
    for splits in range(1, min(spare, _MOST_SPLITS) + 1) if best < 1 else ():
        for in_first in range(splits + 1):
            one = delimiter.join(cells[first : first + in_first + 1])
            other = delimiter.join(cells[second + in_first : second + splits + 1])
            if one.replace(" ", "") == other.replace(" ", ""):  # the answers repeat the prompts
                return None
            if _could_be_a_pair(one, other) and (likeness := _likeness(one, other)) > best:
                best, found = likeness, one if in_first else other
    return found


def _pieces_by_spacing(cells: Sequence[str], spare: int) -> int | None:
    """How many cells the first prompt takes, if a space starts each cell that goes on from one."""
    spaced = [cell.startswith(" ") for cell in cells if cell.strip()]
    for pieces in range(2, min(spare // 2, _MOST_SPLITS) + 2):
        if spaced[: 2 * pieces] == [False, *[True] * (pieces - 1)] * 2:  # both were split alike
            return pieces
    # Only the first was split: another text starts after it, and the answers come last.
    return 2 if spaced[:3] == [False, True, False] and spaced[-2:] == [True, True] else None


def _could_be_a_pair(one: str, other: str) -> bool:
    """Whether both are several words, and about as long."""
    shorter, longer = sorted([len(one), len(other)])
    phrases = all(" " in text.strip() or not text.isascii() for text in (one, other))
    return phrases and shorter > 0.6 * longer


def _likeness(one: str, other: str) -> float:
    """The share of their runs of three characters that two texts have in common."""
    first, second = (
        {text[i : i + 3] for i in range(min(len(text), _COMPARED))} for text in (one, other)
    )
    return 2 * len(first & second) / max(1, len(first) + len(second))
