"""Which of a file's columns hold the prompts, the answers, the condition and the named spans."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import combinations

from circuits.support.errors import InputError

ROLES = ("clean", "corrupt", "answer", "wrong_answer")
CONDITION = "condition"
"""The role of the column that `--group-by` names. Unlike the others, it is never looked for."""
SPAN = "span:"
"""A span's role is this and the span's name."""

_RIGHT = ("answer", "clean_answer", "correct", "correct_answer")
_WRONG = ("wrong_answer", "wrong", "incorrect", "incorrect_answer")
_WRONG_OF = ("patch_answer", "corrupt_answer", "corrupted_answer")
_ENDINGS = ("", "s", "_idx", "_id", "_ids")
_NAMES = {
    "clean": ("clean", "clean_prefix", "clean_prompt"),
    "corrupt": ("corrupt", "corrupted", "patch_prefix", "corrupt_prompt", "corrupted_prompt"),
    "answer": tuple(name + end for name in _RIGHT for end in _ENDINGS),
    "wrong_answer": tuple(name + end for name in _WRONG + _WRONG_OF for end in _ENDINGS),
}
_NAMES_SHOWN = 16


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """Case, spacing and punctuation do not tell column names apart."""
    return re.sub(r"[\W_]+", "", name.casefold())


@lru_cache(maxsize=1024)
def holds_ids(name: str) -> bool:
    ours = {plain(side + end) for side in _RIGHT + _WRONG + _WRONG_OF for end in _ENDINGS[2:]}
    ending = re.search(r"(?:^|[\W_])(?:idx|ids?)$", name.strip().casefold())
    return ending is not None or plain(name) in ours


def flag(role: str) -> str:
    return "--group-by" if role == CONDITION else f"--{role.replace('_', '-')}-column"


def candidates(header: Sequence[str], chosen: Mapping[str, str]) -> dict[str, list[int]]:
    """For each role, the columns that could play it."""

    def called(names: Sequence[str]) -> list[int]:
        wanted = set(map(plain, names))
        return [i for i, name in enumerate(header) if plain(name) in wanted]

    found = {}
    for role in dict.fromkeys([*ROLES, *chosen]):
        if role in chosen:
            exact = [i for i, name in enumerate(header) if name.strip() == chosen[role]]
            found[role] = exact or called([chosen[role]])
        else:  # our own name for it wins, and then text over token ids
            texts = [name for name in _NAMES[role] if not holds_ids(name)]
            found[role] = called([role]) or called(texts) or called(_NAMES[role])
    return found


def resolve(header: Sequence[str], chosen: Mapping[str, str], where: str) -> dict[str, int]:
    """The column for each role, and for each span that the header names."""
    found = candidates(header, chosen)
    if not all(found.values()):
        raise InputError(f"{where}: {_what_is_missing(header, chosen, found)}")
    for role, indices in found.items():
        if len(indices) > 1:
            names = [repr(header[i].strip()) for i in indices[:4]]
            remedy = f"choose with {flag(role)}" if len(set(names)) > 1 else "rename one"
            raise InputError(f"{where}: {' and '.join(names)} could both be {role}; {remedy}")
    columns = {role: indices[0] for role, indices in found.items()}
    for first, second in combinations(ROLES, 2):
        if columns[first] == columns[second]:
            raise InputError(
                f"{where}: {header[columns[first]].strip()!r} cannot be both {first} and {second}; "
                f"give {flag(first)} and {flag(second)} different columns"
            )
    for index, name in enumerate(header):
        if span := re.fullmatch(r"(?:span[_. -]|spans\.)\s*(\S.*)", name.strip(), re.IGNORECASE):
            columns.setdefault(SPAN + span[1], index)
    return columns


def _what_is_missing(
    header: Sequence[str], chosen: Mapping[str, str], found: Mapping[str, Sequence[int]]
) -> str:
    """Every column that is missing, and only the remedies that could work on this file."""
    missing = [role for role, indices in found.items() if not indices]
    names = [name.strip()[:40] for name in header if name.strip()]
    shown = ", ".join(names[:_NAMES_SHOWN]) or "no columns"
    if len(names) > _NAMES_SHOWN:
        shown += f" and {len(names) - _NAMES_SHOWN:,} more"
    lacking = (f"{chosen[role]} ({flag(role)})" if role in chosen else role for role in missing)
    unnamed = [role for role in missing if role not in chosen]
    needs = f"needs the columns {', '.join(ROLES)}; " if unnamed else ""
    sentences = [f"{needs}found {shown}, but not {', '.join(lacking)}."]

    for role in missing:
        if role in chosen and (nearest := get_close_matches(chosen[role], names[:500], n=1)):
            sentences.append(f"Did you mean {flag(role)} {nearest[0]}?")
    spare = len(names) - len({i for indices in found.values() for i in indices})
    if unnamed and spare >= len(unnamed):
        sentences.append(f"Rename them, or use {' '.join(f'{flag(r)} NAME' for r in unnamed)}.")
    elif unnamed:
        sentences.append("Add what is missing.")
    if unnamed and set(unnamed) <= {"answer", "wrong_answer"}:
        sentences.append(
            "If a column holds a threshold or a label, write the answers out as sets, "
            'such as ["42", "43"], under answers and wrong_answers.'
        )
    return " ".join(sentences)
