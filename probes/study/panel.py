"""A judge for each of several ablations. A circuit is only as good as it is under the worst."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

from circuits.support.errors import Unavailable
from probes.engine import Donors
from probes.graph.sites import Component
from probes.records import Skipped, or_skipped
from probes.results.circuit import FullPerformance
from probes.study.judge import Judge, Kept

AnyJudge = TypeVar("AnyJudge", bound=Judge)


@dataclass(frozen=True)
class Panel(Generic[AnyJudge]):
    """Its judges have the same examples, and number the sites alike."""

    judges: dict[str, AnyJudge]
    skipped: dict[str, Skipped] = field(default_factory=dict)
    """The ablations that were asked for and cannot be used, with the reasons."""

    def __post_init__(self) -> None:
        if not self.judges:
            raise Unavailable(next(iter(self.skipped.values())).skipped)

    @property
    def lead(self) -> AnyJudge:
        """For what any of them could say. Under another prompt, fewer edges count as joined up."""
        return max(self.judges.values(), key=lambda x: isinstance(x.ablator.replacement, Donors))

    @property
    def examples(self) -> int:
        return len(self.lead.ablator.units)

    def with_something_at_stake(self) -> Self:
        """Without the ablations under which even the empty circuit does about as well."""
        checks = {name: or_skipped(x.require_something_at_stake) for name, x in self.judges.items()}
        idle = {name: reason for name, reason in checks.items() if reason}
        return type(self)(
            {k: x for k, x in self.judges.items() if k not in idle}, self.skipped | idle
        )

    def only(self, methods: Collection[str]) -> Self:
        return type(self)({name: x for name, x in self.judges.items() if name in methods})

    def keeping(self, neurons: tuple[Component, ...]) -> Self:
        return type(self)({k: x.keeping(neurons) for k, x in self.judges.items()}, self.skipped)

    def on_at_most(self, count: int | None) -> Self:
        """For a dear measurement. If so few examples cannot show what is at stake, it takes all."""
        if count is None or count >= self.examples:
            return self
        few = {name: judge.on_at_most(count) for name, judge in self.judges.items()}
        if any(or_skipped(judge.require_something_at_stake) for judge in few.values()):
            return self
        return type(self)(few, self.skipped)

    def apart_from(self, few: Self) -> Self:
        """On the examples that `on_at_most` left out of `few`, if it left any."""
        if few.examples == self.examples:
            return self
        rest = {name: judge.apart_from(few.examples) for name, judge in self.judges.items()}
        return type(self)(rest, self.skipped)

    def each(self, circuits: Sequence[Kept]) -> list[dict[str, FullPerformance]]:
        """For each circuit, how it does under each ablation."""
        found = [judge.performances(circuits) for judge in self.judges.values()]
        return [dict(zip(self.judges, each, strict=True)) for each in zip(*found, strict=True)]

    def performances(self, circuits: Sequence[Kept]) -> list[FullPerformance]:
        return [worst(each.values()) for each in self.each(circuits)]

    def checker(self) -> Callable[[Kept, Callable[[FullPerformance], bool]], bool]:
        """Says whether a circuit passes a test under every ablation, running as few as it can."""
        order, known = list(self.judges), dict[tuple[str, bytes], FullPerformance]()

        def passes(circuit: Kept, test: Callable[[FullPerformance], bool]) -> bool:
            for name in order:
                if (key := (name, circuit.tobytes())) not in known:
                    (known[key],) = self.judges[name].performances([circuit])
                if not test(known[key]):
                    order.insert(0, order.pop(order.index(name)))  # it is likely to fail the next
                    return False
            return True

        return passes


def worst(found: Collection[FullPerformance]) -> FullPerformance:
    """Each figure at its worst. For faithfulness, that is the furthest from 1."""
    least_faithful = max(found, key=lambda each: abs(each.faithfulness.mean - 1))
    furthest = min(found, key=lambda each: each.kl_removed.mean)
    return FullPerformance(
        faithfulness=least_faithful.faithfulness,
        metric=least_faithful.metric,
        kl_removed=furthest.kl_removed,
        kl=furthest.kl,
        agreement=min((each.agreement for each in found), key=lambda rate: rate.mean),
        accuracy=min((each.accuracy for each in found), key=lambda rate: rate.mean),
    )
