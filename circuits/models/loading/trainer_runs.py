"""The output folder of a Hugging Face `Trainer`, with a `checkpoint-N` folder for each save."""

import re
from pathlib import Path

_CHECKPOINT = re.compile(r"checkpoint-(\d{1,15})")


def step_of(folder: Path) -> int | None:
    """None unless the folder is named as a checkpoint."""
    match = _CHECKPOINT.fullmatch(folder.name)
    return int(match[1]) if match else None


def holds_a_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("config.json", "adapter_config.json"))


def checkpoints(run: Path) -> dict[int, Path]:
    """By step, in order."""
    steps = ((step_of(folder), folder) for folder in run.glob("checkpoint-*"))
    return dict(sorted((n, x) for n, x in steps if n is not None and holds_a_model(x)))


def tokenizer_folders(folder: Path) -> list[Path]:
    """Where a model's tokenizer may be, best first. A `Trainer` that has none saves none."""
    whole = folder.absolute()
    if step_of(whole) is None:
        return [folder]
    return [folder, whole.parent, *checkpoints(whole.parent).values()]
