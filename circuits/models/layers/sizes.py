"""A transformer's dimensions. This imports nothing heavy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    layers: int
    heads: int
    groups: int
    """How many sets of keys and values a layer has. Without grouped queries, one for each head."""
    d_model: int
    d_head: int
    d_mlp: int
    """Zero for a model without MLPs."""
    parallel: bool = False
    """Whether a layer's MLP runs beside its heads rather than after them."""
    experts: bool = False
    """Whether the MLPs are mixtures of experts, which have no one list of neurons."""
