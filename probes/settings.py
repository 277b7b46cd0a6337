"""The scan's flags, and those that the circuit search shares. This imports nothing heavy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from circuits.errors import InputError, require_range, unknown_name
from circuits.pairs.columns import ROLES
from circuits.pairs.source import PairSource
from probes.core.circuit_file import read_circuit
from probes.core.graph import Component

PROBES = ("diagonal", "patching", "ablation", "truth_table", "counterfactuals")
ABLATIONS = ("mean", "resample", "zero")
MAX_EXAMPLES = 10_000
_CHOICES = {
    "engine": ("fast", "plain"),
    "endian": ("big", "little"),
    "sampling": ("stratified", "uniform"),
}
"""The command line checks these itself, but Python does not."""


@dataclass(frozen=True)
class StudySettings:
    """The flags that choose a model and what it is given."""

    model: str
    """A TransformerLens alias (pythia-160m), a Hub name, a Hugging Face or run folder, or a
    shipped model: counter, parity or counter-built."""
    task: str | None = None
    """addition, counter, induction, modular or parity. Unset: the model's own, else addition."""
    pairs: Path | None = None
    """Your own prompt pairs, in place of a task: CSV, TSV, JSON or JSON Lines."""
    revision: str | None = None
    """A branch or commit on the Hub, such as Pythia's step1000."""
    seed: int = 0
    """Seeds every random draw."""
    bos: bool | None = None
    """Start each prompt with the BOS token. Unset: as TransformerLens does for this model."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU if there is one."""
    engine: Literal["fast", "plain"] = "fast"
    """plain runs a whole hooked forward pass for each intervention: slow, and the reference."""

    clean_column: str | None = None
    """pairs: the column with the clean prompt."""
    corrupt_column: str | None = None
    """pairs: the column with the corrupt prompt."""
    answer_column: str | None = None
    """pairs: the column with the clean prompt's answer."""
    wrong_answer_column: str | None = None
    """pairs: the column with the wrong answer."""
    answer_tokenizer: str | None = None
    """pairs: the answers are token ids of this model's tokenizer."""
    literal_answers: bool = False
    """pairs: never add or move a space before an answer."""

    bits: int | None = None
    """counter: bits in a number. Unset: 20."""
    endian: Literal["big", "little"] | None = None
    """counter: bit order. Unset: big."""
    numbers: int | None = None
    """counter: consecutive numbers in a sequence. Unset: 2."""
    sampling: Literal["stratified", "uniform"] | None = None
    """counter: draw evenly over carry lengths, or over states. Unset: stratified."""
    target_bit: int | None = None
    """counter: the bit that pairs and edits score (0 is the lowest). Unset: the middle one."""
    digits: int | None = None
    """addition: digits of operands and sum (unset: 3). parity: the longest number."""
    delimited: bool | None = None
    """addition: put spaces between digits. Unset: yes."""
    modulus: int | None = None
    """modular: p. Unset: 53."""
    length: int | None = None
    """induction: how many tokens are repeated. Unset: 25."""
    examples: int | None = None
    """How many examples."""

    def __post_init__(self) -> None:
        for field, choices in _CHOICES.items():
            if getattr(self, field) not in (None, *choices):
                raise unknown_name(field, str(getattr(self, field)), choices)
        if self.examples is not None:
            require_range("--examples", self.examples, 1, MAX_EXAMPLES)
        require_range("--seed", self.seed, 0, 2**63 - 1)
        if self.task is not None and self.pairs is not None:
            raise InputError("give --task or --pairs, not both")

    def open_pairs(self, rows: Iterable[Mapping[str, Any]] | None = None) -> PairSource | None:
        """The pair file, or else these rows, read and checked."""
        chosen = {role: name for role in ROLES if (name := getattr(self, f"{role}_column"))}
        source = self.pairs or rows
        if source is not None:
            return PairSource(source, chosen)
        if chosen or self.answer_tokenizer or self.literal_answers:
            raise InputError("the flags for columns and answers need --pairs")
        return None


@dataclass(frozen=True)
class ScanSettings(StudySettings):
    """Measure which heads and MLPs of a model carry out a task, with intervals and controls."""

    examples: int | None = None
    """Examples, and pairs in each family. Unset: 32 for a pretrained model, 256 for a small one,
    and up to 256 from --pairs."""
    probes: str = ",".join(PROBES)
    """Which probes to run, separated by commas."""
    out: Path | None = None
    """The folder for results.json, report.html and components.csv. Unset: scans/MODEL-TASK."""
    offset: int | None = None
    """diagonal: the offset for S_diag. Unset: the paper's n + 1, or the usual source offset."""
    denoise: bool = False
    """patching: also patch clean activations into the corrupt run."""
    residual: bool = False
    """patching: also patch the residual stream, by layer and position."""
    ablation: str = "mean"
    """ablation: any of mean, resample and zero, separated by commas. The first is the headline."""
    sets: tuple[str, ...] = ()
    """ablation: sets to ablate jointly, such as lookup=L0H0,L0H2 late=L1H0,L1MLP."""
    circuit: Path | None = None
    """ablation: a circuit.json from probes.circuit. Adds the sets "circuit" and "all the rest"."""
    table_prompts: int | None = None
    """truth_table: prompts to draw. Unset: 12 times --examples, from 256 to what memory allows."""
    bases: int | None = None
    """counterfactuals: examples to edit. Unset: twice --examples."""

    def __post_init__(self) -> None:
        super().__post_init__()
        limits = {"bases": 2 * MAX_EXAMPLES, "table_prompts": 16_384}
        for field, most in limits.items():
            if (count := getattr(self, field)) is not None:
                require_range("--" + field.replace("_", "-"), count, 1, most)
        if self.offset is not None and self.offset < 0:
            raise InputError(f"--offset counts tokens back, so it cannot be {self.offset}")
        asked = {
            "diagonal": {"--offset": self.offset is not None},
            "patching": {"--denoise": self.denoise, "--residual": self.residual},
            "ablation": {
                "--ablation": self.ablation != "mean",
                "--sets": bool(self.sets),
                "--circuit": self.circuit is not None,
            },
            "truth_table": {"--table-prompts": self.table_prompts is not None},
            "counterfactuals": {"--bases": self.bases is not None},
        }
        for probe in sorted(set(asked) - set(self.chosen_probes())):
            for flag in (flag for flag, given in asked[probe].items() if given):
                raise InputError(f"{flag} belongs to the {probe} probe, which --probes leaves out")
        self.ablation_methods()
        self.named_sets()
        if self.circuit is not None:
            read_circuit(Path(self.circuit))

    def chosen_probes(self) -> list[str]:
        chosen = _names("probe", self.probes, PROBES)
        return [name for name in PROBES if name in chosen]

    def ablation_methods(self) -> list[str]:
        return _names("ablation", self.ablation, ABLATIONS)

    def named_sets(self) -> dict[str, tuple[Component, ...]]:
        found = {}
        for entry in self.sets:
            name, _, members = entry.rpartition("=")
            name = name or members
            if name in found:
                raise InputError(f"--sets names {name!r} twice")
            found[name] = tuple(dict.fromkeys(map(Component.parse, members.split(","))))
        return found


def _names(kind: str, listed: str, known: tuple[str, ...]) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in listed.split(",") if name.strip()))
    for name in names or [""]:
        if name not in known:
            raise unknown_name(kind, name, known)
    return names
