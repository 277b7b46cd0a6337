"""What a study is given, as small groups of settings. This imports nothing heavy.

Each field is a flag of the commands and a keyword of the Python functions, and its docstring is the
flag's help. A measurement is handed only its own group.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import tyro

from circuits.chat import Chat
from circuits.pairs.columns import ROLES
from circuits.pairs.source import PairSource
from circuits.support.errors import InputError, require_range, unknown_name
from circuits.support.typed_values import flag_name
from circuits.tasks.flags import TASK_NAMES, TaskFlags
from circuits.tasks.registry import require_task
from circuits.tasks.template_names import SHIPPED, is_template, template_path
from probes.graph.circuit import Circuit
from probes.graph.circuit_file import StoredCircuit
from probes.graph.sites import Component
from probes.study.keywords import Names, Options, changed_flags

if TYPE_CHECKING:
    from circuits.templates.source import TemplateSource

PROBES = ("diagonal", "patching", "ablation", "truth_table", "counterfactuals")
ABLATIONS = ("mean", "resample", "zero", "corrupt")
THREE_WAYS = ("corrupt", "scrambled", "mean")
"""By default, a circuit of edges must hold under each of these."""
CIRCUIT_ABLATIONS = (*THREE_WAYS, "resample", "zero")
MAX_EXAMPLES, MAX_SCREEN, MAX_SEED = 10_000, 1_000_000, 2**63 - 1

CircuitSource = Annotated[
    Path | Circuit | None,
    tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="PATH",
        instance_from_str=lambda words: Path(words[0]),
        is_instance=lambda value: isinstance(value, Path | None),
        str_from_instance=lambda path: [str(path)],
    ),
]
"""A circuit's file or, from Python, also the circuit itself."""


def usual_ablations(places: bool, edges_on_pairs: bool) -> tuple[str, ...]:
    """For a circuit that names none, such as one that was written by hand or comes from MIB."""
    return THREE_WAYS if places else ("corrupt" if edges_on_pairs else "mean",)


@dataclass(frozen=True)
class ModelOptions(Options):
    """Which model, and where it runs."""

    model: str
    """A TransformerLens alias (pythia-160m), a Hub name, a Hugging Face or run folder, or a
    shipped model: counter, parity, dyck or counter-built."""
    revision: str | None = None
    """A branch or commit on the Hub, such as Pythia's step1000."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto takes a CUDA GPU if there is one."""
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    """The weights' precision. The last two halve the memory; effects that their rounding could
    explain are then not named."""
    engine: Literal["fast", "plain"] = "fast"
    """plain runs the model's own whole forward pass every time: slow, and the reference."""


@dataclass(frozen=True)
class PromptOptions(Options):
    """Which task the model is given, and how its answers are scored."""

    task: Annotated[
        str | None,
        tyro.conf.arg(
            help=f"{TASK_NAMES}. For a pretrained model, also a template file: FILE.toml, "
            f"{', '.join(SHIPPED)}. Unset: the model's own, else addition. "
            "With this flag, --help also lists the built-in tasks' settings."
        ),
    ] = None
    examples: int | None = None
    """How many examples, and pairs in each family. Unset: 256 for a small model. For a pretrained
    one, a scan takes 32 (or up to 256 from --pairs), and a search 512 for edges or 64 for nodes."""
    seed: int = 0
    """Seeds every random draw."""
    bos: bool | None = None
    """Start each prompt with the BOS token. Unset: as TransformerLens does for this model or, with
    --chat, as the chat template does."""
    chat: bool | None = None
    """Put each prompt in the tokenizer's chat template, as the user's turn. The answer then starts
    the assistant's. Unset: no, unless one of the next two is given."""
    system_prompt: str | None = None
    """The chat's system prompt. Unset: the template's own, if it has one."""
    reply_start: str | None = None
    """What the assistant has said before the answer, such as "The answer is"."""
    metric: Literal["logit-diff", "logprob", "prob-diff", "kl"] = "logit-diff"
    """What effects, gaps and faithfulness are measured in."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("--seed", self.seed, 0, MAX_SEED)
        if self.task is not None and not is_template(self.task):
            require_task(self.task)
        for name in ("system_prompt", "reply_start") if self.chat is False else ():
            if getattr(self, name) is not None:
                raise InputError(f"give {flag_name(name)} or --no-chat, not both")

    @property
    def conversation(self) -> Chat | None:
        if not self.chat and self.system_prompt is None and self.reply_start is None:
            return None
        return Chat(self.system_prompt, self.reply_start or "")

    def as_for(self, circuit: StoredCircuit) -> Self:
        """Where no flag says otherwise, prompts are posed as they were for this circuit."""
        own = self
        if (chat := circuit.chat) and self.chat is not False:
            unset = {name: x for name, x in vars(chat).items() if getattr(self, name) is None}
            own = replace(self, chat=True, **unset)
        if self.bos is None and bool(chat) == bool(own.conversation):
            # Another model's chat template may have a BOS where the circuit's had none.
            own = replace(own, bos=(circuit.bos or None) if chat else circuit.bos)
        return own

    @property
    def template_file(self) -> Path | None:
        return template_path(self.task) if self.task and is_template(self.task) else None


@dataclass(frozen=True)
class PairOptions(Options):
    """Your own prompts, in place of a task."""

    pairs: Path | None = None
    """A file of clean and corrupt prompts: CSV, TSV, JSON or JSON Lines."""
    encoding: str | None = None
    """The file's text encoding, such as cp1251. Unset: Unicode, or else Windows-1252."""
    clean_column: str | None = None
    """The column with the clean prompt."""
    corrupt_column: str | None = None
    """The column with the corrupt prompt."""
    answer_column: str | None = None
    """The column with the clean prompt's answer."""
    wrong_answer_column: str | None = None
    """The column with the wrong answer."""
    answer_tokenizer: str | None = None
    """The answers are token ids of this model's tokenizer."""
    literal_answers: bool = False
    """Never add or move a space before an answer."""
    group_by: str | None = None
    """Also give the results for each value of this column, or of this slot or field of a template
    file, with the differences between them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (name for name, value in vars(self).items() if value == ""):
            raise InputError(f"{flag_name(name)} cannot be empty")

    def open(
        self, rows: Iterable[Mapping[str, Any]] | None, prompts: PromptOptions
    ) -> "PairSource | TemplateSource | None":
        """The template file, the pair file, or else these rows, read and checked."""
        if prompts.task and prompts.template_file:
            from circuits.templates.source import TemplateSource

            only_for_pairs = replace(self, encoding=None, group_by=None, literal_answers=False)
            for flag in changed_flags(only_for_pairs):
                raise InputError(f"{flag} applies to --pairs, not to a template file")
            return TemplateSource(
                prompts.task, prompts.examples, encoding=self.encoding, group_by=self.group_by
            )
        chosen = {role: name for role in ROLES if (name := getattr(self, f"{role}_column"))}
        if self.encoding and rows is not None:
            raise InputError("encoding applies only to pairs in a file")
        source = self.pairs or rows
        if source is not None:
            return PairSource(source, chosen, encoding=self.encoding, group_by=self.group_by)
        for flag in changed_flags(self):
            raise InputError(f"{flag} and its like need --pairs")
        return None


@dataclass(frozen=True)
class StudyOptions(Options):
    model: ModelOptions
    prompts: PromptOptions = field(default_factory=PromptOptions)
    pair_file: PairOptions = field(default_factory=PairOptions)
    task_settings: TaskFlags = field(default_factory=TaskFlags)

    def require_valid(self, least_examples: int = 1) -> None:
        if self.prompts.examples is not None:
            require_range("--examples", self.prompts.examples, least_examples, MAX_EXAMPLES)
        if self.prompts.task is not None and self.pair_file.pairs is not None:
            raise InputError("give --task or --pairs, not both")


@dataclass(frozen=True)
class DiagonalOptions(Options):
    """Where each head looks."""

    offset: int | None = None
    """The offset for S_diag. Unset: the usual distance from a query back to its source."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.offset is not None and self.offset < 0:
            raise InputError(f"--offset counts tokens back, so it cannot be {self.offset}")


@dataclass(frozen=True)
class PatchingOptions(Options):
    """Swapping a component's output between the two prompts of a pair."""

    denoise: bool = False
    """Also patch clean activations into the corrupt run."""
    residual: bool = False
    """Also patch the residual stream, by layer and position."""
    by_position: bool = False
    """Also patch each head and MLP at one token at a time, and at each named span."""
    position_of: Names = ()
    """Which components --by-position patches: all, named, or a list such as L2H3,L3MLP. Unset: all
    in a model with up to 64 heads and MLPs, and the named ones in a larger model."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.position_of and not self.by_position:
            raise InputError("--position-of needs --by-position")
        self.listed_components()

    def listed_components(self) -> list[Component]:
        return [Component.parse(x) for x in self.position_of if x not in ("all", "named")]


@dataclass(frozen=True)
class AblationOptions(Options):
    """Removing a component's output."""

    ablation: Names = ("mean",)
    """What takes its place: any of mean, resample, zero and corrupt. The first is the headline."""
    sets: tuple[str, ...] = ()
    """Sets to ablate jointly, such as lookup=L0H0,L0H2 late=L1H0,L1MLP,L1N5."""
    circuit: CircuitSource = None
    """A circuit.json from probes.circuit. Adds the sets "circuit" and "all the rest"."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_among("ablation", self.ablation, ABLATIONS)
        self.named_sets()
        self.saved_circuit()

    def saved_circuit(self) -> Circuit | None:
        return None if self.circuit is None else Circuit.given(self.circuit)

    def named_sets(self) -> dict[str, tuple[Component, ...]]:
        found = {}
        for entry in (part for text in self.sets for part in _one_set_each(text)):
            name, _, members = entry.rpartition("=")
            name = name or members
            if name in found:
                raise InputError(f"--sets names {name!r} twice")
            found[name] = tuple(dict.fromkeys(map(Component.parse, members.split(","))))
        return found


@dataclass(frozen=True)
class TruthTableOptions(Options):
    """Which Boolean function of the task's variables each MLP and neuron holds."""

    table_prompts: int | None = None
    """Prompts to draw. Unset: 12 times --examples, from 256 to what memory allows."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.table_prompts is not None:
            require_range("--table-prompts", self.table_prompts, 1, 16_384)


@dataclass(frozen=True)
class CounterfactualOptions(Options):
    """Editing the prompt's digits."""

    bases: int | None = None
    """Examples to edit. Unset: twice --examples."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bases is not None:
            require_range("--bases", self.bases, 1, 2 * MAX_EXAMPLES)


@dataclass(frozen=True)
class Selection(Options):
    """What a scan measures."""

    probes: Names = PROBES
    """Which probes to run."""
    neurons: Names = ()
    """Also patch and ablate these neurons one at a time, such as L0N5,L1N3. L0MLP stands for all
    of that MLP's neurons."""
    screen: int | None = None
    """For a large model: rank the heads and MLPs by gradients, and patch and ablate only this many
    of the best, with a random sample of the rest to bound what was missed. Unset: all of them."""
    compare_metrics: bool = False
    """Measure the named components under the other metrics too, and say which still pass."""
    control: bool = True
    """On a pretrained model, check that the probes find its induction heads."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_among("probe", self.probes, PROBES)
        for head in (c for c in map(Component.parse, self.neurons) if c.kind == "head"):
            raise InputError(f"--neurons takes neurons (L0N5) or MLPs (L0MLP), not {head}")
        if self.screen is not None:
            require_range("--screen", self.screen, 1, MAX_SCREEN)
        for name in ("neurons", "screen", "compare_metrics"):
            if getattr(self, name) and not self.intervenes:
                flag = flag_name(name)
                raise InputError(f"{flag} needs patching or ablation, which --probes leaves out")

    @property
    def intervenes(self) -> bool:
        """Whether a probe is run that measures the effects of heads and MLPs."""
        return "patching" in self.probes or "ablation" in self.probes


@dataclass(frozen=True)
class ScanOptions(Options):
    """Measure which heads and MLPs of a model carry out a task, with intervals and controls."""

    study: StudyOptions
    selection: Selection = field(default_factory=Selection)
    diagonal: DiagonalOptions = field(default_factory=DiagonalOptions)
    patching: PatchingOptions = field(default_factory=PatchingOptions)
    ablation: AblationOptions = field(default_factory=AblationOptions)
    truth_table: TruthTableOptions = field(default_factory=TruthTableOptions)
    counterfactuals: CounterfactualOptions = field(default_factory=CounterfactualOptions)

    def __post_init__(self) -> None:
        self.study.require_valid()
        for probe in sorted(set(PROBES) - set(self.selection.probes)):
            for flag in changed_flags(getattr(self, probe)):
                raise InputError(f"{flag} belongs to the {probe} probe, which --probes leaves out")


def _one_set_each(text: str) -> list[str]:
    """One string may hold several sets with spaces between them, as `a=L0H0 b=L0H1` does."""
    pieces = re.split(r"(=\s*L\d\w*(?:\s*,\s*L\d\w*)*)\s+(?=\S.*=)", text, flags=re.IGNORECASE)
    return ["".join(pieces[i : i + 2]) for i in range(0, len(pieces), 2)]


def _require_among(kind: str, names: tuple[str, ...], known: tuple[str, ...]) -> None:
    for name in names or [""]:
        if name not in known:
            raise unknown_name(kind, name, known)
