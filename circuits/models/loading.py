"""From the value of `--model` to a loaded model."""

import torch

from circuits.errors import InputError, unknown_name
from circuits.models.built_counter import build_counter
from circuits.models.built_expectations import expected_findings
from circuits.models.hub import locate
from circuits.models.lens import HookedTransformer
from circuits.models.pretrained import load_pretrained, quiet_libraries
from circuits.models.subject import Subject

BUILT = "counter-built"


def pick_device(name: str) -> torch.device:
    """`auto` is a CUDA GPU if there is one, and the CPU otherwise."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not index.isdecimal())):
        raise unknown_name("device", name, ["auto", "cpu", "cuda", "cuda:N"])
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count() or "no"
        raise InputError(f"--device {name}: this PyTorch finds {found} CUDA GPUs; try --device cpu")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def load_subject(
    name: str, *, bits: int | None = None, revision: str | None = None, device: str = "cpu"
) -> Subject:
    chosen = pick_device(device)
    if name == BUILT:
        if revision is not None:
            raise InputError(f"--revision applies to a model on the Hub, not to {name}")
        subject = built_subject(20 if bits is None else bits)
    else:
        subject = _pretrained_subject(name, revision)
    if isinstance(subject.model, HookedTransformer):
        subject.model.to(str(chosen), print_details=False)
    else:
        subject.model.to(chosen)
    return subject


def built_subject(bits: int, scramble: int | None = None) -> Subject:
    built = build_counter(bits, scramble)
    return Subject(
        BUILT,
        built.model,
        built.model.cfg.n_ctx,
        task="counter",
        fixed_options={"bits": bits, "endian": "big", "numbers": 2},
        expected=expected_findings(built.heads, bits),
    )


def _pretrained_subject(name: str, revision: str | None) -> Subject:
    with quiet_libraries():
        checkpoint = locate(name, revision, other_names=[BUILT])
        model = load_pretrained(name, checkpoint)
    return Subject(
        name,
        model,
        model.cfg.n_ctx,
        tokenizer=model.tokenizer,
        default_bos=model.cfg.default_prepend_bos,
        revision=checkpoint.revision,
    )
