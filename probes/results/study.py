"""What a scan and a circuit search both say: how they were run, and what the model does."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import PlainSerializer, PlainValidator

from circuits.chat import Chat
from probes.graph.sites import Component
from probes.records import IfAny, NotEmpty, OrSkipped, Record
from probes.results.storage import FORMAT
from probes.stats.estimates import Estimate, Rate

Verdict = Literal["solves", "prefers", "partial", "fails"]


class Setting(NamedTuple):
    """How a sweep replaces each component's output."""

    kind: Literal["noising", "denoising", "ablation"]
    name: str
    """The family of pairs, or the method of ablation."""

    @property
    def probe(self) -> str:
        return "ablation" if self.kind == "ablation" else "patching"

    @property
    def measure(self) -> str:
        """As tables name it."""
        return "patching" if self.kind == "noising" else self.kind

    @property
    def key(self) -> str:
        """As `results.json` names it."""
        return f"{self.probe}/{self.name}" + f"/{self.kind}" * (self.kind != "ablation")

    @classmethod
    def parse(cls, key: object) -> Self:
        if isinstance(key, cls):
            return key
        probe, _, name = str(key).partition("/")
        if probe not in ("patching", "ablation") or not name:
            raise ValueError("should be a setting of patching or ablation")
        if probe == "ablation":
            return cls("ablation", name)
        if name.endswith("/denoising"):
            return cls("denoising", name.removesuffix("/denoising"))
        return cls("noising", name.removesuffix("/noising"))


SettingKey = Annotated[Setting, PlainValidator(Setting.parse), PlainSerializer(lambda x: x.key)]


class Result(Record):
    """The whole of a `results.json`."""

    format: int = FORMAT
    kind: str


class MetricUsed(Record):
    name: str
    label: str
    unit: str
    floor: float
    """No smaller effect is named."""


class TaskCode(Record):
    """Stands for the source of a user's own task."""

    name: str
    sha256: str
    changed: bool
    """Whether the model was trained on a source with another hash."""


class LoraUsed(Record):
    adapter: str
    base: str
    base_revision: str | None
    rank: int


class Flags(Record, extra="allow"):
    """Every flag of a command, by its keyword."""


class Provenance(Record):
    model: str
    revision: str | None
    loaded_as: str | None
    lora: LoraUsed | None
    dtype: str
    rounding_noise: IfAny[float] = None
    """In half precision: how far rounding moves the metric on the first family of pairs."""
    bos: bool
    first_token: str | None
    """`BOS`, or `EOS` where that stands in for it, if the prompts start with either."""
    chat: IfAny[Chat] = None
    """Set if the prompts were put in the tokenizer's chat template."""
    has_chat_template: IfAny[bool] = None
    weight_processing: str
    task: str
    task_settings: dict[str, Any]
    task_source: IfAny[TaskCode] = None
    metric: MetricUsed
    seed: int
    device: str
    engine: str
    versions: dict[str, str | None]
    command: str
    flags: Flags


class Gap(Estimate):
    per_example: list[float]


class ShownPair(Record):
    clean: list[str]
    """In pieces: its tokens or, if they split any character, its characters."""
    corrupt: list[str]
    answer: str
    wrong_answer: str


class PairBehaviour(Record):
    pairs: int
    clean: Estimate
    """In the study's metric, as are `corrupt`, `gap` and `threshold`."""
    corrupt: Estimate
    gap: Gap
    gap_excludes_zero: bool
    threshold: float
    top1_accuracy: Estimate
    pairwise_accuracy: Estimate
    example: ShownPair | None


class ShownExample(Record):
    tokens: NotEmpty[list[str]]
    spaced: bool
    """Whether the tokens are symbols, which need spaces between them to be read."""
    queries: NotEmpty[list[int]]
    sources: NotEmpty[list[tuple[int, ...]]]
    answers: list[str]
    predicted: list[str]
    text: dict[str, str] | None
    """The `prompt` and the `answer` in whole characters, which a token may be only part of."""


class Mistake(Record):
    prompt: list[str]
    answers: list[str]
    predicted: list[str]


class InFormat(Record):
    accuracy: Rate
    token_accuracy: Estimate
    verdict: Verdict


class Behaviour(Record):
    examples: int
    accuracy: Rate
    token_accuracy: Rate
    chance: float
    verdict: Verdict
    pairwise_accuracy: Rate
    open_ended: bool
    """Whether each example brings its own right and wrong answers, as a pair file's do."""
    logit_difference: Estimate
    stratum: str
    by_stratum: dict[int, Rate]
    pairs: NotEmpty[dict[str, PairBehaviour]]
    """By family."""
    digits_with_own_token: float | None
    example: ShownExample
    mistakes: list[Mistake]
    formats: IfAny[dict[str, OrSkipped[InFormat]]] = None
    """For a task with several prompt formats, by the flags that pose each. The first is in use."""
    advice: IfAny[str] = None

    @property
    def first_family(self) -> PairBehaviour:
        return next(iter(self.pairs.values()))


class DecodedRow(Record):
    row: int
    answers: list[list[str]]
    """Each as its tokens."""
    wrong_answers: list[list[str]]
    texts: IfAny[tuple[list[str], list[str]]] = None
    """Of the answers and the wrong answers, if a token holds only part of a character."""


class FileEncoding(Record):
    name: str
    assumed: bool
    line: int
    text: str
    """What that line reads in this encoding."""


class HeldBack(Record):
    """What a search never saw, so that its circuit can be tested on it."""

    templates: list[str]
    words: dict[str, list[str]]


class TemplateAudit(Record):
    prompts: dict[str, int]
    """How many are of each template."""
    left_out: dict[str, dict[str, list[str]]]
    """The words that break the alignment, by slot and reason."""
    several_lengths: list[str]
    held_back: HeldBack | None


class Audit(Record):
    """How the rows of a pair file were read."""

    rows: int
    distinct_pairs: int
    scanned_rows: list[list[int]]
    dropped: dict[str, list[int]]
    """Row numbers by the reason, as are `adjusted` and `kept`."""
    adjusted: dict[str, list[int]]
    rows_with_answers_of_several_tokens: int
    kept: dict[str, list[int]]
    numerals_read_as_text: bool
    decoded: list[DecodedRow]
    encoding: IfAny[FileEncoding] = None
    group_by: IfAny[str] = None
    templates: IfAny[TemplateAudit] = None


class Compared(Record):
    values: dict[str, Estimate]
    differences: dict[str, Estimate]
    """Each condition minus the baseline. One example has no spread, and so gets no difference."""


class BehaviourByCondition(Record):
    accuracy: Compared
    pairwise_accuracy: Compared
    logit_difference: Compared
    gap: Compared


class ByCondition(Record):
    column: str
    baseline: str
    """The condition that the file has first."""
    examples: dict[str, int]
    tested: int | None
    """With 95% confidence, the intervals of this many differences hold at once. If it is None, each
    holds only on its own."""
    behaviour: BehaviourByCondition
    effects: dict[SettingKey, dict[Component, Compared]]


class CalibratedSetting(Record):
    expected: list[str]
    named: list[str]
    matches: bool


class Calibration(Record):
    """For a model whose circuit is known: what was named against what should have been."""

    passed: bool
    settings: dict[str, CalibratedSetting]


class Studied(Record):
    run: Provenance
    behaviour: Behaviour
    audit: IfAny[Audit] = None
    conditions: IfAny[ByCondition] = None

    @property
    def threshold(self) -> float:
        """The smallest effect that can matter."""
        return self.behaviour.first_family.threshold
