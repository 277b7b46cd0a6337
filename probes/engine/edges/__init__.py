"""Runs a model with only some of its edges. Every other edge carries a replacement."""

from probes.engine.edges.baseline import Baseline
from probes.engine.edges.forward import Run
from probes.engine.edges.plan import Plan
from probes.engine.edges.runner import EdgeRunner, divergence, halving_batches

__all__ = ["Baseline", "EdgeRunner", "Plan", "Run", "divergence", "halving_batches"]
