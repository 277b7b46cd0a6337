"""The baselines that are kept for reuse: for all runners together, and within one limit."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from weakref import WeakKeyDictionary

from probes.engine.edges.baseline import Baseline


@dataclass
class _Entry:
    asked: int = -1
    """When it was last asked for."""
    baseline: Baseline | None = None
    bytes: int = 0


class KeptBaselines:
    """A runner goes round its batches, so dropping the oldest for each new one would serve none.

    One is dropped only for another that was asked for twice in the meantime, or with its runner.
    """

    def __init__(self) -> None:
        self._entries, self._clock = WeakKeyDictionary[object, dict[int, _Entry]](), count()

    def get(self, runner: object, batch: int, make: Callable[[], Baseline], limit: int) -> Baseline:
        """`limit` is in bytes."""
        entry = self._entries.setdefault(runner, {}).setdefault(batch, _Entry())
        before, entry.asked = entry.asked, next(self._clock)
        if entry.baseline is not None:
            return entry.baseline
        made = make()
        if self._make_room(limit - made.bytes, idle_since=before):
            entry.baseline, entry.bytes = made, made.bytes
        return made

    def forget(self) -> None:
        self._entries.clear()

    def _make_room(self, most: int, idle_since: int) -> bool:
        """Whether what is kept could be brought down to `most` bytes."""
        kept = [entry for own in self._entries.values() for entry in own.values() if entry.bytes]
        excess = sum(entry.bytes for entry in kept) - most
        for entry in sorted(kept, key=lambda entry: entry.asked):
            if excess <= 0 or entry.asked > idle_since:
                break
            excess, entry.baseline, entry.bytes = excess - entry.bytes, None, 0
        return excess <= 0
