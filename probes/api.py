"""The probes from Python. Public as `probes.run` and `probes.Results`."""

from __future__ import annotations

import html
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from circuits import InputError, TextTask
from circuits.errors import first_line, unknown_name
from circuits.files import write_files
from probes.core.storage import FORMAT, to_json
from probes.settings import PROBES, ScanSettings

# The heavy libraries are imported inside functions, so that `--help` does not pay for them.
if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import nn

FILES = ("components.csv", "report.html", "results.json")


class Results(Mapping[str, Any]):
    """A scan's results. Index it like `results.json`. A notebook displays it as the report."""

    def __init__(self, contents: Mapping[str, Any]) -> None:
        self._contents = dict(contents)

    def __getitem__(self, key: str) -> Any:
        return self._contents[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents)

    def __len__(self) -> int:
        return len(self._contents)

    def __repr__(self) -> str:
        from probes.report.findings import headline

        return f"<Results {headline(self)!r}>"

    def _repr_html_(self) -> str:
        from probes.report import render_page

        frame = '<iframe sandbox="allow-scripts" width="100%" height="800" srcdoc="{}"></iframe>'
        return frame.format(html.escape(render_page(self)))

    def to_dataframe(self) -> DataFrame:
        """One row for each head and MLP, indexed by name, with the columns of `components.csv`."""
        from pandas import DataFrame

        from probes.report.csv_table import component_rows

        columns, rows = component_rows(self)
        return DataFrame(rows, columns=columns).set_index("component")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `results.json`, `report.html` and `components.csv`, as the command does."""
        from probes.report import components_csv, render_page

        texts = components_csv(self), render_page(self), to_json(self._contents) + "\n"
        contents = (text.encode(errors="backslashreplace") for text in texts)
        write_files(Path(folder), dict(zip(FILES, contents, strict=True)))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a scan's folder, or its `results.json`."""
        file = Path(path) / FILES[-1] if Path(path).is_dir() else Path(path)
        try:
            contents = json.loads(file.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {file}: {first_line(error)}") from error
        if not isinstance(contents, dict) or not {"format", "probes"} <= set(contents):
            raise InputError(f"{file} does not hold a scan's results")
        if contents["format"] != FORMAT:
            raise InputError(f"{file} has format {contents['format']}; this release reads {FORMAT}")
        return cls(contents)


def run(
    model: nn.Module | str | os.PathLike[str],
    task: str | TextTask | None = None,
    *,
    pairs: str | os.PathLike[str] | Iterable[Mapping[str, Any]] | DataFrame | None = None,
    probes: str | Sequence[str] = PROBES,
    examples: int | None = None,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
) -> Results:
    """Run probes on a `HookedTransformer`, a `TransformerBridge` or a model's name.

    Give a `task`, or `pairs` as a file, a DataFrame or dictionaries. `options` are the scan's other
    flags, such as `bos=False` or `ablation="zero"`. A model in memory runs where it is, and is left
    as it was found. Raises `circuits.InputError` for bad input.
    """
    from circuits.models.in_memory import borrowed
    from circuits.models.loading import load_subject
    from circuits.progress import Progress, show_progress
    from probes.pipeline import prepare, run_scan

    known = {field.name for field in fields(ScanSettings)} - {"out"}
    for name in sorted(set(options) - known):
        raise unknown_name("option", name, known, hint="They are the scan's flags.")
    if task is not None and pairs is not None:
        raise InputError("give a task or pairs, not both")
    if not isinstance(task, str | TextTask | None):
        raise InputError("task must be a task's name, or an instance of a circuits.TextTask")
    examples, seed = _python(examples), _python(seed)
    options = {name: _python(value) for name, value in options.items()}
    if not isinstance(options.get("ablation", ""), str):
        options["ablation"] = ",".join(options["ablation"])
    if isinstance(options.get("sets"), str):
        options["sets"] = (options["sets"],)
    named = isinstance(model, str | os.PathLike)
    for name in () if named else sorted({"device", "revision"} & set(options)):
        raise InputError(f"{name} applies only to a model given by name")
    settings = ScanSettings(
        model=str(model) if named else "in memory",
        task=task if isinstance(task, str) else None,
        pairs=Path(pairs) if isinstance(pairs, str | os.PathLike) else None,
        probes=probes if isinstance(probes, str) else ",".join(probes),
        examples=examples,
        seed=seed,
        **options,
    )
    rows: Any = pairs.to_dict("records") if hasattr(pairs, "to_dict") else pairs  # type: ignore[union-attr]
    given = task if isinstance(task, TextTask) else settings.open_pairs(rows)

    with ExitStack() as stack:
        if named:
            subject = load_subject(
                settings.model,
                bits=settings.bits,
                revision=settings.revision,
                device=settings.device,
            )
        else:
            subject = stack.enter_context(borrowed(model, settings.task))
        study = prepare(subject, settings, given)
        shown = stack.enter_context(show_progress()) if progress else Progress()
        # Through JSON, so that these results equal the ones that `load` gives back.
        return Results(json.loads(to_json(run_scan(subject, study, "", shown))))


def _python(value: Any) -> Any:
    """A NumPy number as Python's own, which JSON can hold."""
    return value.tolist() if hasattr(value, "tolist") else value
