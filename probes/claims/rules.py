"""A claim, and the few kinds of rule that give it a verdict.

Success on a small budget refutes "cannot learn". Failure on a small budget settles nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from probes.claims.evidence import Evidence, SweptRun

REPRODUCED, NOT_REPRODUCED = "reproduced", "not reproduced"
INCONCLUSIVE, NOT_RUN = "inconclusive", "not run"
VERDICTS = (REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_RUN)

MARGIN = 0.1
"""How far above a ceiling refutes it: over twice the 95% error of a 512-state evaluation."""
SLACK = 0.02
"""How far above a ceiling still confirms it: the 95% error of such an evaluation near 5%."""


@dataclass(frozen=True)
class Ruling:
    verdict: str
    measured: str = ""
    runs: Sequence[SweptRun] = ()


@dataclass(frozen=True)
class Claim:
    id: str
    claim: str
    paper: str
    """The paper's figure, and where it stands."""
    rule: str
    paper_budget: str
    judge: Callable[[Evidence], Ruling]
    command: str | None = None
    """What measures it, if that is neither a sweep nor `probes.claims --measure`."""


def settled(holds: bool) -> str:
    """For a claim that one measurement decides."""
    return REPRODUCED if holds else NOT_REPRODUCED


def cannot(runs: Sequence[SweptRun], exceeds: Callable[[SweptRun], bool], width: int = 0) -> str:
    """Any run that `exceeds` refutes it. Confirming it takes the paper's budget and `width`."""
    if any(map(exceeds, runs)):
        return NOT_REPRODUCED
    if any(run.full and run["width"] >= width for run in runs):
        return REPRODUCED
    return INCONCLUSIVE if runs else NOT_RUN


def under(
    runs: Sequence[SweptRun], score: Callable[[SweptRun], float], ceiling: float, width: int = 0
) -> str:
    """As `cannot`, but a score between the slack and the margin settles nothing."""
    verdict = cannot(runs, lambda run: score(run) >= ceiling + MARGIN, width)
    near = verdict == REPRODUCED and any(score(run) > ceiling + SLACK for run in runs)
    return INCONCLUSIVE if near else verdict


def can(
    runs: Sequence[SweptRun], reaches: Callable[[SweptRun], bool], every_seed: bool = False
) -> str:
    """Runs at the paper's budget decide. Without any, it holds if every smaller run `reaches`."""
    if full := [reaches(run) for run in runs if run.full]:
        return settled(all(full)) if every_seed else across_models(full, True)
    if not runs:
        return NOT_RUN
    return REPRODUCED if all(map(reaches, runs)) else INCONCLUSIVE


def across_models(outcomes: Sequence[bool], decisive: bool) -> str:
    """For what trained models hold. `decisive` says that the paper's own recipe is among them."""
    if not outcomes:
        return NOT_RUN
    if all(outcomes):
        return REPRODUCED
    return NOT_REPRODUCED if decisive and not any(outcomes) else INCONCLUSIVE


def across_runs(runs: Sequence[SweptRun], outcomes: Iterable[bool | None]) -> str:
    """For runs of the paper's own recipe. A run that cannot tell has None, or no outcome."""
    told = [outcome for outcome in outcomes if outcome is not None]
    return INCONCLUSIVE if runs and not told else across_models(told, True)
