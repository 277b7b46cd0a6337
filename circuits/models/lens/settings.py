"""A `HookedTransformer`'s configuration as plain data, which a run folder can store."""

import json
from dataclasses import fields
from typing import Any, get_type_hints

from circuits.models.lens.library import HookedTransformerConfig
from circuits.support.errors import InputError
from circuits.support.typed_values import checked

_LEFT_OUT = {
    # The architecture has fields of its own for these.
    *("n_layers", "n_heads", "d_model", "d_vocab", "d_vocab_out", "n_ctx"),
    # These say where a model came from or runs. A stored file must not cause a download.
    *("tokenizer_name", "trust_remote_code", "load_in_4bit", "quantization_method"),
    *("device", "n_devices", "dtype", "seed", "init_weights", "n_params"),
}
_DEFAULTS = {f.name: f.default for f in fields(HookedTransformerConfig) if f.name not in _LEFT_OUT}


def settings_of(config: HookedTransformerConfig) -> dict[str, Any]:
    """Those that differ from TransformerLens's defaults, as JSON would give them back."""
    values = {name: getattr(config, name) for name in _DEFAULTS}
    changed = {name: value for name, value in values.items() if value != _DEFAULTS[name]}
    return json.loads(json.dumps(changed, default=lambda number: number.item()))


def check_settings(settings: dict[str, Any]) -> None:
    kinds = get_type_hints(HookedTransformerConfig)
    for name, value in settings.items():
        if name not in _DEFAULTS:
            raise InputError(f"lens_settings cannot hold {name!r}")
        if value is not None:
            checked(f"lens_settings.{name}", value, kinds[name])
