"""Measuring.

The commands and the names in `__all__` are the public API. Every other module is internal.
"""

from probes.api import find_circuit, run, show_attention, verify_model
from probes.comparison.api import compare_models
from probes.results import Results

__all__ = ["Results", "compare_models", "find_circuit", "run", "show_attention", "verify_model"]
