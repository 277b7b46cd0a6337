"""`python -m probes.claims`: a verdict on each claim of the two papers."""

from probes.claims.command import main

__all__ = ["main"]
