"""Which of a file's columns hold the two prompts and the two answers."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from circuits.errors import InputError

ROLES = ("clean", "corrupt", "answer", "wrong_answer")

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


def plain(name: str) -> str:
    """Case, spacing and punctuation do not tell column names apart."""
    return re.sub(r"[\W_]+", "", name.casefold())


@cache
def holds_ids(name: str) -> bool:
    ours = {plain(side + end) for side in _RIGHT + _WRONG + _WRONG_OF for end in _ENDINGS[2:]}
    ending = re.search(r"(?:^|[\W_])(?:idx|ids?)$", name.strip().casefold())
    return ending is not None or plain(name) in ours


def flag(role: str) -> str:
    return f"--{role.replace('_', '-')}-column"


def candidates(header: Sequence[str], chosen: Mapping[str, str]) -> dict[str, list[int]]:
    """For each role, the columns that could play it. Our name for it wins, then text over ids."""
    found = {}
    for role in ROLES:
        known = _NAMES[role]
        tiers = [[role], [name for name in known if not holds_ids(name)], known]
        for names in [[chosen[role]]] if role in chosen else tiers:
            wanted = set(map(plain, names))
            found[role] = [i for i, name in enumerate(header) if plain(name) in wanted]
            if found[role]:
                break
    return found


def resolve(header: Sequence[str], chosen: Mapping[str, str], where: str) -> dict[str, int]:
    found = candidates(header, chosen)
    if missing := [role for role in ROLES if not found[role]]:
        names = ", ".join(name.strip()[:24] for name in header[:12] if name.strip()) or "none"
        needed = ", ".join(chosen.get(role, role) for role in missing)
        raise InputError(
            f"{where}: needs the columns {', '.join(ROLES)}; found {names}, but not {needed}. "
            f"Rename them, or use {flag(missing[0])} NAME"
        )
    for role, indices in found.items():
        if len(indices) > 1:
            names = " and ".join(repr(header[i].strip()) for i in indices)
            raise InputError(f"{where}: {names} could both be {role}; choose with {flag(role)}")
    return {role: indices[0] for role, indices in found.items()}
