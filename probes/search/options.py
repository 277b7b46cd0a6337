"""What a circuit search is given. This imports nothing heavy."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from circuits.support.errors import InputError, unknown_name
from probes.graph.circuit import Circuit
from probes.graph.circuit_file import circuit_path
from probes.study.keywords import Names, Options
from probes.study.options import (
    CIRCUIT_ABLATIONS,
    THREE_WAYS,
    CircuitSource,
    StudyOptions,
    usual_ablations,
)

LEAST_EXAMPLES, SMALL_EXAMPLES = 8, 256
EXAMPLES_FOR_NODES, EXAMPLES_FOR_EDGES = 64, 512
"""For a pretrained model."""

_FOR_NODES = ("keep_mlps", "path_patching", "subspaces")
_FOR_EDGES = ("size", "method", "evaluate", "places")

Method = Literal["learned", "eap-ig", "eap"]


@dataclass(frozen=True)
class SearchOptions(Options):
    """How the circuit is found. Half of the examples choose it, and the other half test it."""

    ablation: Names = ()
    """What takes the place of everything outside the circuit, which must hold under each: any of
    corrupt, scrambled, mean, resample and zero. Unset: the first three, but mean for --level nodes
    and --exact."""
    places: bool | None = None
    """Whether each edge holds at one place in the prompt, rather than at every token. Unset: yes,
    but not with --exact."""
    target: float = 0.9
    """The share of the KL divergence that the circuit must remove. For nodes, or whole edges under
    one ablation, it is the faithfulness. With --size, it only judges the result."""
    keep_mlps: bool | None = None
    """Search among the heads alone. Unset: yes for a pretrained model, at the level of nodes."""
    path_patching: bool | None = None
    """Measure the connections within a circuit of nodes. Unset: yes for a small model, and no for
    a pretrained one."""
    subspaces: bool | None = None
    """For a circuit of nodes, train a subspace for each of the task's variables that no single
    direction holds. Unset: yes for a small model, and no for a pretrained one."""
    level: Literal["nodes", "edges"] | None = None
    """Whether the circuit is a set of heads and MLPs, or of the edges between them. Unset: edges,
    but nodes with one of the three flags above, or in a model that the edge pass does not cover."""
    size: int | None = None
    """Keep at most this many edges. Unset: the fewest that reach --target."""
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
        for method in (method for method in self.ablation if method not in CIRCUIT_ABLATIONS):
            raise unknown_name("ablation", method, CIRCUIT_ABLATIONS)
        if "scrambled" in self.ablation[:1] and not self.on_edges:
            raise InputError(
                "--level nodes searches under the first --ablation, so put scrambled later"
            )
        for name in _FOR_NODES if self.on_edges else ():
            if getattr(self, name) is not None:
                raise InputError(f"{self._flag(name)} applies only to --level nodes")
        for name in () if self.on_edges else _FOR_EDGES:
            if getattr(self, name) is not None:
                raise InputError(f"{self._flag(name)} needs --level edges")
        if self.exact:
            self._require_exact_possible()
        if self.evaluate is not None and self.method:
            raise InputError("--evaluate makes no search, so it takes no --method")
        if isinstance(self.evaluate, Path):
            # The file is the input, which an output must not replace, and not its folder.
            object.__setattr__(self, "evaluate", circuit_path(self.evaluate))
        given = self.circuit_to_evaluate()
        if given is not None and self.places and not given.places:
            raise InputError("--places does not apply: the circuit's edges have none")
        named = () if given is None or self.ablation else given.ablations
        for method in (method for method in named if method not in CIRCUIT_ABLATIONS):
            raise InputError(
                f"the circuit names an unknown ablation {method[:20]!r}; "
                f"give --ablation some of {', '.join(CIRCUIT_ABLATIONS)}"
            )

    def _flag(self, name: str) -> str:
        """As it was typed."""
        return "--" + "no-" * (getattr(self, name) is False) + name.replace("_", "-")

    def _require_exact_possible(self) -> None:
        if not self.on_edges:
            raise InputError("--exact needs --level edges")
        if self.size or self.evaluate is not None:
            raise InputError("--exact finds its own edges, so it takes no --size or --evaluate")
        if self.ablation not in ((), ("mean",), ("zero",)):
            raise InputError(f"--exact needs mean or zero ablation, not {','.join(self.ablation)}")
        if self.places:
            raise InputError("--exact keeps its edges whole, so it takes no --places")

    @property
    def asks_for_edges(self) -> bool:
        given = (getattr(self, name) is not None for name in _FOR_EDGES)
        return self.level == "edges" or self.exact or any(given)

    @property
    def on_edges(self) -> bool:
        """Until it is `settled`, this supposes that the edge pass covers the model."""
        if self.level:
            return self.level == "edges"
        return self.asks_for_edges or all(getattr(self, name) is None for name in _FOR_NODES)

    def circuit_to_evaluate(self) -> Circuit | None:
        if self.evaluate is None:
            return None
        circuit = Circuit.given(self.evaluate, may_be_ranking=True)
        return circuit.everywhere() if self.places is False else circuit

    def settled(self, covered: bool, on_pairs: bool) -> Self:
        """With what unset flags stand for, in a model that the edge pass has `covered` or not.

        A circuit from a file is tested under the ablations that the file names, if it names any.
        """
        if not (self.on_edges and (covered or self.asks_for_edges)):
            return replace(self, level="nodes", ablation=self.ablation or ("mean",))
        if (given := self.circuit_to_evaluate()) is not None:
            places = bool(given.places)
            usual = given.ablations or usual_ablations(places, on_pairs)
        else:
            places, usual = not self.exact and self.places is not False, THREE_WAYS
        return replace(
            self,
            level="edges",
            ablation=self.ablation or (("mean",) if self.exact else usual),
            places=places,
            method=self.method or ("learned" if given is None else None),
        )

    @property
    def ablation_method(self) -> str:
        """The first, once it is `settled`."""
        return self.ablation[0]


@dataclass(frozen=True)
class CircuitOptions(Options):
    """Find a small circuit that does a task, how it is wired, and how far that holds."""

    study: StudyOptions
    search: SearchOptions = field(default_factory=SearchOptions)

    def __post_init__(self) -> None:
        self.study.require_valid(LEAST_EXAMPLES)
        if (given := self.search.circuit_to_evaluate()) is not None:
            study = replace(self.study, prompts=self.study.prompts.as_for(given.stored))
            object.__setattr__(self, "study", study)

    def default_examples(self, pretrained: bool, covered: bool) -> int:
        if not pretrained:
            return SMALL_EXAMPLES
        return EXAMPLES_FOR_EDGES if self.search.on_edges and covered else EXAMPLES_FOR_NODES
