"""Runs a model on examples: scores them, reads activations, intervenes and gives gradients.

Probes reach a model only through `Engine`, so how it computes can change without touching them.
"""

from torch import nn

from circuits.models.lens.adapter import Adapter, is_transformer
from probes.engine.base import Engine, Replacement
from probes.engine.fast import FastEngine
from probes.engine.interventions import Along, Blend, Intervention
from probes.engine.means import Mean
from probes.engine.opaque import OpaqueEngine
from probes.engine.plain import PlainEngine
from probes.engine.replacements import Donors, Given, Zero
from probes.engine.scores import Scores

__all__ = [
    "Along",
    "Blend",
    "Donors",
    "Engine",
    "Given",
    "Intervention",
    "Mean",
    "Replacement",
    "Scores",
    "Zero",
    "make_engine",
]


def make_engine(model: nn.Module, plain: bool = False, uncovered: str | None = None) -> Engine:
    """The fast engine where it covers the model, and the plain one otherwise or on request.

    `uncovered` is a feature that the fast engine was found not to reproduce.
    """
    if not is_transformer(model):
        return OpaqueEngine(model)
    adapter = Adapter(model, uncovered)
    return PlainEngine(adapter) if plain or adapter.uncovered_feature else FastEngine(adapter)
