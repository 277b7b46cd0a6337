"""From the value of `--model` to a loaded model."""

from pathlib import Path

import torch

from circuits.artifacts import ARTIFACTS
from circuits.models.lens.library import move
from circuits.models.loading.hub import locate, require_no_revision
from circuits.models.loading.pretrained import Pretrained, quiet_libraries
from circuits.models.loading.subject import Subject
from circuits.models.small.built_counter import build_counter
from circuits.models.small.built_expectations import expected_findings
from circuits.runs import folder as runs
from circuits.support.devices import pick_device
from circuits.support.errors import InputError, unknown_name
from circuits.tasks.registry import task_class

BUILT, SHIPPED = "counter-built", ("counter", "dyck", "parity")


def load_subject(
    name: str,
    *,
    bits: int | None = None,
    revision: str | None = None,
    device: str = "cpu",
    dtype: str = "float32",
    convert: bool | None = None,
) -> Subject:
    """A name of ours wins over a folder of that name, which can be given as `./name`.

    `convert` is as for `Pretrained.load`.
    """
    chosen, precision = pick_device(device), getattr(torch, dtype)
    folder = ARTIFACTS / name if name in SHIPPED else Path(name).expanduser()
    config = None if name == BUILT else runs.RunConfig.read(folder)
    if name == BUILT or config:
        require_no_revision(name, revision)
    if name == BUILT:
        subject = built_subject(20 if bits is None else bits)
    elif config:
        subject = _trained_subject(name, folder, config)
    else:
        return _pretrained_subject(name, revision, convert, precision, chosen)
    move(subject.model, chosen, precision)
    return subject


def is_small(name: str) -> bool:
    """Whether it names a model of ours or a run folder, and so nothing to download."""
    return name in (BUILT, *SHIPPED) or bool(runs.RunConfig.read(Path(name).expanduser()))


def require_small(name: str) -> None:
    """Refuse a pretrained model before it is downloaded."""
    if is_small(name):
        return
    if Path(name).expanduser().exists():
        raise InputError(f"{name} is not a run folder")
    raise unknown_name("model", name, [BUILT, *SHIPPED], "Give a shipped model or a run folder.")


def _trained_subject(name: str, folder: Path, config: runs.RunConfig) -> Subject:
    model, notes = runs.read_model(folder, config)
    task = None if config.symbols else config.task
    tied = task_class(task).trained_on if task else ()
    trained = {key: value for key, value in config.task_settings.items() if key in tied}
    return Subject(
        name,
        model.eval(),
        config.architecture.context,
        task=task,
        symbols=config.symbols,
        task_source=config.task_source,
        fixed_options=trained,
        revision=f"step {notes['step']}" if "step" in notes else None,
        folder=folder,
    )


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


def _pretrained_subject(
    name: str, revision: str | None, convert: bool | None, dtype: torch.dtype, device: torch.device
) -> Subject:
    with quiet_libraries():
        checkpoint = locate(name, revision, other_names=[BUILT, *SHIPPED])
        source = Pretrained.at(name, checkpoint)
    model, original = source.load(convert, dtype=dtype, device=device)
    return Subject(
        name,
        model,
        model.cfg.n_ctx,
        tokenizer=model.tokenizer,
        default_bos=model.cfg.default_prepend_bos,
        revision=checkpoint.revision,
        source=source,
        original=original,
    )
