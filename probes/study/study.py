"""One model on one task's examples, loaded once. Public as `probes.Study`."""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

from circuits import InputError
from circuits.chat import Chat
from circuits.models.layers.sizes import Sizes
from circuits.models.loading.subject import Subject
from circuits.pairs.source import PairSource
from circuits.pairs.task import PairTask, PooledPairs
from circuits.support.errors import Unavailable, unknown_name
from circuits.support.progress import waiting
from circuits.tasks.base import Task
from circuits.tasks.examples import Example
from circuits.tasks.flags import task_options
from circuits.tasks.task_file import own_task
from probes.engine import Donors, Engine, Scores, make_engine
from probes.engine.branches import Branches
from probes.engine.metrics import LOGIT_DIFFERENCE, Metric, as_metric
from probes.graph.circuit import Circuit, Named
from probes.graph.sites import Site, Tap
from probes.stats.samples import Units
from probes.study import by_hand
from probes.study.ablator import Ablator, Outcomes, drawn_replacement
from probes.study.by_hand import Measurement, Score, TypedPrompt
from probes.study.cutting import Cutting
from probes.study.journal import Journal
from probes.study.judge import Judge, covers_edges, require_fits
from probes.study.keywords import as_names
from probes.study.opening import Arguments, MetricGiven, Model, Pairs, TaskGiven, opened, running
from probes.study.options import ABLATIONS, StudyOptions
from probes.study.panel import Panel
from probes.study.placing import PlacesOfPairs, with_every_name
from probes.study.preparation import checked_engine, pose
from probes.study.scored_pairs import ScoredPairs

if TYPE_CHECKING:
    from probes.explanation import Explanation


class Study:
    """A model, examples and a metric, on which to patch sites and score circuits.

    It keeps what it has measured of the intact model, so make a new one if you change that.
    """

    _paired: "Study | None"

    def __init__(
        self,
        model: Model,
        task: "TaskGiven | None" = None,
        *,
        pairs: "Pairs | None" = None,
        tokenizer: Any = None,
        chat: bool | None = None,
        examples: int | None = None,
        seed: int = 0,
        metric: MetricGiven = "logit-diff",
        progress: bool = False,
        **options: Any,
    ) -> None:
        """Load the model, and draw or read the examples.

        Args:
            model: Anything that `--model` accepts, or a model in memory, as for `probes.run`.
            task: A task's name, a template file or a `TextTask`. Unset: the model's own.
            pairs: In place of a task: a pair file, a DataFrame or a list of dictionaries.
            tokenizer: That of a Hugging Face model in memory.
            chat: Whether each prompt is the user's turn in the tokenizer's chat template. The
                options `system_prompt` and `reply_start` imply it.
            examples: How many. Unset: as many as a scan takes.
            seed: Seeds every random draw.
            metric: A metric's name, or a torch function as for `probes.run`.
            progress: Whether to show a spinner while the model loads.
            options: The scan's flags for the model and the prompts, such as `bos=False`.
        """
        given = Arguments(model, task, pairs, metric, tokenizer)
        options |= {"examples": examples, "seed": seed} | ({} if chat is None else {"chat": chat})
        self._load(given.options(StudyOptions, **options), given, progress)

    def patch(
        self,
        sites: Named,
        *,
        at: str | int | None = None,
        source: str | Sequence[TypedPrompt] = "corrupt",
        along: ArrayLike | Tensor | None = None,
    ) -> Measurement:
        """What the metric loses when these sites are replaced together.

        Args:
            sites: A name such as `"L3H2"`, `"L0MLP"`, `"L0N1561"` or `"L3H2 -> L4H5.V"`, or a list.
                `"L1RESID"` is the residual stream that enters layer 1. An edge may name its own
                place, as in `"L3H2 -> L4H5.V @ last"`.
            at: One of the `places`, or a distance before the last token. Unset: every token.
            source: `"corrupt"`, `"mean"`, `"resample"` or `"zero"`, or a list with a prompt of as
                many tokens for each of the `prompts`.
            along: One direction, or several as rows. Only the part in their span is replaced.
                Each has `d_head` numbers for a head, and otherwise `d_model`.
        """
        chosen = Site.parse_all(sites)
        with self.running():
            self.engine.require_present(chosen)
            intervention = by_hand.intervention(chosen, along)
            if isinstance(source, str):
                if source not in ABLATIONS:
                    raise unknown_name("source", source, ABLATIONS)
                needed = {site.ends[0].tap for site in chosen}
                ablator = self.ablator(source, needed)
            else:
                ablator = self.ablator("corrupt", ())
                donors = by_hand.donors(source, ablator.examples, self.task.encoding)
                ablator = replace(ablator, replacement=Donors(donors))
            lost = by_hand.effect(ablator, intervention, at, self._corrupt_twins(ablator.examples))
        return Measurement.of(lost, ablator.examples, self.task.encoding)

    def score(
        self,
        circuit: Circuit | Mapping[str, Any] | Named,
        *,
        ablation: str | Sequence[str] | None = None,
    ) -> Score:
        """How well a circuit alone stands in for the model, on all of this study's examples.

        Args:
            circuit: A `Circuit`, a search's results, or the names that one is made from.
            ablation: What replaces the rest, or a list, of which each figure is the worst. Unset:
                the circuit's own; or else corrupt, scrambled and mean if its edges have places,
                `"corrupt"` for whole edges on pairs, and otherwise `"mean"`.
        """
        with self.running():
            circuit = self._fitting(circuit)
            cutting = Cutting.of(circuit, self, as_names("ablation", ablation or ()))
            try:
                return by_hand.score(self._panel(cutting), circuit, self.task.encoding)
            except Unavailable as reason:
                raise InputError(f"no circuit can be scored: {reason}") from None

    def explain(
        self,
        circuit: Circuit | Mapping[str, Any] | Named,
        *,
        carries: Mapping[str, str | Sequence[str]] | None = None,
        looks_for: Mapping[str, str | int | Sequence[str]] | None = None,
    ) -> "Explanation":
        """What each part of a circuit carries, looks for and writes, tested on held-out prompts.

        Args:
            circuit: As for `score`. An edge without a place holds at every place.
            carries: Claims of your own, such as `{"L9H9 @ last": ["IO"]}`. They are tested in
                place of those that would be found for these parts.
            looks_for: The same, for heads' attention. Each is a place, a distance, a list of
                tokens, `"earlier copy"`, `"after earlier copy"`, `"largest"` or `"smallest"`.
        """
        from probes.explanation import Explanation, Hypotheses

        given = Hypotheses(
            {} if carries is None else carries, {} if looks_for is None else looks_for
        )
        with self.running():
            return Explanation.of(self, self._fitting(circuit), given)

    def activations(
        self, site: str | Site, *, at: str | int | None = None, corrupt: bool = False
    ) -> Float[Tensor, "example ..."]:
        """A site's output on each of the `prompts`, as [example, position, width].

        A head's width is `d_head`, and a neuron has no such axis. NaN pads the shorter prompts.

        Args:
            site: A head, MLP, neuron or stream, named as for `patch`.
            at: As for `patch`. It takes away the axis of positions, by a mean over the place's.
            corrupt: Whether to run the `corrupt_prompts` instead.
        """
        with self.running():
            return by_hand.activations(
                self.engine, self.first_family, Site.parse(site), at, corrupt
            )

    def attention(
        self,
        head: str | Site,
        *,
        at: str | int | None = None,
        to: str | int | None = None,
        corrupt: bool = False,
    ) -> Float[Tensor, "example ..."]:
        """A head's attention on each of the `prompts`, as [example, query, key].

        Args:
            head: Such as `"L2H3"`.
            at: As for `activations`. It chooses the queries, and takes away their axis.
            to: A place or a distance too. It takes away the keys' axis, by a sum over its tokens.
            corrupt: Whether to run the `corrupt_prompts` instead.
        """
        with self.running():
            return by_hand.attention(
                self.engine, self.first_family, Site.parse(head), at, to, corrupt
            )

    @property
    def intact(self) -> Measurement:
        """The metric on the `prompts`, with nothing replaced."""
        with self.running():
            pairs = self.first_family
            return Measurement.of(pairs.on_clean, pairs.clean, self.task.encoding)

    @property
    def gap(self) -> Measurement:
        """What the metric loses on the `corrupt_prompts`. A patch over this is its share."""
        with self.running():
            pairs = self.first_family
            return Measurement.of(pairs.gap, pairs.clean, self.task.encoding)

    @property
    def prompts(self) -> list[str]:
        """Each pair's clean prompt."""
        return by_hand.texts(self.first_family.clean, self.task.encoding)

    @property
    def corrupt_prompts(self) -> list[str]:
        return by_hand.texts(self.first_family.corrupt, self.task.encoding)

    @property
    def tokens(self) -> list[list[str]]:
        """What stands at each position of each of the `prompts`."""
        return [self.task.encoding.decode(each.tokens) for each in self.first_family.clean]

    @property
    def places(self) -> list[str]:
        """The names that `at` takes: those of a circuit's places, and `changed`."""
        pairs = self.first_family
        return by_hand.span_names(with_every_name(pairs.clean, pairs.corrupt))

    def __repr__(self) -> str:
        return f"<Study of {self.subject.name!r} on {self.count:,} examples of {self.task.name!r}>"

    # The rest is for the commands, the probes and the searches.

    @classmethod
    def from_options(
        cls,
        options: StudyOptions,
        given: Arguments,
        progress: bool = False,
        default_examples: Callable[[bool, bool], int] | None = None,
        hold_back: bool = False,
    ) -> Self:
        """`default_examples` is told whether the model is pretrained, and can have edge circuits.

        With `hold_back`, some of a template file's templates and words go to `task.unseen`.
        """
        study = cls.__new__(cls)
        study._load(options, given, progress, default_examples, hold_back)
        return study

    @classmethod
    def posed(
        cls, engine: Engine, task: Task, seed: int, count: int, metric: Metric = LOGIT_DIFFERENCE
    ) -> Self:
        """Of a model that is already running."""
        study = cls.__new__(cls)
        study._draw(engine, task, seed, count, metric)
        study.subject, study._given = Subject("model", engine.model, task.encoding.context), None
        return study

    def running(self) -> AbstractContextManager[None]:
        """The engine is used only inside this, which leaves a user's model as it was found."""
        return running(self.subject, self._given)

    @property
    def sizes(self) -> Sizes:
        return self.engine.sizes

    @property
    def bos(self) -> bool:
        return self.task.encoding.bos is not None

    @property
    def chat(self) -> Chat | None:
        return self.task.encoding.chat

    @property
    def audit(self) -> dict[str, Any] | None:
        """For pairs: which rows were scanned, dropped or adjusted."""
        return self.task.audited.report if isinstance(self.task, PairTask) else None

    @property
    def first_family(self) -> ScoredPairs:
        return next(iter(self.families.values()))

    @cached_property
    def scores(self) -> Scores:
        """The intact model on the examples: by the logit difference, whatever the metric."""
        if isinstance(self.task, PairTask):
            return self.first_family.clean_scores
        return self.engine.score(self.examples)

    @property
    def paired(self) -> "Study":
        """A study whose examples are the clean prompts of this one's pairs, of every family."""
        if isinstance(self.task, PairTask):
            return self
        if self._paired is None:
            pooled = PooledPairs.of(self.task, self._pairs.values(), self.count)
            self._paired = self.of_pairs(pooled)
        return self._paired

    @cached_property
    def places_of_pairs(self) -> PlacesOfPairs:
        """Of a study that is `paired`."""
        assert isinstance(self.task, PairTask)
        pairs = self.first_family
        return PlacesOfPairs(pairs.clean, pairs.corrupt, self.task)

    def of_pairs(self, task: PairTask) -> Self:
        """The same model, seed and metric on other pairs."""
        other = self.posed(self.engine, task, self.seed, len(task.audited.pairs), self.metric)
        other.subject = self.subject
        return other

    def rng(self, purpose: str) -> Generator:
        """A stream of its own for each purpose, so no probe's draws depend on which others ran."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    def with_metric(self, metric: Metric) -> Self:
        """The same examples and pairs under another metric."""
        if metric is self.metric:
            return self
        other = copy(self)
        other._use(metric)
        return other

    def ablator(self, method: str, needed: Collection[Tap] | None = None) -> Ablator:
        """`corrupt` runs on the first family of pairs, and the other methods on the examples.

        It can replace the `needed` activations: by default, the embedding and every head and MLP.
        """
        if method not in ABLATIONS:
            raise unknown_name("ablation", method, ABLATIONS)
        engine, pairs, plain = self.engine, self.first_family, self.metric is LOGIT_DIFFERENCE
        unseen = 0 if plain else pairs.gap.unseen
        if method == "corrupt":
            right = pairs.units.sample(pairs.clean_scores.right)
            intact = Outcomes(replace(pairs.on_clean, unseen=unseen), right)
            return Ablator(method, engine, self.metric, pairs.clean, intact, Donors(pairs.corrupt))
        if needed is None:
            needed = engine.outputs
        examples, sample, rng = self.examples, self.units.sample, self.rng(f"ablation/{method}")
        scores = self.scores if plain else engine.score(examples, self.metric)
        intact = Outcomes(replace(sample(scores.metric), unseen=unseen), sample(scores.right))
        drawn = drawn_replacement(method, engine, self.task, examples, needed, rng)
        return Ablator(method, engine, self.metric, examples, intact, *drawn)

    def units_of(self, examples: Sequence[Example]) -> Units:
        """For the study's examples, or for the clean prompts of one of its families."""
        prompts = [example.prompt for example in examples]
        if isinstance(self.task, PairTask) and not isinstance(self.task, PooledPairs):
            return Units.of_file(prompts, self.task.units(self.count))
        return Units.of_draws(prompts)

    def _load(
        self,
        options: StudyOptions,
        given: Arguments,
        progress: bool,
        default_examples: Callable[[bool, bool], int] | None = None,
        hold_back: bool = False,
    ) -> None:
        options.require_valid()
        prompts, bits = options.prompts, task_options(options.task_settings).get("bits")
        # A bad row or a faulty task file is refused before a model is loaded.
        pairs = options.pair_file.open(given.rows, prompts)
        defined = own_task(prompts.task or given.task)
        label = (
            f"auditing {pairs.rows:,} rows" if isinstance(pairs, PairSource) else "drawing examples"
        )
        with (
            opened(options.model, given, bits, prompts.task, progress) as subject,
            waiting(label, progress),
        ):
            engine = make_engine(subject.model, options.model.engine == "plain")
            asked = prompts.examples or (
                default_examples(subject.pretrained, covers_edges(engine))
                if default_examples
                else None
            )
            source = pairs if defined is None else defined
            task, count = pose(subject, options, source, asked, hold_back)
            metric = as_metric(given.metric if callable(given.metric) else prompts.metric)
            if metric.needs_intact and engine.name == "opaque":
                raise InputError(
                    f"--metric {metric.name} needs a transformer, which {subject.name} is not"
                )
            self._draw(engine, task, prompts.seed, count, metric)
            Branches(self.examples, metric)  # refuses answers that the metric cannot take
            sides = (side for each in self.families.values() for side in (each.clean, each.corrupt))
            self.subject, self.engine = checked_engine(subject, engine, [self.examples, *sides])
            self._given: Any = given.model
            self._use(metric)

    def _draw(self, engine: Engine, task: Task, seed: int, count: int, metric: Metric) -> None:
        """A task that the model cannot encode fails here."""
        self.engine, self.task, self.seed, self.count = engine, task, seed, count
        self.announce: Callable[[str, float], None] = lambda part, share: None
        """Tells the user which part of a probe is starting, and about what share of it that is."""
        self.journal = Journal()
        """Keeps the long steps' results, if the command can be resumed."""
        self.examples: list[Example] = task.sample(count, self.rng("examples"))
        self.units = self.units_of(self.examples)
        self._pairs = task.pairs(count, self.rng("pairs"))
        self._use(metric)

    def _use(self, metric: Metric) -> None:
        self.metric, self._panels = metric, dict[Cutting, Panel[Judge]]()
        self._paired = None
        self.families: dict[str, ScoredPairs] = {
            name: ScoredPairs(self.engine, pairs, self.units_of([p.clean for p in pairs]), metric)
            for name, pairs in self._pairs.items()
        }

    def _fitting(self, circuit: Circuit | Mapping[str, Any] | Named) -> Circuit:
        if isinstance(circuit, Mapping):
            circuit = Circuit.given(circuit)
        elif not isinstance(circuit, Circuit):
            circuit = Circuit(circuit)
        require_fits(circuit, self.engine)
        return circuit

    def _panel(self, cutting: Cutting) -> Panel[Judge]:
        """Kept, since it holds the replacements and the empty circuit's scores."""
        if cutting.places is not None:  # circuits at any of the prompts' own places share one
            placed = self.paired.places_of_pairs.layout.places
            cutting = replace(cutting, places=tuple(x for x in cutting.places if x not in placed))
        if cutting not in self._panels:
            self._panels[cutting] = cutting.panel(self).with_something_at_stake()
        return self._panels[cutting]

    def _corrupt_twins(self, examples: list[Example]) -> list[Example] | None:
        """A task's examples, unlike its pairs, have none."""
        return self.first_family.corrupt if examples == self.first_family.clean else None
