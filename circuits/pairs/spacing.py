"""Spaces that a typed pair lacks or has by accident. Each would change its tokens."""

SPACE_ADDED = "a leading space added to an answer"
SPACE_MOVED = "a prompt's trailing space moved to the answers"
SPACE_TRIMMED = "stray spaces removed around an answer"
SPACE_UNEVEN = "a space removed that only one of the prompts started with"
SPACE_IN_CHAT = "the space before an answer set as the assistant's reply has it"

_UNSPACED_SCRIPTS = "\u0e00"
"""From Thai on, most scripts put no space between words."""

Sides = list[list[str]]


def started_alike(prompts: list[str]) -> tuple[list[str], list[str]]:
    """The prompts, and what was changed."""
    if prompts[0].startswith(" ") == prompts[1].startswith(" "):
        return prompts, []
    return [prompt.lstrip(" ") for prompt in prompts], [SPACE_UNEVEN]


def tidy(prompts: list[str], sides: Sides) -> tuple[list[str], Sides, list[str]]:
    """The prompts, the right and wrong answers, and what was changed where they meet."""
    trimmed = [
        [" " * a.startswith(" ") + a.strip(" ") for a in side if a.strip(" ")] for side in sides
    ]
    changes = [SPACE_TRIMMED] * (trimmed != sides)
    if any(prompt.endswith(" ") for prompt in prompts):
        prompts = [prompt.rstrip(" ") for prompt in prompts]
        trimmed = [[" " + answer.lstrip(" ") for answer in side] for side in trimmed]
        changes.append(SPACE_MOVED)
    spaced = [[" " * _needs_space(prompts[0], a) + a for a in side] for side in trimmed]
    return prompts, spaced, changes + [SPACE_ADDED] * (spaced != trimmed)


def may_lack_a_space(prompt: str, answer: str) -> bool:
    last, first = prompt[-1], answer[0]
    return first.isalnum() and not last.isspace() and max(last, first) < _UNSPACED_SCRIPTS


def _needs_space(prompt: str, answer: str) -> bool:
    last = prompt[-1]
    closed = last == "”" or (last == '"' and prompt.count('"') % 2 == 0)
    if closed or prompt.endswith((" =", " +", " ->", " =>", " →")):
        return answer[0].isalnum()
    if not may_lack_a_space(prompt, answer):
        return False
    if answer[0].isdigit():  # "the year 13" + "52" and "3." + "14" go on with one number
        return last.isalpha() or (last in ",:;" and not prompt[-2:-1].isdigit())
    if last.isdigit():
        return answer not in ("st", "nd", "rd", "th")
    return last.isalnum() or last in ",.:;!?)"
