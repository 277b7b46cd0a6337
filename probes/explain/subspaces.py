"""Interchange interventions in trained subspaces: distributed alignment search.

The method is that of Geiger et al. (arXiv 2303.02536). Gradient descent turns an orthonormal basis
until swapping the activations within it makes the frozen model answer as the program would. A basis
may act at the query alone, or there may be one for each distance from the query.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from circuits.tasks.examples import Example, shared_prefix
from probes.engine import Engine
from probes.engine.batches import Batch
from probes.engine.metrics import LOGIT_DIFFERENCE
from probes.engine.readout import Final, Readout
from probes.explain.swaps import DonorRows, Marked, Swapping, SwapSite, swap_rates
from probes.graph.sites import Tap
from probes.results.explanations import (
    Positions,
    Subspace,
    SubspaceControls,
    SubspaceTrial,
    SwapRates,
)

DIMENSIONS = (1, 2, 4, 8)
"""One training serves them all: each swap uses the first few vectors of the basis."""
_STEPS, _BATCH, _RATE = 100, 32, 0.05
_SHARPNESS = 4
"""The loss counts logit differences in units of the model's usual one divided by this."""
_AS_GOOD = 0.01
"""Of the subspaces that are within this of the best accuracy, the smallest is taken."""

Bases = Float[Tensor, "distance width dimension"]


class Candidate(NamedTuple):
    place: SwapSite
    positions: Positions


@dataclass(frozen=True)
class SubspaceSearch:
    swapping: Swapping
    donors: DonorRows
    rng: Generator

    def run(self, engine: Engine, untrained: Engine, candidates: Sequence[Candidate]) -> Subspace:
        """Takes the first candidate that holds on the prompts that train it, or else the best."""
        tried: list[SubspaceTrial] = []
        fitted: list[tuple[float, Candidate, Bases]] = []
        design = self.swapping.design
        on_fit, on_held_out = (
            self.swapping.intact(engine, half, self.donors)
            for half in (design.fit, design.held_out)
        )
        for candidate in candidates:
            bases, rates, trials = self._fit(engine, candidate)
            tried += trials
            fitted.append((np.inf if rates.hold(on_fit) else rates.accuracy.mean, candidate, bases))
            if rates.hold(on_fit):
                break
        _, candidate, bases = max(fitted, key=lambda each: each[0])

        held_out = self._swapper(engine, candidate, design.held_out)
        right, flips = held_out.outcomes(self.donors, bases)
        drawn = _orthonormal(self._random(bases.shape).to(bases))
        by_chance = swap_rates(*held_out.outcomes(self.donors, drawn))
        its_bases = self._fit(untrained, candidate)[0]
        control = self._swapper(untrained, candidate, design.held_out)
        by_untrained = swap_rates(*control.outcomes(self.donors, its_bases))
        rates = swap_rates(right, flips)
        void = rates.voided_by(by_untrained)
        return Subspace(
            **vars(rates),
            site=candidate.place.members,
            positions=candidate.positions,
            dimensions=bases.shape[-1],
            verdict="void" if void else "holds" if rates.hold(on_held_out) else "not found",
            by_cell=self.swapping.by_cell(right),
            controls=SubspaceControls(random_subspace=by_chance, untrained_model=by_untrained),
            tried=tried,
        )

    def _fit(
        self, engine: Engine, candidate: Candidate
    ) -> tuple[Bases, SwapRates, list[SubspaceTrial]]:
        """The fewest dimensions that do about as well as any, and what each number reaches."""
        swapper = self._swapper(engine, candidate, self.swapping.design.fit)
        bases, found = self._train(swapper), {}
        for count in (each for each in DIMENSIONS if each <= bases.shape[-1]):
            found[count] = swap_rates(*swapper.outcomes(self.donors, bases[..., :count]))
        site, positions = candidate.place.members, candidate.positions
        trials = [
            SubspaceTrial(
                site=site, positions=positions, dimensions=n, accuracy=rates.accuracy.mean
            )
            for n, rates in found.items()
        ]
        enough = max(trial.accuracy for trial in trials) - _AS_GOOD
        fewest = next(trial.dimensions for trial in trials if trial.accuracy >= enough)
        return bases[..., :fewest], found[fewest], trials

    def _train(self, swapper: "_Swapper") -> Bases:
        engine, (count, reach, width), rng = swapper.engine, swapper.values.shape, self.rng
        counts = [each for each in DIMENSIONS if each <= width]
        free = self._random((reach, width, counts[-1])).to(engine.device).requires_grad_()
        optimizer = torch.optim.Adam([free], _RATE)
        unit = np.abs(engine.score(swapper.items[: 4 * _BATCH]).metric).mean() / _SHARPNESS + 1e-9
        with torch.enable_grad(), engine.adapter.frozen():
            for step in range(_STEPS):
                optimizer.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / _STEPS))
                rows = rng.integers(count, size=_BATCH)
                donors = self.swapping.donors(rng, rows)
                used = torch.as_tensor(rng.choice(counts, _BATCH), device=engine.device)
                runs = swapper.runs(rows, donors, _orthonormal(free), used)
                margins = torch.cat([readout.terms(final).flatten() for _, readout, final in runs])
                optimizer.zero_grad()
                functional.softplus(-margins / unit).mean().backward()
                optimizer.step()
        return _orthonormal(free.detach())

    def _swapper(self, engine: Engine, candidate: Candidate, items: list[Example]) -> "_Swapper":
        reach, design = 1, self.swapping.design
        if candidate.positions == "all":  # but those at which every prompt is still the same
            every = [*design.fit, *design.held_out]
            first = shared_prefix(item.tokens for item in every)
            reach = max(1, int(design.positions.max()) + 1 - first)
        return _Swapper(engine, self.swapping, items, candidate.place, reach)

    def _random(self, shape: Sequence[int]) -> Bases:
        return torch.tensor(self.rng.normal(size=shape) / shape[1] ** 0.5, dtype=torch.float32)


def _orthonormal(vectors: Bases) -> Bases:
    """The first few vectors span what they did before."""
    return torch.linalg.qr(vectors).Q


class _Swapper:
    """Swaps between prompts at one place, at the `reach` positions that end with the query."""

    def __init__(
        self, engine: Engine, swapping: Swapping, items: list[Example], place: SwapSite, reach: int
    ) -> None:
        self.engine, self.items, self._swapping = engine, items, swapping
        self._place, self._distances = place, torch.arange(reach, device=engine.device)
        found: dict[int, Tensor] = {}
        for batch in self._batches(items):
            values = place.view(engine.activations(batch, [place.tap])[place.tap])
            found |= dict(
                zip(batch.rows, self._by_distance(values, batch, batch.start), strict=True)
            )
        self.values: Float[Tensor, "item distance width"] = torch.stack(
            [found[row] for row in range(len(items))]
        )

    @torch.no_grad()
    def outcomes(self, donors: DonorRows, bases: Bases) -> tuple[Marked, Marked]:
        """Whether the model prefers the program's answer, and whether that is a change."""
        rows = np.arange(len(self.items))
        right = np.zeros(len(rows), bool)
        for batch, readout, final in self.runs(rows, donors, bases):
            right[batch.rows] = (readout.terms(final) > 0).flatten().cpu().numpy()
        return right, self._posed(rows, donors)[1]

    def runs(
        self,
        rows: Int[np.ndarray, "row"],
        donors: DonorRows,
        bases: Bases,
        used: Int[Tensor, "row"] | None = None,
    ) -> Iterator[tuple[Batch, Readout, Final]]:
        """Scored by the program's answers. `used` is how many of the vectors each row swaps."""
        for batch in self._batches(self._posed(rows, donors)[0]):
            gaps = self.values[donors[batch.rows]] - self.values[rows[batch.rows]]
            along = torch.einsum("rpw,pwd->rpd", gaps, bases)
            if used is not None:
                order = torch.arange(bases.shape[-1], device=used.device)
                along = along * (order < used[batch.rows, None, None])
            final = self._run(batch, torch.einsum("rpd,pwd->rpw", along, bases))
            yield batch, Readout(self.engine.unembedding, batch, LOGIT_DIFFERENCE), final

    def _run(self, batch: Batch, moves: Float[Tensor, "row distance width"]) -> Final:
        place, reach = self._place, len(self._distances)
        rows = torch.arange(len(moves), device=moves.device)[:, None]

        def swap(site: Tap, activation: Tensor, positions: Tensor) -> Tensor:
            if site != place.tap:
                return activation
            distances = batch.queries - positions
            inside = (distances >= 0) & (distances < reach)
            cells = rows * reach + distances.clamp(0, reach - 1)
            move = moves.flatten(0, 1).index_select(0, cells.flatten()).unflatten(0, cells.shape)
            return place.moved(activation, (move * inside[..., None])[:, None].to(activation.dtype))

        return self.engine.run(batch, swap, [place.tap])

    def _posed(self, rows: np.ndarray, donors: DonorRows) -> tuple[list[Example], Marked]:
        own, other = ([self.items[row] for row in side] for side in (rows, donors))
        return self._swapping.posed(own, other)

    def _batches(self, items: Sequence[Example]) -> Iterator[Batch]:
        starts = [max(0, item.targets[0].query + 1 - len(self._distances)) for item in items]
        return self.engine.batches(items, starts)

    def _by_distance(
        self, values: Float[Tensor, "row span width"], batch: Batch, start: int
    ) -> Float[Tensor, "row distance width"]:
        places = (batch.queries - start - self._distances).clamp(0)
        return values.take_along_dim(places[..., None], 1).float()
