"""Runs a model on examples: scores them, reads activations and intervenes.

Probes reach a model only through `Engine`, so how it computes can change without touching them.
"""

from torch import nn

from circuits.models.lens import HookedTransformer, TransformerBridge
from probes.engine.base import Engine
from probes.engine.bridge import BridgeEngine
from probes.engine.fast import FastEngine, covers
from probes.engine.interventions import Intervention, Site
from probes.engine.opaque import OpaqueEngine
from probes.engine.plain import PlainEngine
from probes.engine.replacements import Donors, Given, Mean, Replacement, Zero
from probes.engine.scores import Scores

__all__ = [
    "Donors",
    "Engine",
    "Given",
    "Intervention",
    "Mean",
    "Replacement",
    "Scores",
    "Site",
    "Zero",
    "make_engine",
]


def make_engine(model: nn.Module, plain: bool = False) -> Engine:
    """The fast engine where it covers the model, and the plain one otherwise or on request."""
    if isinstance(model, TransformerBridge):
        return BridgeEngine(model)
    if not isinstance(model, HookedTransformer):
        return OpaqueEngine(model)
    return PlainEngine(model) if plain or not covers(model) else FastEngine(model)
