"""Chosen heads on one prompt, in circuitsvis."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from circuits.support.files import write_files
from probes.report import framed
from probes.report.page import viewer_page


@dataclass(frozen=True, repr=False, eq=False)
class AttentionViewer:
    """A notebook displays it as the interactive viewer, which needs no network."""

    tokens: list[str]
    patterns: dict[str, Float[np.ndarray, "query key"]]
    """By head."""

    def __repr__(self) -> str:
        return f"<AttentionViewer of {', '.join(self.patterns)} on {len(self.tokens)} tokens>"

    def _repr_html_(self) -> str:
        return framed(self.html())

    def html(self) -> str:
        rounded = {name: x.astype(float).round(3).tolist() for name, x in self.patterns.items()}
        return viewer_page(self.tokens, rounded)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the viewer as a page of its own."""
        write_files(Path(file).parent, {Path(file).name: self.html().encode()})
