"""What every command and Python function gives back. Public as `probes.Results`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from circuits.support.errors import InputError, unknown_name
from circuits.support.files import locked
from circuits.support.outputs import RESULTS, OutputFolder
from circuits.support.text import say
from probes.graph.circuit import Circuit
from probes.results.storage import parse_results, read_json

# The heavy libraries are imported inside functions, so that `--help` does not pay for them.
if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from probes.report.tables import Table
    from probes.results.kinds import AnyResult


class Results(Mapping[str, Any]):
    """The results of a scan, a circuit search, a verification, a decompilation or a comparison.

    Index it like `results.json`. A notebook displays it as the report.
    """

    def __init__(self, typed: AnyResult, stored: dict[str, Any] | None = None) -> None:
        """`stored` is the file that they came from, which keeps every key whatever its release."""
        self.typed = typed
        self._contents = typed.model_dump(mode="json") if stored is None else stored

    def __getitem__(self, key: str) -> Any:
        return self._contents[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents)

    def __len__(self) -> int:
        return len(self._contents)

    @property
    def kind(self) -> str:
        """`scan`, `circuit`, `verify`, `decompile` or `compare`."""
        return self.typed.kind

    @property
    def circuit(self) -> Circuit | None:
        """The circuit that a search found or judged, if there is one."""
        return Circuit.given(self) if self.kind == "circuit" and "no_circuit" not in self else None

    def __repr__(self) -> str:
        from probes.report import headline

        return f"<Results {headline(self.typed)!r}>"

    def _repr_html_(self) -> str:
        from probes.report import notebook_html

        return notebook_html(self.typed)

    @property
    def tables(self) -> list[str]:
        """The names of the tables that `to_dataframe` can give for these results."""
        return [name for name, table in self._tables().items() if table.rows(self.typed)]

    def to_dataframe(self, table: str | None = None) -> DataFrame:
        """One of the `tables`, with a row for each observation and a column for each variable.

        By default it is `components`: a row for each head and MLP, indexed by name, which for a
        scan has the columns of `components.csv`. For a verification the default is `strata`, for
        a program `variables`, and for a comparison the table of `comparison.csv`.
        """
        tables = self._tables()
        defaults = {"verify": "strata", "decompile": "variables", "compare": "comparison"}
        name = table or defaults.get(self.kind, "components")
        if name not in tables:
            raise unknown_name("table", name, tables)
        if table is not None and not tables[name].rows(self.typed):
            raise InputError(f"these results have no {name} table: {tables[name].needs}")
        return tables[name].frame(self.typed)

    @property
    def figures(self) -> list[str]:
        """The names of the report's figures, which `save` writes to `figures/NAME.svg`."""
        from probes.report.figures.catalogue import charts

        return list(charts(self.typed))

    def figure(self, name: str) -> Figure:
        """One of the `figures`, newly drawn, as a matplotlib figure to restyle and save."""
        from probes.report.figures.catalogue import charts

        if name not in self.figures:
            raise unknown_name("figure", name, self.figures)
        return charts(self.typed)[name].draw().figure

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the files that the command writes.

        If that would change a file, the folder's earlier output is moved to a subfolder, whose name
        is printed. With `overwrite`, it is replaced.
        """
        from probes.report import output_files

        files, flags = output_files(self.typed, self), self["run"].get("flags", {})
        inputs = [
            Path(str(flags[name])) for name in ("pairs", "circuit", "evaluate") if flags.get(name)
        ]
        with locked(Path(folder), [RESULTS]):
            notes = OutputFolder(Path(folder), inputs, overwrite).write(files)
        for note in notes:
            say(note)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the folder that any command of `probes` wrote, or its `results.json`."""
        file = Path(path) / RESULTS if Path(path).is_dir() else Path(path)
        if not file.exists() and (Path(path) / "config.json").exists():
            raise InputError(f"{path} holds a model, not results; open it with circuits.load_model")
        stored = read_json(file)
        return cls(parse_results(stored, file), stored)

    def _tables(self) -> Mapping[str, Table]:
        if self.kind == "compare":
            from probes.report.comparison.tables import TABLES
        elif self.kind == "decompile":
            from probes.report.program import TABLES
        else:
            from probes.report.tables import TABLES
        return TABLES
