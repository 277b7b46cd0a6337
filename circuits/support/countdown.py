"""The time left in a job, from the shares that its stretches should take and what they report.

Those shares are rough, and a stretch may make several passes that each report from 0 to 1, or
report nothing. So reports are checked against the clock, and the estimate moves only gradually.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp
from time import monotonic
from typing import NamedTuple

_WEIGHT_OF_FORECAST = 0.1
"""A forecast counts as much as having timed this share of the job."""
_ENOUGH_TO_TRUST = 0.05
"""The share of the job that must have been timed before the clock may overrule a report."""
_MOST_AHEAD = 1.3
"""A pass is not believed to get its stretch done more than this many times as fast as expected."""
_EASING = 0.15
"""The estimate takes this share of the time spent or left, whichever is less, to follow news."""


class Reading(NamedTuple):
    done: float
    seconds_left: float


@dataclass
class _Stretch:
    start: float
    end: float
    """Both are shares of the job."""
    since: float
    expected_seconds: float | None
    reported: float | None = None
    several_passes: bool = False
    done: float = 0.0


class Countdown:
    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._started = self._read_at = clock()
        self._stretch = _Stretch(0, 0, self._started, None)
        self._timed_seconds = self._timed_share = 0.0
        """Of the stretches so far. Their ratio is the pace."""
        self._last: Reading | None = None

    def expect(self, seconds: float, after: float) -> None:
        """The job's share from `after` on should take so long."""
        self.enter(after, after)
        self._timed_share = _WEIGHT_OF_FORECAST
        self._timed_seconds = _WEIGHT_OF_FORECAST * seconds / (1 - after)
        self._last = None

    def enter(self, start: float, end: float) -> None:
        """One that reported nothing says nothing of the pace: it may have been done earlier."""
        now, ended = self._clock(), self._stretch
        if ended.reported is not None and ended.end > ended.start:
            self._timed_seconds += now - ended.since
            self._timed_share += ended.end - ended.start
        expected = None
        if self._timed_share >= _ENOUGH_TO_TRUST:
            expected = (end - start) * self._timed_seconds / self._timed_share
        self._stretch = _Stretch(start, end, now, expected)

    def report(self, share: float) -> None:
        stretch = self._stretch
        if stretch.reported is not None and (share < stretch.reported or stretch.reported >= 1):
            stretch.several_passes = True
        stretch.reported = share

    def read(self) -> Reading | None:
        """None until there is something to go by."""
        now, stretch = self._clock(), self._stretch
        stretch.done = max(stretch.done, self._share_of_stretch(now - stretch.since))
        covered = stretch.done * (stretch.end - stretch.start)
        if (timed := self._timed_share + covered) < 1e-6:
            return None
        pace = (self._timed_seconds + now - stretch.since) / timed
        left, spent, done = pace * max(0, 1 - stretch.start - covered), now - self._started, 0.0
        if self._last is not None:
            passed, done = now - self._read_at, self._last.done
            counted_down = max(0, self._last.seconds_left - passed)
            lag = _EASING * min(spent, max(left, counted_down))
            left += (counted_down - left) * exp(-passed / lag) if lag else 0
        self._last = Reading(max(done, spent / (spent + left) if left else 1), left)
        self._read_at = now
        return self._last

    def _share_of_stretch(self, seconds: float) -> float:
        stretch = self._stretch
        if not stretch.expected_seconds:
            return stretch.reported or 0
        by_the_clock = seconds / stretch.expected_seconds
        if stretch.reported is None or stretch.reported >= 1 or stretch.several_passes:
            return _short_of_one(by_the_clock)
        return min(stretch.reported, _short_of_one(_MOST_AHEAD * by_the_clock))


def _short_of_one(share: float) -> float:
    """Nearly the share itself while that is small, and ever closer to 1 once time is up."""
    return share / (1 + share**3) ** (1 / 3)
