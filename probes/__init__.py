"""Measuring.

The commands and the names in `__all__` are the public API. Every other module is internal.
"""

from typing import TYPE_CHECKING, Any

from probes.api import find_circuit, run, show_attention, verify_model
from probes.comparison.api import compare_models
from probes.graph.circuit import Circuit
from probes.output import Results

if TYPE_CHECKING:
    from probes.study.study import Study

__all__ = [
    "Circuit",
    "Results",
    "Study",
    "compare_models",
    "find_circuit",
    "run",
    "show_attention",
    "verify_model",
]


def __getattr__(name: str) -> Any:
    """`Study` brings torch, which `--help` should not wait for."""
    if name != "Study":
        raise AttributeError(f"module 'probes' has no attribute {name!r}")
    from probes.study.study import Study

    return Study
