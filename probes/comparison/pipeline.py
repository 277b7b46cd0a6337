"""A whole comparison: from the list of models to its typed results."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace

from circuits import InputError, TextTask
from circuits.models.loading.subject import Subject
from circuits.models.small.architecture import parameter_count
from circuits.support.progress import PartOf, Progress
from circuits.tasks.flags import task_options
from circuits.tasks.registry import TASKS
from probes.comparison import profile
from probes.comparison.agreement import findings
from probes.comparison.entries import name_of, one_training_run
from probes.comparison.options import CompareOptions, OneModel, Watcher
from probes.comparison.profile import Profile
from probes.comparison.side_by_side import SideBySide
from probes.pipelines.scan import require_scannable
from probes.results.comparison import (
    ComparedModel,
    ComparisonResult,
    ComparisonRun,
    FailedModel,
    Match,
    ModelIdentity,
    ModelResult,
)
from probes.study import series
from probes.study.journal import digest
from probes.study.opening import Arguments, opened
from probes.study.provenance import provenance, recorded_flags
from probes.study.series import Entry
from probes.study.study import Study


def run_comparison(
    entries: Sequence[Entry],
    options: CompareOptions,
    given: Arguments,
    command: str,
    progress: Progress,
    watcher: Watcher,
) -> ComparisonResult:
    """Raises `InputError` if no model could be measured."""
    measuring = _Measuring(entries, options, given, progress, watcher)
    models = measuring.run()
    if not (measured := [each for each in models.values() if isinstance(each, ComparedModel)]):
        reasons = dict.fromkeys(x.failed for x in models.values() if isinstance(x, FailedModel))
        raise InputError("no model could be measured: " + "; ".join(reasons))

    lineage = one_training_run(entries)
    match: Match = options.listed.match or ("number" if lineage else "role")
    match = match if len(_shapes(models)) == 1 else "role"  # else a number means nothing
    compared, first = SideBySide(measuring.profiles, match), measured[0].run
    found = findings(compared)
    return ComparisonResult(
        run=ComparisonRun(
            model=", ".join(each.name for each in measured),
            task=first.task,
            metric=first.metric,
            seed=first.seed,
            versions=first.versions,
            command=command,
            flags=recorded_flags(options, first.metric.name),
        ),
        matched_by=match,
        one_training_run=lineage,
        findings=found,
        circuits=compared.circuits(found),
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
        self._by_outputs: dict[tuple[str, ...], str] = {}
        self.profiles: dict[str, Profile] = {}
        """By label, of each model that is no copy."""

    def run(self) -> dict[str, ModelResult]:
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
        given = Arguments(entry.model)
        if given.lacks_tokenizer:
            given = replace(given, tokenizer=self._given.tokenizer)
        return opened(study.model, given, bits, study.prompts.task)

    def _failed(self, entry: Entry, reason: str) -> ModelResult:
        self._watcher.on_failure(entry.label, reason)
        return FailedModel(name=name_of(entry), failed=reason)

    def _with_shared_start(self, subject: Subject) -> Subject:
        """A fine-tune may name another BOS token than its base model, or differ in using one."""
        if not subject.pretrained or self._options.prompts.conversation:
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
        if not subject.pretrained:
            return ""
        encoding = subject.tokenized(self._options.prompts.bos, self._options.prompts.conversation)
        return "" if encoding.bos is None else subject.tokenizer.bos_token

    def _measure(self, entry: Entry, subject: Subject) -> ModelResult:
        options, progress = self._options_for(entry), self._progress_of(entry)
        own_start, subject = self._start(subject), self._with_shared_start(subject)
        start = self._start(subject)
        study = Study.from_options(options.scan.study, replace(self._given, model=subject))
        with study.running():
            require_scannable(study, options.scan)
            weights, prompts = series.weights_digest(study.subject.model), _prompts(study)
            # The same weights may compute something else under another config or tokenizer.
            outputs = (weights, prompts, digest(study.scores.metric.tolist()))
            if original := self._by_outputs.get(outputs):
                progress.step(f"the same model as {original}", 1)
            else:
                self._watcher.on_ready(entry.label, study, options)
                self.profiles[entry.label] = profile.measure(study, options, progress)
                self._by_outputs[outputs] = entry.label
            own_task = study.audit is not None or isinstance(self._given.task, TextTask)
            if not own_task and study.task.name in TASKS:
                self._task = study.task.name
            first = self._by_weights.setdefault(weights, entry.label)
            sizes = None if study.engine.name == "opaque" else study.sizes
            identity = ModelIdentity(
                name=name_of(entry),
                step=entry.step,
                weights=weights,
                same_weights_as=None if first == entry.label else first,
                copy_of=original,
                prompts=prompts,
                starts_with=start or None,
                own_start=None if own_start == start else own_start,
                parameters=_parameters(subject),
                layers=sizes.layers if sizes else None,
                heads=sizes.heads if sizes else None,
            )
            found = self.profiles[original or entry.label]
            return found.brief(identity, provenance(study, options, ""))


def _shapes(models: Mapping[str, ModelResult]) -> set[tuple[int, int | None]]:
    return {
        (x.layers, x.heads) for x in models.values() if isinstance(x, ComparedModel) and x.layers
    }


def _parameters(subject: Subject) -> int:
    """A run's as its trainer counts them, without what is never used, such as ALiBi's table."""
    if subject.folder and not subject.pretrained:
        return parameter_count(subject.model)
    return sum(weight.numel() for weight in subject.model.parameters())


def _prompts(study: Study) -> str:
    encoding = study.task.encoding
    sides = (side for pairs in study.families.values() for side in (pairs.clean, pairs.corrupt))
    examples = (example for group in (study.examples, *sides) for example in group)
    return digest([encoding.text(each.tokens[encoding.bos is not None :]) for each in examples])
