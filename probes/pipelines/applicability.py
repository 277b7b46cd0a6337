"""A probe that cannot run is skipped, unless one of its own flags shows that the user wants it."""

from circuits.support.errors import InputError, Unavailable
from probes.engine.base import NOT_A_TRANSFORMER
from probes.study.keywords import changed_flags
from probes.study.options import PROBES, ScanOptions
from probes.study.study import Study


def require_applicable(study: Study, options: ScanOptions) -> None:
    """Refuse the flags of a probe that this model or task has no use for."""
    asked = {probe: changed_flags(getattr(options, probe)) for probe in PROBES}
    selection = changed_flags(options.selection)
    asked["patching"] += [flag for flag in selection if flag in ("--screen", "--compare-metrics")]
    for probe, flags in asked.items():
        if flags and (reason := _why_not(probe, study)):
            raise InputError(f"{flags[0]} does not apply: {reason}")


def _why_not(probe: str, study: Study) -> str | None:
    if probe == "counterfactuals":
        try:
            study.task.counterfactuals(study.count, study.rng("counterfactuals"))
        except Unavailable as reason:
            return str(reason)
    elif study.engine.name == "opaque":
        return NOT_A_TRANSFORMER
    elif probe == "truth_table" and not study.task.variables:
        return f"the {study.task.name} task has no variables"
    return None
