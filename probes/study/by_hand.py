"""What a `Study` does for a user who tests a hypothesis by hand: patch, score and look."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from circuits import InputError
from circuits.support.errors import unknown_name
from circuits.tasks.encoding import Encoding
from circuits.tasks.examples import Example
from probes.engine import Along, Engine, Intervention
from probes.graph.circuit import Circuit
from probes.graph.places import Place, divided
from probes.graph.sites import Component, Edge, Site, Tap
from probes.stats import statistics
from probes.stats.samples import Sample
from probes.stats.statistics import Estimate
from probes.study.ablator import Ablator
from probes.study.judge import Judge
from probes.study.panel import Panel
from probes.study.placing import marked, with_every_name
from probes.study.scored_pairs import ScoredPairs

TypedPrompt = str | Sequence[str]
"""Text or, for a model without a tokenizer, also a list of its symbols."""
_THERE = "there"


@dataclass(frozen=True, eq=False)
class Measurement:
    """A mean with its 95% interval. `+`, `-` and `/` pair two of the same prompts."""

    mean: float
    low: float
    high: float
    _sample: Sample = field(repr=False)
    _examples: Sequence[Example] = field(repr=False)
    _encoding: Encoding = field(repr=False)

    @classmethod
    def of(
        cls,
        sample: Sample,
        examples: Sequence[Example],
        encoding: Encoding,
        estimate: Estimate | None = None,
    ) -> Self:
        """`estimate` is needed only if it is not that of the sample's mean."""
        estimate = estimate or statistics.mean_estimate(sample)
        return cls(estimate.mean, estimate.low, estimate.high, sample, examples, encoding)

    @property
    def per_example(self) -> Float[np.ndarray, "example"]:
        """For a ratio of means, these are its first-order terms, which average to it."""
        return self._sample.by_example

    @property
    def prompts(self) -> list[str]:
        """Those that it was measured on, in the order of `per_example`."""
        return texts(self._examples, self._encoding)

    def __add__(self, other: Measurement) -> Self:
        if not isinstance(other, Measurement):
            return NotImplemented
        self._require_same_prompts(other, "added")
        return self.of(self._sample + other._sample, self._examples, self._encoding)

    def __sub__(self, other: Measurement) -> Self:
        if not isinstance(other, Measurement):
            return NotImplemented
        self._require_same_prompts(other, "subtracted")
        return self.of(self._sample - other._sample, self._examples, self._encoding)

    def __truediv__(self, other: Measurement) -> Self:
        if not isinstance(other, Measurement):
            return NotImplemented
        self._require_same_prompts(other, "divided")
        if (ratio := statistics.ratio_estimate(self._sample, other._sample)) is None:
            raise InputError(f"cannot divide by {other}, which may be zero")
        terms = statistics.linearised_ratio(self._sample, other._sample)
        return self.of(terms, self._examples, self._encoding, ratio)

    def _require_same_prompts(self, other: Measurement, done: str) -> None:
        if [each.tokens for each in self._examples] != [each.tokens for each in other._examples]:
            raise InputError(
                f"only measurements of the same prompts can be {done}; on a task, the corrupt "
                "source runs on its pairs, and mean, resample and zero run on its examples"
            )

    def __repr__(self) -> str:
        return f"{self.mean:.3g} [{self.low:.3g}, {self.high:.3g}]"


@dataclass(frozen=True)
class Score:
    """A circuit's three figures. Subtracting another's gives their paired differences."""

    kl_removed: Measurement
    agreement: Measurement
    faithfulness: Measurement
    ablation: str
    """Of several, the one under which it removes the least KL."""

    def __sub__(self, other: Score) -> Score:
        if not isinstance(other, Score):
            return NotImplemented
        return Score(
            self.kl_removed - other.kl_removed,
            self.agreement - other.agreement,
            self.faithfulness - other.faithfulness,
            " - ".join(dict.fromkeys([self.ablation, other.ablation])),
        )


def score(panel: Panel[Judge], circuit: Circuit, encoding: Encoding) -> Score:
    scores = [_score_under(judge, circuit, encoding) for judge in panel.judges.values()]
    return replace(
        min(scores, key=lambda each: each.kl_removed.mean),
        agreement=min((each.agreement for each in scores), key=lambda rate: rate.mean),
        faithfulness=max((each.faithfulness for each in scores), key=lambda x: abs(x.mean - 1)),
    )


def _score_under(judge: Judge, circuit: Circuit, encoding: Encoding) -> Score:
    outcome = judge.outcome_of(circuit)
    found, empty, examples = judge.performance(outcome), judge.empty, judge.ablator.examples
    removed = statistics.linearised_ratio(empty.kl - outcome.kl, empty.kl)
    kept = statistics.linearised_ratio(outcome.metric - empty.metric, judge.at_stake)
    return Score(
        Measurement.of(removed, examples, encoding, found.kl_removed),
        Measurement.of(outcome.agrees, examples, encoding, found.agreement),
        Measurement.of(kept, examples, encoding, found.faithfulness),
        judge.ablator.method,
    )


def intervention(sites: tuple[Site, ...], along: ArrayLike | Tensor | None) -> Intervention:
    if not sites:
        raise InputError("give a site to patch, such as 'L3H2'")
    if along is None:
        return Intervention(sites)
    try:
        rows = [*map(torch.as_tensor, along)] if isinstance(along, list | tuple) else []
        directions = torch.stack(rows) if rows else torch.as_tensor(along)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            "along takes a vector of numbers, or several as the rows of one array"
        ) from None
    return Intervention(sites, edit=Along(directions))


def donors(
    prompts: Sequence[TypedPrompt], examples: Sequence[Example], encoding: Encoding
) -> list[Example]:
    """Each example with the user's prompt in place of its own."""
    if not hasattr(prompts, "__len__") or len(prompts) != len(examples):
        raise InputError(f"source is a name, or a prompt for each of the {len(examples):,} prompts")
    found = []
    for index, (prompt, example) in enumerate(zip(prompts, examples, strict=True)):
        if not isinstance(prompt, Iterable) or not all(isinstance(x, str) for x in prompt):
            raise InputError(f"source[{index}] must be text, or a list of pieces of text")
        tokens, own = encoding.typed(prompt), example.prompt
        if len(tokens) != len(own):
            raise InputError(
                f"source[{index}] has {len(tokens)} tokens, but its prompt has {len(own)}"
            )
        found.append(replace(example, tokens=tokens + example.tokens[len(own) :]))
    return found


def effect(
    ablator: Ablator, patch: Intervention, at: str | int | None, corrupt: list[Example] | None
) -> Sample:
    """`corrupt` has each example's twin, which says where its `changed` tokens are."""
    twins = corrupt or ablator.examples
    if (own := _own_place(patch.sites, at)) is None:
        examples = with_every_name(ablator.examples, twins)
        patch = replace(patch, at=_place(at, examples))
    else:
        examples = _at_a_circuits_place(own, marked(ablator.examples, twins))
        patch = Intervention(tuple(x.whole for x in patch.edges), Place(_THERE), patch.edit)
    patched = replace(ablator, examples=examples).sweep([patch], top1=False)
    return ablator.intact.metric - patched.metric[0]


def activations(
    engine: Engine, pairs: ScoredPairs, site: Site, at: str | int | None, corrupt: bool
) -> Float[Tensor, "example ..."]:
    if not isinstance(site, Component):
        raise InputError(f"an edge carries its sender's output, so ask for {site.ends[0]}")
    engine.require_present([site])

    def own(values: Tensor) -> Tensor:
        return values if site.index is None else values[:, :, site.index]

    return _gathered(engine, pairs, site.tap, own, at, corrupt)


def attention(
    engine: Engine,
    pairs: ScoredPairs,
    head: Site,
    at: str | int | None,
    to: str | int | None,
    corrupt: bool,
) -> Float[Tensor, "example ..."]:
    if not isinstance(head, Component) or head.kind != "head":
        raise InputError(f"{head} is not a head")
    engine.require_present([head])
    longest = max(len(example.tokens) for example in pairs.clean)

    def own(pattern: Float[Tensor, "batch query head key"]) -> Tensor:
        return torch.nn.functional.pad(pattern[:, :, head.head], (0, longest - pattern.shape[-1]))

    examples = with_every_name(pairs.clean, pairs.corrupt)
    keys = _place(to, examples)
    found = _gathered(engine, pairs, Tap("pattern", head.layer), own, at, corrupt)
    if keys is None:
        return found
    rows = zip(found, examples, strict=True)
    return torch.stack([weights[..., list(keys.of(each))].sum(-1) for weights, each in rows])


def texts(examples: Sequence[Example], encoding: Encoding) -> list[str]:
    return [encoding.written(each.prompt) for each in examples]


def span_names(examples: Sequence[Example]) -> list[str]:
    return list(dict.fromkeys(name for each in examples for name, tokens in each.spans if tokens))


def _own_place(sites: Sequence[Site], at: str | int | None) -> str | None:
    """The place that the edges' own names give, if they give one."""
    own = {site.at if isinstance(site, Edge) else None for site in sites}
    if len(own) > 1:
        raise InputError(
            "sites that are patched together must all be at one place; "
            "to cut edges at several, score a circuit without them"
        )
    (place,) = own
    if place is not None and at not in (None, place):
        raise InputError(f"{sites[0]} has a place of its own, so it cannot be patched at {at!r}")
    return place


def _at_a_circuits_place(place: str, examples: Sequence[Example]) -> list[Example]:
    """Each with one span: the tokens that an edge at this place has in a circuit."""
    examples = list(map(divided, examples))
    if place not in (known := span_names(examples)):
        raise unknown_name("place", place, known)
    return [replace(x, spans=((_THERE, dict(x.spans).get(place, ())),)) for x in examples]


def _place(at: str | int | None, examples: Sequence[Example]) -> Place | None:
    if at is None:
        return None
    place = Place.parse(at, span_names(examples))
    if not any(map(place.of, examples)):
        raise InputError(f"no prompt has a token at {at!r}")
    return place


def _gathered(
    engine: Engine,
    pairs: ScoredPairs,
    tap: Tap,
    own: Callable[[Tensor], Tensor],
    at: str | int | None,
    corrupt: bool,
) -> Float[Tensor, "example ..."]:
    """`own` picks what is wanted out of a batch's activation."""
    examples = with_every_name(pairs.clean, pairs.corrupt)
    place, rows = _place(at, examples), dict[int, Tensor]()
    run = pairs.corrupt if corrupt else pairs.clean
    for batch, found in engine.observe(run, [tap], 0, lambda batch, _, values: own(values)):
        for row, values in zip(batch.rows, found[tap].float().cpu(), strict=True):
            values = values[: len(run[row].tokens)]
            rows[row] = values if place is None else values[list(place.of(examples[row]))].mean(0)
    ordered = [rows[row] for row in range(len(run))]
    if place is not None:
        return torch.stack(ordered)
    return pad_sequence(ordered, batch_first=True, padding_value=torch.nan)
