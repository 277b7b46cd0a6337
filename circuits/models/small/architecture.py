"""The small models that can be trained. Each maps tokens [batch, pos] to logits."""

from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from torch import nn
from transformers import AutoModelForCausalLM

from circuits.models.lens.library import (
    HookedTransformer,
    HookedTransformerConfig,
    TransformerBridge,
    bridged,
    new_transformer,
)
from circuits.models.lens.settings import check_settings, settings_of
from circuits.models.small.recurrent import Recurrent
from circuits.support.errors import InputError, require_range

Kind = Literal["transformer", "lstm", "gru", "mamba", "mamba2"]

_INIT_STD = 0.02
_POSITIONS: dict[str, dict[str, Any]] = {
    # TransformerLens has no setting for this. RoPE that turns no dimension amounts to it.
    "none": {"positional_embedding_type": "rotary", "rotary_dim": 0},
    "rope": {"positional_embedding_type": "rotary"},
    "learned": {"positional_embedding_type": "standard"},
    "alibi": {"positional_embedding_type": "alibi"},
}


@dataclass(frozen=True)
class Architecture:
    kind: Kind
    width: int
    layers: int
    vocabulary: int
    context: int
    classes: int | None = None
    """A classifier has this many outputs and no output bias. Otherwise it predicts tokens."""
    heads: int | None = None
    positions: Literal["rope", "learned", "alibi", "none"] | None = None
    lens_settings: dict[str, Any] | None = None
    """For a transformer that the user built: the rest of its TransformerLens config."""

    def __post_init__(self) -> None:
        for name in ("vocabulary", "context", "classes"):
            if (size := getattr(self, name)) is not None:
                require_range(f"the model's {name}", size, 1, 10**9)
        require_range("--layers", self.layers, 1, 64)
        if self.lens_settings is not None:
            check_settings(self.lens_settings)
            return
        require_range("--width", self.width, 8, 8192)
        if self.kind == "transformer":
            require_range("--heads", self.heads or 0, 1, self.width)
        multiple = {"transformer": 2 * (self.heads or 1), "mamba2": 16}.get(self.kind, 1)
        if self.width % multiple:
            raise InputError(f"--width of this {self.kind} must be a multiple of {multiple}")

    @classmethod
    def of(cls, model: HookedTransformer) -> Self:
        config = model.cfg
        fitting = (name for name, own in _POSITIONS.items() if own.items() <= vars(config).items())
        positions: Any = next(fitting, None)
        return cls(
            "transformer",
            config.d_model,
            config.n_layers,
            config.d_vocab,
            config.n_ctx,
            classes=None if config.d_vocab_out == config.d_vocab else config.d_vocab_out,
            heads=config.n_heads,
            positions=positions,
            lens_settings=settings_of(config),
        )

    def build(self, seed: int = 0) -> nn.Module:
        """A freshly initialised model. The global random generator is left as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model = self._construct("cpu")
            return _initialised(model) if self.kind == "transformer" else model

    def outline(self) -> nn.Module:
        """The model with shapes in place of weights, which takes no memory whatever its size."""
        with torch.device("meta"):
            return self._construct("meta")

    def _construct(self, device: str) -> nn.Module:
        outputs, bias = self.classes or self.vocabulary, self.classes is None
        if self.kind == "transformer":
            return self._transformer(outputs, bias, device)
        sizes = (self.kind, self.vocabulary, self.width, self.layers)
        if self.kind in ("lstm", "gru"):
            return Recurrent(*sizes, nn.Linear(self.width, outputs, bias))
        from circuits.models.small.mamba import Mamba  # slow to import

        return Mamba(*sizes, nn.Linear(self.width, outputs, bias))

    def _transformer(self, outputs: int, bias: bool, device: str) -> HookedTransformer:
        # The counting paper's Table 1: pre-LayerNorm, GELU and a feed-forward four times wide.
        ours = {
            "d_head": self.width // (self.heads or 1),
            "d_mlp": 4 * self.width,
            "act_fn": "gelu",
            "default_prepend_bos": False,
            **_POSITIONS[self.positions or "learned"],
        }
        config = HookedTransformerConfig(
            n_layers=self.layers,
            n_heads=self.heads,
            d_model=self.width,
            d_vocab=self.vocabulary,
            d_vocab_out=outputs,
            n_ctx=self.context,
            init_weights=False,
            device=device,
            **(ours if self.lens_settings is None else self.lens_settings),
        )
        model = new_transformer(config)
        model.unembed.b_U.requires_grad_(bias)
        if self.positions == "alibi":  # TransformerLens makes this table, and never reads it
            model.pos_embed.W_pos.requires_grad_(False).zero_()
        return model


def untrained_twin(model: Any, seed: int) -> Any:
    """The same architecture with fresh weights, on the same device."""
    weight = next(model.parameters())
    if isinstance(model, TransformerBridge):
        config = deepcopy(model.original_model.config)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            fresh = AutoModelForCausalLM.from_config(config, dtype=weight.dtype)
        fresh = fresh.to(weight.device).eval()
        return bridged(fresh, type(fresh).__name__, model.cfg.model_name, model.tokenizer)
    config = copy(model.cfg)
    config.tokenizer_name, config.init_weights = None, False
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return _initialised(new_transformer(config)).eval()


def _initialised(model: nn.Module) -> nn.Module:
    for name, weight in model.named_parameters():
        if (".W_" in name or "._W_" in name) and weight.requires_grad:
            drawn = torch.empty(weight.shape)
            nn.init.trunc_normal_(drawn, std=_INIT_STD, a=-2 * _INIT_STD, b=2 * _INIT_STD)
            weight.detach().copy_(drawn)
    return model


def parameter_count(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
