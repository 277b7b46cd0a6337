"""What a circuit search is given. This imports nothing heavy."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from circuits.errors import InputError
from probes.graph.circuit import Circuit
from probes.graph.circuit_file import circuit_path
from probes.study.keywords import Options
from probes.study.options import ABLATIONS, CircuitSource, StudyOptions

LEAST_EXAMPLES, PRETRAINED_EXAMPLES, SMALL_EXAMPLES, EDGE_EXAMPLES = 8, 64, 256, 256

Method = Literal["learned", "eap-ig", "eap"]


@dataclass(frozen=True)
class SearchOptions(Options):
    """How the circuit is found. Half of the examples choose it, and the other half test it."""

    ablation: Literal["mean", "resample", "zero", "corrupt"] | None = None
    """What takes the place of everything outside the circuit. corrupt is its output on the pair's
    corrupt prompt. Unset: mean, but corrupt for --pairs at the level of edges."""
    target: float = 0.9
    """The faithfulness that the circuit must keep. With --size, it only judges the result."""
    keep_mlps: bool | None = None
    """Search among the heads alone. Unset: yes for a pretrained model, at the level of nodes."""
    path_patching: bool | None = None
    """Measure the connections within a circuit of nodes. Unset: yes for a small model, and no for
    a pretrained one."""
    subspaces: bool | None = None
    """For a circuit of nodes, train a subspace for each of the task's variables that no single
    direction holds. Unset: yes for a small model, and no for a pretrained one."""
    level: Literal["nodes", "edges"] | None = None
    """Whether the circuit is a set of heads and MLPs, or of the edges between them. Unset: nodes,
    but edges with --evaluate or --exact."""
    size: int | None = None
    """Keep at most this many edges. Unset: the fewest that remove 95% of the KL divergence with a
    faithfulness as close to 1 as --target."""
    method: Method | None = None
    """How edges are ranked: by a trained mask, or by attribution alone. Unset: learned."""
    evaluate: CircuitSource = None
    """Test this circuit instead of searching: a circuit.json, or a graph in MIB's format."""
    exact: bool = False
    """Verify the edges on every state of the task, and repair them until none is wrong and no edge
    can go. For the counter, modular addition, and a task of your own with every_prompt."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.target < 1:
            raise InputError(f"--target must be above 0 and below 1, not {self.target}")
        if self.size is not None and self.size < 1:
            raise InputError(f"--size must be at least 1, not {self.size}")
        for name in ("keep_mlps", "path_patching", "subspaces") if self.on_edges else ():
            if getattr(self, name) is not None:
                raise InputError(f"--{name.replace('_', '-')} applies only to --level nodes")
        for name in () if self.on_edges else ("size", "method", "evaluate"):
            if getattr(self, name) is not None:
                raise InputError(f"--{name} needs --level edges")
        if self.exact:
            self._require_exact_possible()
        if self.evaluate is not None and self.method:
            raise InputError("--evaluate makes no search, so it takes no --method")
        if isinstance(self.evaluate, Path):
            # The file is the input, which an output must not replace, and not its folder.
            object.__setattr__(self, "evaluate", circuit_path(self.evaluate))
        given = self.circuit_to_evaluate()
        named = None if given is None else given.ablation
        if self.ablation is None and named and named not in ABLATIONS:
            raise InputError(
                f"the circuit names the ablation {named[:20]!r}; "
                f"give --ablation one of {', '.join(ABLATIONS)}"
            )

    def _require_exact_possible(self) -> None:
        if not self.on_edges:
            raise InputError("--exact needs --level edges")
        if self.size or self.evaluate is not None:
            raise InputError("--exact finds its own edges, so it takes no --size or --evaluate")
        if self.ablation not in (None, "mean", "zero"):
            raise InputError(f"--exact needs mean or zero ablation, not {self.ablation}")

    @property
    def on_edges(self) -> bool:
        return self.level == "edges" if self.level else self.exact or self.evaluate is not None

    def circuit_to_evaluate(self) -> Circuit | None:
        return None if self.evaluate is None else Circuit.given(self.evaluate, may_be_ranking=True)

    def settled(self, usual_ablation: str) -> Self:
        """With the level, method and ablation that unset flags stand for.

        A circuit from a file is tested under the ablation that the file names, if it names one.
        """
        given = self.circuit_to_evaluate()
        ablation = (given is not None and given.ablation) or usual_ablation
        return replace(
            self,
            ablation=self.ablation or ablation,  # type: ignore[arg-type]
            level="edges" if self.on_edges else "nodes",
            method=self.method or ("learned" if self.on_edges and given is None else None),
        )

    @property
    def ablation_method(self) -> str:
        return self.ablation or "mean"


@dataclass(frozen=True)
class CircuitOptions(Options):
    """Find a small circuit that does a task, how it is wired, and how far that holds."""

    study: StudyOptions
    search: SearchOptions = field(default_factory=SearchOptions)

    def __post_init__(self) -> None:
        self.study.require_valid(LEAST_EXAMPLES)
        given, prompts = self.search.circuit_to_evaluate(), self.study.prompts
        if given is not None and prompts.bos is None:  # its prompts start as its file says
            study = replace(self.study, prompts=replace(prompts, bos=given.stored.bos))
            object.__setattr__(self, "study", study)

    def default_examples(self, pretrained: bool) -> int:
        if self.search.on_edges:
            return EDGE_EXAMPLES
        return PRETRAINED_EXAMPLES if pretrained else SMALL_EXAMPLES
