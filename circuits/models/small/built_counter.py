"""A RoPE transformer whose weights are set by hand to run the counter's B-RASP program.

It reads big-endian single pairs, `bin(N) # bin(N+1)`. At the query that predicts a bit:

    layer 0   lookup head      `bit`: the token n back
              separator head   `after`: whether `#` has been seen
              MLP              `zero_of_n`: this token is a 0 and comes before `#`
    layer 1   carry head       `carry`: no `zero_of_n` lies within n - 1 tokens
              MLP              `output` = `bit` XOR `carry`, as the sum of two neurons

The other five heads are decoys. They attend sharply and write to directions that nothing reads.
`built_expectations` says what the probes should make of all this.
"""

import math
from dataclasses import dataclass
from enum import IntEnum, auto

import torch
from jaxtyping import Float
from torch import Tensor

from circuits.models.lens.library import HookedTransformer, HookedTransformerConfig, new_transformer
from circuits.support.errors import require_range
from circuits.tasks.brasp import ONE, SEPARATOR, ZERO

MAX_BITS = 32
LOGIT_DIFFERENCE = 10.0
"""The right bit's logit minus the wrong one's."""

_D_MODEL, _D_HEAD, _ROTARY_DIM, _ROTARY_BASE = 16, 16, 12, 10_000
_PLANES = _ROTARY_DIM // 2
_FREQUENCIES = _ROTARY_BASE ** -(torch.arange(_PLANES) / _PLANES)
_STILL = _ROTARY_DIM
"""A head dimension that RoPE does not turn."""
_MARGIN = 30.0
"""The least lead in attention score of the chosen keys: the others get e^-30 of their weight."""

_ROLES = (
    ("lookup", "separator", "decoy_source", "decoy_previous"),
    ("carry", "decoy_near_miss", "decoy_sink", "decoy_self"),
)


class _Feature(IntEnum):
    """Directions of the residual stream. The first three are the token ids."""

    IS_ZERO = ZERO
    IS_ONE = ONE
    IS_SEPARATOR = SEPARATOR
    BIT = auto()
    AFTER = auto()
    ZERO_OF_N = auto()
    CARRY = auto()
    OUTPUT = auto()
    UNREAD = auto()
    """And those after it, one for each decoy."""


@dataclass(frozen=True)
class BuiltCounter:
    model: HookedTransformer
    heads: dict[str, str]
    """The head that plays each role, such as `{"lookup": "L0H0"}`."""


@dataclass(frozen=True)
class _Head:
    """Writes one head's weights. Every query is a constant, held in the query bias."""

    model: HookedTransformer
    layer: int
    index: int

    def __getitem__(self, weight: str) -> Tensor:
        return getattr(self.model.blocks[self.layer].attn, weight)[self.index]

    def copy(self, read: int, write: int) -> None:
        self["W_V"][read, 0] = 1
        self["W_O"][0, write] = 1

    def prefer(self, feature: _Feature) -> None:
        """Add the margin to the score of every key that has `feature`."""
        self["b_Q"][_STILL] = _MARGIN
        self["W_K"][feature, _STILL] = 1

    def wave(self, plane: int, size: float, peak: float, key: _Feature | None = None) -> None:
        """Add `size * cos(frequency * (distance - peak))` to every key, or to those with `key`."""
        phase = -float(_FREQUENCIES[plane]) * peak
        self["b_Q"][plane] = size * math.cos(phase)
        self["b_Q"][plane + _PLANES] = size * math.sin(phase)
        (self["b_K"] if key is None else self["W_K"][key])[plane] = 1

    def look_back(self, distance: int) -> None:
        # The waves agree only at `distance`; the nearest rivals are one token to either side.
        for plane in range(_PLANES):
            self.wave(plane, _MARGIN / (1 - math.cos(1)), distance)

    def ramp(self, plane: int, slope: float, zero: float, key: _Feature | None = None) -> None:
        """A slow wave as a line: about `slope * (distance - zero)`."""
        frequency = float(_FREQUENCIES[plane])
        self.wave(plane, slope / frequency, zero + math.pi / 2 / frequency, key)


@torch.no_grad()
def build_counter(bits: int = 20, scramble: int | None = None) -> BuiltCounter:
    """With a `scramble` seed, shuffle each layer's heads and rotate the residual stream."""
    require_range("--bits of counter-built", bits, 2, MAX_BITS)
    model = new_transformer(_config(bits))
    for parameter in model.parameters():
        parameter.zero_()
    generator = None if scramble is None else torch.Generator().manual_seed(scramble)
    heads: dict[str, _Head] = {}
    for layer, roles in enumerate(_ROLES):
        order = torch.randperm(4, generator=generator).tolist() if generator else range(4)
        heads |= {role: _Head(model, layer, i) for role, i in zip(roles, order, strict=True)}

    model.W_E[:, :3] = torch.eye(3)
    _set_heads(heads, bits)
    _set_mlps(model)
    model.W_U[_Feature.OUTPUT, ONE] = 2 * LOGIT_DIFFERENCE
    model.b_U[ZERO] = LOGIT_DIFFERENCE
    model.b_U[SEPARATOR] = -LOGIT_DIFFERENCE
    if generator:
        _rotate(model, torch.linalg.qr(torch.randn(_D_MODEL, _D_MODEL, generator=generator)).Q)
    return BuiltCounter(model.eval(), {r: f"L{h.layer}H{h.index}" for r, h in heads.items()})


def _config(bits: int) -> HookedTransformerConfig:
    return HookedTransformerConfig(
        model_name="counter-built",
        n_layers=2,
        n_heads=4,
        d_model=_D_MODEL,
        d_head=_D_HEAD,
        d_mlp=4,
        d_vocab=3,
        n_ctx=2 * bits + 1,
        act_fn="relu",
        normalization_type=None,
        positional_embedding_type="rotary",
        rotary_dim=_ROTARY_DIM,
        rotary_base=_ROTARY_BASE,
        use_attn_scale=False,
        default_prepend_bos=False,
        init_weights=False,
        device="cpu",
    )


def _set_heads(heads: dict[str, _Head], bits: int) -> None:
    heads["lookup"].look_back(bits)
    heads["lookup"].copy(_Feature.IS_ONE, _Feature.BIT)

    heads["separator"].prefer(_Feature.IS_SEPARATOR)
    heads["separator"].copy(_Feature.IS_SEPARATOR, _Feature.AFTER)

    # A zero of N outscores `#` if it is nearer than the source bit, and loses to it otherwise.
    heads["carry"].prefer(_Feature.IS_SEPARATOR)
    heads["carry"].prefer(_Feature.ZERO_OF_N)
    heads["carry"].ramp(plane=2, slope=-2 * _MARGIN, zero=bits - 0.5, key=_Feature.ZERO_OF_N)
    heads["carry"].copy(_Feature.IS_SEPARATOR, _Feature.CARRY)

    heads["decoy_source"].look_back(bits)
    heads["decoy_near_miss"].look_back(bits - 1)
    heads["decoy_previous"].look_back(1)
    heads["decoy_self"].look_back(0)
    heads["decoy_sink"].ramp(plane=3, slope=_MARGIN, zero=bits)
    decoys = [head for role, head in heads.items() if role.startswith("decoy")]
    for spare, decoy in enumerate(decoys):
        decoy.copy(_Feature.IS_ONE, _Feature.UNREAD + spare)


def _set_mlps(model: HookedTransformer) -> None:
    marker, gate = (block.mlp for block in model.blocks)
    marker.W_in[_Feature.IS_ZERO, 0], marker.W_in[_Feature.AFTER, 0] = 2, -2
    marker.b_in[0] = -1
    marker.W_out[0, _Feature.ZERO_OF_N] = 1
    for neuron, sign in enumerate((1, -1)):  # bit AND NOT carry; NOT bit AND carry
        gate.W_in[_Feature.BIT, neuron], gate.W_in[_Feature.CARRY, neuron] = sign, -sign
        gate.W_out[neuron, _Feature.OUTPUT] = 1


def _rotate(model: HookedTransformer, rotation: Float[Tensor, "d_model d_model"]) -> None:
    """Change the residual stream's basis, which leaves the model's function as it is."""
    for name, weight in model.named_parameters():
        if name.endswith(("W_E", "W_O", "W_out")):
            weight.copy_(weight @ rotation)
        elif name.endswith(("W_Q", "W_K", "W_V", "W_in", "W_U")):
            weight.copy_(rotation.T @ weight)
