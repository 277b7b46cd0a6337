"""A whole comparison: from the list of models to its typed results."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from circuits import InputError, TextTask
from circuits.models.subject import Subject
from circuits.progress import PartOf, Progress
from circuits.tasks.flags import task_options
from circuits.tasks.registry import TASKS
from probes.comparison import profile
from probes.comparison.agreement import Finding, findings, same_wiring
from probes.comparison.api import Watcher
from probes.comparison.entries import name_of, one_training_run
from probes.comparison.options import CompareOptions, OneModel
from probes.comparison.profile import Profile
from probes.comparison.records import IfAny, Inline
from probes.comparison.side_by_side import Circuits, Match, Part, SideBySide
from probes.pipelines.scan import require_scannable
from probes.results.study import MetricUsed, Provenance
from probes.study import series
from probes.study.journal import digest
from probes.study.keywords import to_keywords
from probes.study.opening import Arguments, opened
from probes.study.provenance import provenance
from probes.study.series import Entry
from probes.study.study import Study


@dataclass(frozen=True, kw_only=True)
class Measured:
    name: str
    step: IfAny[int]
    weights: str
    """Their SHA-256."""
    same_weights_as: IfAny[str]
    """The first model that has them."""
    copy_of: IfAny[str]
    """An earlier model with the same weights, prompts and outputs. A copy counts in no finding."""
    prompts: str
    """A digest of the text of its examples and pairs."""
    starts_with: IfAny[str]
    """The token that is put before each prompt."""
    own_start: IfAny[str]
    """What a scan of this model would put there, if that is not the same. Empty for nothing."""
    run: Provenance
    profile: Inline[Profile]


@dataclass(frozen=True)
class Failed:
    name: str
    failed: str
    """Why the model could not be loaded or measured."""


@dataclass(frozen=True, kw_only=True)
class SharedRun:
    model: str
    """The names of those that were measured. Results about other models are never replaced."""
    task: str
    metric: MetricUsed
    seed: int
    versions: dict[str, str | None]
    command: str
    flags: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class CompareResult:
    run: SharedRun
    matched_by: Match
    one_training_run: bool
    findings: list[Finding]
    circuits: IfAny[Circuits]
    parts: dict[str, Part]
    models: dict[str, Measured | Failed]


def run_comparison(
    entries: Sequence[Entry],
    options: CompareOptions,
    given: Arguments,
    command: str,
    progress: Progress,
    watcher: Watcher,
) -> CompareResult:
    """Raises `InputError` if no model could be measured."""
    models = _Measuring(entries, options, given, progress, watcher).run()
    measured = {label: each for label, each in models.items() if isinstance(each, Measured)}
    if not measured:
        reasons = dict.fromkeys(x.failed for x in models.values() if isinstance(x, Failed))
        raise InputError("no model could be measured: " + "; ".join(reasons))

    lineage = one_training_run(entries)
    match: Match = options.listed.match or ("number" if lineage else "role")
    match = match if len(_shapes(measured)) == 1 else "role"  # else a number means nothing
    distinct = {label: each.profile for label, each in measured.items() if not each.copy_of}
    compared, first = SideBySide(distinct, match), next(iter(measured.values())).run
    found, circuits = findings(compared), compared.circuits()
    if circuits:
        circuits = replace(circuits, same_wiring=same_wiring(found, circuits.parts))
    return CompareResult(
        run=SharedRun(
            model=", ".join(each.name for each in measured.values()),
            task=first.task,
            metric=first.metric,
            seed=first.seed,
            versions=first.versions,
            command=command,
            flags=to_keywords(options) | {"metric": first.metric.name},
        ),
        matched_by=match,
        one_training_run=lineage,
        findings=found,
        circuits=circuits,
        parts=compared.parts,
        models=models,
    )


class _Measuring:
    """Goes through the models. Each is compared with the earlier ones, to notice a copy."""

    def __init__(
        self,
        entries: Sequence[Entry],
        options: CompareOptions,
        given: Arguments,
        progress: Progress,
        watcher: Watcher,
    ) -> None:
        self._entries, self._options, self._given = entries, options, given
        self._progress, self._watcher = progress, watcher
        self._task: str | None = None
        """Unless the user chose one, the first model's own task is posed to the others."""
        self._starts: dict[str, tuple[str | None, bool]] = {}
        """For each vocabulary, the first model's BOS token and whether it is used by default."""
        self._by_weights: dict[str, str] = {}
        self._by_outputs: dict[tuple[str, ...], tuple[str, Profile]] = {}

    def run(self) -> dict[str, Measured | Failed]:
        found = {}
        for entry, result in series.measure_each(
            self._entries, self._open, self._measure, self._failed
        ):
            found[entry.label] = result
            if self._options.listed.match == "number" and len(_shapes(found)) > 1:
                raise InputError(f"--match number: {entry.label} has other layers or heads")
        return found

    def _options_for(self, entry: Entry) -> OneModel:
        name = entry.model if isinstance(entry.model, str) else "in memory"
        return self._options.for_model(name, entry.revision, self._task)

    def _progress_of(self, entry: Entry) -> Progress:
        number, count = [e.label for e in self._entries].index(entry.label) + 1, len(self._entries)
        return PartOf(self._progress, f"{entry.label} ({number} of {count}): ", 1 / count)

    def _open(self, entry: Entry) -> AbstractContextManager[Subject]:
        self._progress_of(entry).step("loading", 0)
        study = self._options_for(entry).scan.study
        bits = task_options(study.task_settings).get("bits")
        return opened(study.model, Arguments(entry.model), bits, study.prompts.task)

    def _failed(self, entry: Entry, reason: str) -> Measured | Failed:
        self._watcher.on_failure(entry.label, reason)
        return Failed(name_of(entry), reason)

    def _with_shared_start(self, subject: Subject) -> Subject:
        """A fine-tune may name another BOS token than its base model, or differ in using one."""
        if not subject.pretrained:
            return subject
        tokenizer = subject.tokenizer
        known, added = tokenizer.get_vocab(), tokenizer.get_added_vocab()
        vocabulary = digest(sorted(item for item in known.items() if item[0] not in added))
        own = tokenizer.bos_token, subject.default_bos and tokenizer.bos_token is not None
        token, used = self._starts.setdefault(vocabulary, own)
        if token != tokenizer.bos_token and token in known:
            tokenizer = deepcopy(tokenizer)  # it may be the user's
            tokenizer.bos_token = token
        return replace(subject, tokenizer=tokenizer, default_bos=used)

    def _start(self, subject: Subject) -> str:
        used = subject.pretrained and subject.tokenized(self._options.prompts.bos).bos is not None
        return subject.tokenizer.bos_token if used else ""

    def _measure(self, entry: Entry, subject: Subject) -> Measured | Failed:
        options, progress = self._options_for(entry), self._progress_of(entry)
        own_start, subject = self._start(subject), self._with_shared_start(subject)
        start = self._start(subject)
        study = Study.from_options(options.scan.study, replace(self._given, model=subject))
        with study.running():
            require_scannable(study, options.scan)
            weights, prompts = series.weights_digest(study.subject.model), _prompts(study)
            # The same weights may compute something else under another config or tokenizer.
            outputs = (weights, prompts, digest(study.scores.metric.tolist()))
            original, found = self._by_outputs.get(outputs, (None, None))
            if found is None:
                self._watcher.on_ready(entry.label, study, options)
                found = profile.measure(study, options, progress)
                self._by_outputs[outputs] = entry.label, found
            else:
                progress.step(f"the same model as {original}", 1)
            own_task = study.audit is not None or isinstance(self._given.task, TextTask)
            if not own_task and study.task.name in TASKS:
                self._task = study.task.name
            first = self._by_weights.setdefault(weights, entry.label)
            return Measured(
                name=name_of(entry),
                step=entry.step,
                weights=weights,
                same_weights_as=None if first == entry.label else first,
                copy_of=original,
                prompts=prompts,
                starts_with=start or None,
                own_start=None if own_start == start else own_start,
                run=provenance(study, options, ""),
                profile=found,
            )


def _shapes(models: Mapping[str, Measured | Failed]) -> set[tuple[int | None, int | None]]:
    profiles = (each.profile for each in models.values() if isinstance(each, Measured))
    return {(each.layers, each.heads) for each in profiles if each.layers}


def _prompts(study: Study) -> str:
    encoding = study.task.encoding
    sides = (side for pairs in study.families.values() for side in (pairs.clean, pairs.corrupt))
    examples = (example for group in (study.examples, *sides) for example in group)
    return digest([encoding.text(each.tokens[encoding.bos is not None :]) for each in examples])
