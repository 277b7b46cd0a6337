"""A whole decompilation: from a loaded model to its typed results."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.random import Generator, default_rng

from circuits import InputError
from circuits.models.lens.adapter import Adapter, is_transformer
from circuits.models.loading.by_name import BUILT, SHIPPED, is_small
from circuits.models.loading.subject import Subject
from circuits.models.small.forward import predictions
from circuits.support.errors import Unavailable
from circuits.support.progress import Progress
from circuits.tasks.base import Task
from circuits.tasks.rows import Rows
from probes.graph.sites import Component
from probes.programs.answers import Program
from probes.programs.behaviour import Answered, Differences, answered
from probes.programs.candidates import Candidates
from probes.programs.mechanism import Holders, Mechanism
from probes.programs.naming import lent_names
from probes.programs.network import Network
from probes.programs.options import DecompileOptions
from probes.programs.prompts import Alphabet, Values
from probes.programs.search import adjusted, best_program, proposals, rank
from probes.programs.source import Source, written
from probes.programs.steps import AnyStep, Step
from probes.results.program import (
    Agreement,
    Holding,
    ProgramResult,
    ProgramRun,
    Variable,
)
from probes.results.storage import versions
from probes.study.journal import Journal
from probes.study.keywords import to_keywords
from probes.study.provenance import task_code
from probes.verification.run import suite_for
from probes.verification.tally import Suite

MOST_WEIGHTS, MOST_HEADS, MOST_SYMBOLS, MOST_TOKENS = 5_000_000, 64, 512, 1024

_SEARCHED_PROMPTS, _SEARCHED_TOKENS, _PRACTICE_STATES = 4096, 400_000, 20_000
_ROUNDS, _COUNTEREXAMPLES, _MOST_NAMED = 5, 256, 6


def require_small_transformer(model: object) -> None:
    """Refuses what it can by a model's name or class, before anything is loaded."""
    if isinstance(model, str) and not is_small(model):
        raise InputError(
            f"a pretrained model is too large to write out, and {model!r} is not a run folder or "
            f"one of {', '.join([BUILT, *SHIPPED])}"
        )
    if isinstance(model, torch.nn.Module) and not is_transformer(model):
        kind = type(model).__name__
        raise InputError(f"{kind} is not a transformer of TransformerLens, and is not written out")


def network_of(subject: Subject) -> Network:
    """Refuses a model that cannot be written out."""
    name, model = subject.name, subject.model
    if not is_transformer(model):
        raise InputError(f"{name} is not a transformer, so it has no heads to write out")
    sizes, weights = Adapter(model).sizes, sum(each.numel() for each in model.parameters())
    for count, most, unit in (
        (weights, MOST_WEIGHTS, "parameters"),
        (sizes.layers * sizes.heads, MOST_HEADS, "heads"),
        (Adapter(model).model.cfg.d_vocab, MOST_SYMBOLS, "symbols"),
    ):
        if count > most:
            raise InputError(
                f"{name} is too large: it has {count:,} {unit}, and {most:,} is the most"
            )
    if subject.pretrained:
        raise InputError(f"{name} reads text; only a model of a task's own symbols is written out")
    try:
        with torch.no_grad():
            return Network(Adapter(model).transformer(with_extras=True))
    except Unavailable as reason:
        raise InputError(f"{name} cannot be written out: {reason}") from None


class Decompilation:
    def __init__(
        self,
        subject: Subject,
        network: Network,
        task: Task,
        options: DecompileOptions,
        journal: Journal,
        progress: Progress,
    ) -> None:
        self._subject, self._task, self._options = subject, task, options
        self._journal, self._progress, self._network = journal, progress, network
        self._alphabet = Alphabet(task.encoding.decode(range(task.encoding.size)))
        self._checked: dict[tuple[str, Program], Differences] = {}

    def run(self, command: str) -> ProgramResult:
        """Where states are sampled, the program is chosen on one draw and judged on another."""
        journal, progress, wanted = self._journal, self._progress, self._options.inputs()
        suite = suite_for(self._subject, self._task, wanted)
        replace(wanted, seed=0).require_used(suite.space is not None, suite.exhaustive, False)
        progress.step("running the model", 0.5)
        judging = choosing = self._answered(suite, "inputs", 1 if suite.exhaustive else 0.8)
        if not suite.exhaustive:
            samples = min(wanted.samples, _PRACTICE_STATES)
            other = replace(wanted, samples=samples, seed=wanted.seed ^ 1)
            choosing = self._answered(
                suite_for(self._subject, self._task, other), "other inputs, to search on", 0.2
            )
        count = min(_SEARCHED_PROMPTS, _SEARCHED_TOKENS // choosing.tokens.shape[1])
        numbers = choosing.sample(count, self._rng(0))
        prompts, answers = choosing.prompts(numbers)

        progress.step("finding the circuit", 0.05)
        find = partial(self._network.circuit, prompts, self._rng(1))
        circuit = journal.step(f"circuit {choosing.digest}", list[Component], find)
        program = self._searched(choosing, numbers, circuit)

        progress.step("finding each variable in the model", 0.1)
        mechanism = partial(Mechanism, self._network, prompts, answers)
        program, holders = self._located(program, choosing, mechanism(self._rng(3)))
        progress.step("checking the program", 0.1)
        differences = self._differences(judging, program)
        disputed = self._rng(4).permutation(np.flatnonzero(differences))[:_SEARCHED_PROMPTS]
        holdings = mechanism(self._rng(5)).tested(program, holders, judging.prompts(disputed)[0])
        agreement = judging.agreement(program, differences, disputed, suite)
        names = lent_names(program, self._task, self._alphabet)
        comments = {step: _comment(holding) for step, holding in holdings.items()}
        source = written(program, self._alphabet, comments, names, _docstring(agreement))
        judging.require_same(source.load(), program, disputed)
        return ProgramResult(
            **vars(agreement),
            program=source.text,
            variables=[_variable(step, holding, source) for step, holding in holdings.items()],
            parts=circuit,
            stratum=self._task.stratum_meaning,
            run=self._provenance(command),
        )

    def _rng(self, purpose: int) -> Generator:
        """One for each, so that a resumed run draws what an unbroken one does."""
        return default_rng([self._options.seed, purpose])

    def _answered(self, suite: Suite, name: str, share: float) -> Answered:
        def batches() -> Iterator[Rows]:
            done = 0
            for rows in suite.every_row():
                if rows.tokens.shape[1] > MOST_TOKENS:
                    raise InputError(
                        f"the task is too large: a prompt has over {MOST_TOKENS:,} tokens"
                    )
                yield rows
                self._progress.update(min((done := done + len(rows)) / suite.planned, 1))

        self._progress.detail(name, share)
        predict = partial(predictions, self._subject.model)
        return answered(self._alphabet, batches(), predict, self._journal)

    def _differences(self, inputs: Answered, program: Program) -> Differences:
        if (key := (inputs.digest, program)) not in self._checked:
            self._checked[key] = inputs.differences(program, self._progress)
        return self._checked[key]

    def _searched(self, inputs: Answered, numbers: Values, circuit: list[Component]) -> Program:
        """Search on some prompts, add those on which program and model disagree, and repeat."""
        journal, progress, rng = self._journal, self._progress, self._rng(2)
        first = inputs.prompts(numbers)[0]
        progress.step("reading the heads", 0.05)
        heads = self._network.views(first, [part for part in circuit if part.kind == "head"])
        candidates = Candidates(first, [view.attention for view in heads.values()])
        propose = partial(proposals, first, candidates, heads)
        proposed = journal.step(f"reads {inputs.digest}", list[AnyStep], propose)
        progress.step("searching", 0.2)
        best: Program | None = None
        least = np.inf
        for number in range(1, _ROUNDS + 1):
            progress.detail(f"round {number}", 0.5**number)
            given = *inputs.prompts(numbers), candidates, proposed
            ways = {"afresh": partial(best_program, *given)}
            if best:
                ways = {"adjusted": partial(adjusted, best, *given), **ways}
            for way, search in ways.items():
                program = journal.step(f"round {number} {way} {inputs.digest}", Program, search)
                disputed = np.flatnonzero(self._differences(inputs, program))
                if (own := rank(program, len(disputed), inputs.queries.size)) < least:
                    best, least = program, own
                    break
            else:
                break
            if not len(unseen := np.setdiff1d(disputed, numbers)):
                break
            numbers = np.concatenate([numbers, rng.permutation(unseen)[:_COUNTEREXAMPLES]])
        assert best
        return best

    def _located(
        self, program: Program, inputs: Answered, mechanism: Mechanism
    ) -> tuple[Program, Holders]:
        holders = mechanism.holders(program)
        split, its_holders = mechanism.with_rereads(program, holders)
        wrong = [self._differences(inputs, each).sum() for each in (program, split)]
        return (program, holders) if wrong[1] > wrong[0] else (split, its_holders)

    def _provenance(self, command: str) -> ProgramRun:
        subject, task = self._subject, self._task
        return ProgramRun(
            model=subject.name,
            revision=subject.revision,
            task=task.name,
            task_settings={key: task.settings()[key] for key in task.trained_on},
            task_source=task_code(task),
            versions=versions(),
            command=command,
            flags=to_keywords(self._options),
        )


def _variable(step: Step, holding: Holding, source: Source) -> Variable:
    def named(steps: tuple[Step, ...]) -> Iterator[str]:
        for each in steps:
            yield from [source.names[each]] if each in source.names else named(each.inputs)

    return Variable(
        **vars(holding),
        name=source.names[step],
        lines=source.lines[step],
        inputs=[*dict.fromkeys(named(step.inputs))],
        reads_prompt=step.role in ("read", "mark"),
    )


def _comment(holding: Holding) -> str:
    if not holding.parts:
        return "No head or MLP was found to hold this."
    names = ", ".join(part.name for part in holding.parts[:_MOST_NAMED])
    if more := len(holding.parts[_MOST_NAMED:]):
        names += f" and {more} more"
    if not (rate := holding.changes):
        return names
    return f"{names}: the model follows {round(rate.mean * rate.n)} of {rate.n} swaps"


def _docstring(found: Agreement) -> list[str]:
    among = "all {:,} inputs" if found.exhaustive else "{:,} sampled inputs"
    return [
        "A transformer, written out by probes.decompile.",
        "",
        f"It disagrees with the model on {found.disagree:,} of {among.format(found.states)}.",
        "Each comment names the parts that hold a variable. A swap sets the variable there, to a",
        "value that changes this program's answer; the model follows if its answer changes alike.",
    ]
