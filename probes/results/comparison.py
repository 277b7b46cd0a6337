"""A comparison's results."""

from typing import Any, Literal

from probes.records import NotEmpty
from probes.results.study import Result


class ComparisonResult(Result, extra="allow"):
    kind: Literal["compare"] = "compare"
    run: dict[str, Any]
    models: NotEmpty[dict[str, dict[str, Any]]]
