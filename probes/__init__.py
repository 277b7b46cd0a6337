"""Measuring.

The commands and the names in `__all__` are the public API. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from probes.api import decompile_model, find_circuit, run, show_attention, verify_model
from probes.comparison.api import compare_models
from probes.graph.circuit import Circuit
from probes.output import Results

if TYPE_CHECKING:
    from probes.explanation import Explanation
    from probes.stats.statistics import mean_estimate, proportion, ratio_estimate
    from probes.study.by_hand import Measurement, Score
    from probes.study.study import Study

__all__ = [
    "Circuit",
    "Explanation",
    "Measurement",
    "Results",
    "Score",
    "Study",
    "compare_models",
    "decompile_model",
    "find_circuit",
    "mean_estimate",
    "proportion",
    "ratio_estimate",
    "run",
    "show_attention",
    "verify_model",
]

_SLOW_TO_IMPORT = {
    "Explanation": "explanation",
    "Measurement": "study.by_hand",
    "Score": "study.by_hand",
    "Study": "study.study",
    "mean_estimate": "stats.statistics",
    "proportion": "stats.statistics",
    "ratio_estimate": "stats.statistics",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """These bring torch or SciPy, which `--help` should not wait for."""
    if name not in _SLOW_TO_IMPORT:
        raise AttributeError(f"module 'probes' has no attribute {name!r}")
    return getattr(import_module(f"probes.{_SLOW_TO_IMPORT[name]}"), name)
