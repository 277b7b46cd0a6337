"""What any circuit search gives back."""

from dataclasses import dataclass, field
from typing import Any

from circuits.models.sizes import Sizes
from probes.explain.formation import Formation
from probes.explain.interchange import Interchange
from probes.explain.labels import NodeLabel
from probes.explain.logit_attribution import Attribution
from probes.graph.circuit_file import Origin
from probes.graph.sites import Component
from probes.measures.findings import Calibration
from probes.records import IfAny, Inline, Skipped
from probes.search.edges.areas import Areas
from probes.search.edges.effects import KeptEdges
from probes.search.edges.sizing import Bar
from probes.search.exact import Proof
from probes.search.nodes.wiring import Wiring
from probes.search.trial import Evaluation, SizedCircuit
from probes.stats.statistics import Estimate
from probes.study.halves import Split
from probes.study.judge import Performance


@dataclass(frozen=True, kw_only=True)
class SearchRecord:
    method: str | None
    """None for a circuit from a file."""
    examples: int
    held_out_examples: int
    references: int
    bar: IfAny[Bar] = None
    """For edges. Heads and MLPs must keep `--target` of the faithfulness."""
    meets_bar: bool
    """On the examples that judged the circuit."""
    when_chosen: IfAny[Performance] = None
    """On the examples that chose it."""
    # For a circuit from a file:
    found_in: IfAny[str] = None
    """The model that the file names."""
    same_weights: IfAny[bool] = None
    """Whether that model is this one, if the file has a digest of its weights."""
    # For heads and MLPs:
    components: IfAny[int] = None
    kept_mlps: IfAny[bool] = None
    kept_accuracy: IfAny[bool] = None
    exhaustive: IfAny[bool] = None
    order: IfAny[list[Component]] = None
    faithfulness: IfAny[Estimate] = None
    """The same as that of `when_chosen`."""


@dataclass(frozen=True)
class ScoredGraph:
    """What `mib.json` is written from."""

    sizes: Sizes
    scores: list[float] | None = None
    """For each edge, in the order of `EdgeGraph`."""


@dataclass(frozen=True, kw_only=True)
class FoundCircuit:
    level: str
    circuit: tuple[Component, ...]
    """The heads and MLPs that it keeps, or that its edges join."""
    evaluation: Inline[Evaluation]
    search: SearchRecord
    origin: Origin
    edges: KeptEdges | Wiring | Skipped
    calibration: IfAny[Calibration] = None
    graph: ScoredGraph
    # For edges:
    per_head: IfAny[bool] = None
    """Set if, under grouped queries, an edge into K or V reaches one head alone."""
    areas: IfAny[Areas] = None
    exact: IfAny[Proof] = None
    # For heads and MLPs:
    found: IfAny[list[Component]] = None
    kept: IfAny[list[Component]] = None
    """What was never searched. Together with what was `found`, it is the circuit."""
    attribution: IfAny[Attribution | Skipped] = None
    interchange: IfAny[Interchange | Skipped] = None
    nodes: IfAny[dict[str, NodeLabel]] = None
    formation: IfAny[Formation | Skipped] = None


@dataclass(frozen=True)
class NoCircuit:
    level: str
    reason: str
    curve: list[SizedCircuit] = field(default_factory=list)
    """What some sizes reach on held-out examples, if a search was made."""
    areas: Areas | None = None
    """A file's ranking has them even if no circuit can be cut from it."""
    split: Split | None = None

    def to_record(self) -> dict[str, Any]:
        parts = ["faithfulness", "kl_removed", "agreement", "edges"]
        parts += ["attribution", "interchange", "formation"] * (self.level == "nodes")
        record = {
            "level": self.level,
            "circuit": [],
            "no_circuit": self.reason,
            "curve": self.curve,
        }
        extras = {"areas": self.areas, "split": self.split}
        areas = {key: value for key, value in extras.items() if value is not None}
        return record | dict.fromkeys(parts, Skipped(self.reason)) | areas
