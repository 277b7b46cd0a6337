"""A table of effects, and the rule for *naming* one: significant, and large enough to matter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

import numpy as np

from probes.stats import statistics
from probes.stats.estimates import Effect, Key, by_size
from probes.stats.samples import Sample

GAP_SHARE = 0.05


def naming_threshold(gap: Sample, floor: float) -> float:
    """The smallest effect worth naming, given each pair's clean-to-corrupt gap."""
    return max(floor, GAP_SHARE * abs(float(gap.mean)))


@dataclass(frozen=True, eq=False)
class EffectTable(Mapping[Key, Effect], Generic[Key]):
    """The effects of several interventions on the same examples, by name."""

    names: Sequence[Key]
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

    def __getitem__(self, name: Key) -> Effect:
        return self._rows[name]

    def __iter__(self) -> Iterator[Key]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def named(self) -> list[Key]:
        """The named entries, the largest effect first."""
        return [name for name in by_size(self) if self[name].named]

    @cached_property
    def _rows(self) -> dict[Key, Effect]:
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
            values = effect.per_example.tolist()
            rows[name] = Effect(
                **vars(estimate), named=named, q=q, per_example=values, p=p[i], **extras
            )
        return rows
