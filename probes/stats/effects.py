"""A table of effects, and the rule for *naming* one: significant, and large enough to matter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from probes.records import IfAny, Inline
from probes.stats import statistics
from probes.stats.samples import Sample
from probes.stats.statistics import Estimate

GAP_SHARE = 0.05


def naming_threshold(gap: Sample, floor: float) -> float:
    """The smallest effect worth naming, given each pair's clean-to-corrupt gap."""
    return max(floor, GAP_SHARE * abs(float(gap.mean)))


@dataclass(frozen=True)
class Effect:
    estimate: Inline[Estimate]
    p: float
    q: float
    """`p`, adjusted for the false-discovery rate across the table."""
    named: bool
    per_example: Float[np.ndarray, "draw"]
    normalised: IfAny[Estimate] = None
    """As a share of the gap, if the table has one that is surely not zero."""
    accuracy: IfAny[Estimate] = None
    """With the intervention in force."""
    accuracy_drop: IfAny[float] = None


@dataclass(frozen=True, eq=False)
class EffectTable(Mapping[str, Effect]):
    """The effects of several interventions on the same examples, by name."""

    names: Sequence[str]
    effects: Sample
    """As [intervention, example]."""
    threshold: float
    gap: Sample | None = None
    right: Sample | None = None
    """Whether each example is still answered rightly, as [intervention, example]."""
    right_when_intact: Sample | None = None
    unmeasured: int = 0
    """How many more interventions a screen passed over. They count as tests that found nothing, so
    choosing the others on these same examples makes no false discovery more likely."""

    def __getitem__(self, name: str) -> Effect:
        return self._rows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def named(self) -> list[str]:
        """The named entries, the largest effect first."""
        return [name for name in self.by_size if self[name].named]

    @property
    def by_size(self) -> list[str]:
        return sorted(self, key=lambda name: -abs(self[name].estimate.mean))

    @cached_property
    def _rows(self) -> dict[str, Effect]:
        p, rows = statistics.p_values(self.effects), {}
        adjusted = statistics.q_values(np.concatenate([p, np.ones(self.unmeasured)]))
        for i, (name, q) in enumerate(zip(self.names, adjusted, strict=False)):
            effect, extras = self.effects[i], dict[str, Any]()
            estimate = statistics.mean_estimate(effect)
            if self.gap is not None:
                extras["normalised"] = statistics.ratio_estimate(effect, self.gap)
            if self.right is not None and self.right_when_intact is not None:
                extras["accuracy"] = statistics.proportion(self.right[i])
                extras["accuracy_drop"] = float((self.right_when_intact - self.right[i]).mean)
            named = bool(q <= statistics.ALPHA and abs(estimate.mean) >= self.threshold)
            rows[name] = Effect(
                estimate, float(p[i]), float(q), named, effect.per_example, **extras
            )
        return rows
