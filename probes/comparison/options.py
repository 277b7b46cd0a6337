"""What a comparison is given. This imports nothing heavy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from circuits.support.errors import InputError
from circuits.tasks.flags import TaskFlags
from probes.search.options import LEAST_EXAMPLES, Method, SearchOptions
from probes.study.keywords import Names, Options, from_keywords, to_keywords
from probes.study.options import PROBES, THREE_WAYS, PairOptions, PromptOptions, ScanOptions

if TYPE_CHECKING:
    from probes.study.study import Study

EXAMPLES_FOR_EDGES = 256
"""A scan of a pretrained model takes too few to choose edges, and a search too many to scan."""


@dataclass(frozen=True)
class ModelList(Options):
    """Which models, and where they run."""

    models: tuple[str, ...]
    """Each as for --model of probes.scan. NAME@REVISION is a branch or commit on the Hub."""
    revisions: tuple[str, ...] = ()
    """Compare these revisions of each model on the Hub, such as step1000 step8000."""
    snapshots: bool = False
    """Compare each run's snapshots, or a Trainer's checkpoints: at most 24, evenly spaced."""
    match: Literal["role", "number"] | None = None
    """How heads are matched. number suits a model and its fine-tune. Unset: by number among the
    training steps of one run, and otherwise by role."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto takes a CUDA GPU if there is one."""
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    """The weights' precision."""
    engine: Literal["fast", "plain"] = "fast"
    """plain runs each model's own whole forward pass every time: slow, and the reference."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.revisions and self.snapshots:
            raise InputError("give --revisions or --snapshots, not both")


@dataclass(frozen=True)
class Probing(Options):
    """What is measured in each model, as by probes.scan."""

    probes: Names = PROBES
    """Which probes to run."""
    ablation: Names = ("mean",)
    """What takes an ablated part's place: any of mean, resample, zero and corrupt."""
    denoise: bool = False
    """Also patch clean activations into the corrupt run."""
    screen: int | None = None
    """For large models: patch and ablate only this many heads and MLPs, ranked by gradients."""
    table_prompts: int | None = None
    """Prompts for the truth tables. Unset: 12 times --examples, from 256 to what memory allows."""
    control: bool = True
    """On a pretrained model, check that the probes find its induction heads."""


@dataclass(frozen=True)
class Searching(Options):
    """Each model's circuit, as by probes.circuit. Edges must hold under each --ablation too."""

    find_circuit: bool | None = None
    """Unset: yes for a small model if patching or ablation is run, and no for a pretrained one."""
    target: float | None = None
    """The faithfulness that a circuit must keep, on the half of the examples that chooses it.
    Unset: 0.9. Giving it asks for the search, as does each of the next three."""
    level: Literal["nodes", "edges"] | None = None
    """Whether a circuit is a set of heads and MLPs, or of the edges between them. Unset: nodes."""
    size: int | None = None
    """Keep at most this many edges. Unset: the fewest that suffice."""
    method: Method | None = None
    """How edges are ranked: by a trained mask, or by attribution alone. Unset: learned."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.options(("mean",))  # refuses what a search would
        for name in self._given() if self.find_circuit is False else ():
            raise InputError(f"give --{name} or --no-find-circuit, not both")

    @property
    def asked(self) -> bool:
        return bool(self.find_circuit or self._given())

    def options(self, ablations: Names) -> SearchOptions:
        """`ablations` are the scan's."""
        chosen: dict[str, Any] = {"level": "nodes"} | self._given()
        under = (
            (*dict.fromkeys(THREE_WAYS + ablations),) if self.level == "edges" else ablations[:1]
        )
        return SearchOptions(ablation=under, **chosen).settled(True, on_pairs=False)

    def _given(self) -> dict[str, Any]:
        return {k: x for k, x in vars(self).items() if x is not None and k != "find_circuit"}


@dataclass(frozen=True)
class OneModel(Options):
    """All that decides one model's results, whichever others it is compared with."""

    scan: ScanOptions
    search: Searching


@dataclass(frozen=True)
class Watcher:
    """What a command does along the way. Each function gets the model's label first."""

    on_ready: Callable[[str, "Study", OneModel], None] = lambda label, study, options: None
    on_failure: Callable[[str, str], None] = lambda label, reason: None


@dataclass(frozen=True)
class CompareOptions(Options):
    """Run one study on several models, and say which findings hold in all of them."""

    listed: ModelList
    prompts: PromptOptions = field(default_factory=PromptOptions)
    pair_file: PairOptions = field(default_factory=PairOptions)
    task_settings: TaskFlags = field(default_factory=TaskFlags)
    probing: Probing = field(default_factory=Probing)
    search: Searching = field(default_factory=Searching)

    def __post_init__(self) -> None:
        scan = self.for_model("any").scan  # refuses what a scan would
        scan.study.require_valid(LEAST_EXAMPLES if self.search.asked else 1)
        has_parts = self.search.asked or scan.selection.intervenes
        if self.listed.match and not has_parts:
            raise InputError("--match needs patching or ablation, which --probes leaves out")

    def for_model(
        self, name: str, revision: str | None = None, task: str | None = None
    ) -> OneModel:
        """`task` applies if none was asked for."""
        groups = (self.prompts, self.pair_file, self.task_settings, self.probing, self.search)
        flags = {key: value for group in groups for key, value in to_keywords(group).items()}
        flags |= {key: getattr(self.listed, key) for key in ("device", "dtype", "engine")}
        flags |= {"model": name, "revision": revision, "task": self.prompts.task or task}
        if self.search.level == "edges":
            flags["examples"] = self.prompts.examples or EXAMPLES_FOR_EDGES
        return from_keywords(OneModel, flags)
