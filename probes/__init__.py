"""Measuring.

The commands and the names in `__all__` are the public API. Every other module is internal.
"""

from probes.api import Results, run

__all__ = ["Results", "run"]
