"""Progress on stderr: a live bar on a terminal, and an occasional line anywhere else."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, RLock, Thread
from time import monotonic

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from circuits.support.countdown import Countdown
from circuits.support.text import note, printable

_FIRST_LINE_SECONDS, _LINE_SECONDS = 3, 10
_LONG_SECONDS = 60


class Progress:
    """Tracks a job's steps and their parts. This shows nothing; `show_progress` does."""

    def __init__(self) -> None:
        self._countdown, self._lock, self._remark = Countdown(), RLock(), ""
        self._step, self._step_span, self._parts = "", (0.0, 0.0), 0.0
        self._has_forecast = False

    @property
    def rest(self) -> float:
        """The share of the job that no step has taken yet."""
        return max(0, 1 - self._step_span[1])

    def expect(self, seconds: float) -> None:
        """Say how long the steps that have not yet started should take.

        After the first forecast, the clock is the better guide.
        """
        if self._has_forecast:
            return
        self._has_forecast = True
        with self._lock:
            self._countdown.expect(seconds, after=self._step_span[1])
        if seconds >= _LONG_SECONDS:
            self._say(f"this should take about {_roughly(seconds)}")

    def step(self, name: str, share: float = 1) -> None:
        """Start a step that is expected to take `share` of the whole job."""
        start = self._step_span[1]
        self._step, self._step_span, self._parts = name, (start, start + share), 0.0
        self._enter(name, *self._step_span)

    def detail(self, name: str, share: float) -> None:
        """Start a part that is expected to take `share` of the current step."""
        start, end = self._step_span
        shares, self._parts = (self._parts, self._parts + share), self._parts + share
        self._enter(f"{self._step}: {name}", *(start + min(x, 1) * (end - start) for x in shares))

    def update(self, share: float, remark: str = "") -> None:
        """Say what share of the current step or part is done, or of one of its several passes."""
        with self._lock:
            self._countdown.report(share)
            self._remark = remark
            self.refresh()

    def refresh(self) -> None:
        with self._lock:
            if (reading := self._countdown.read()) is not None:
                left = str(timedelta(seconds=round(reading.seconds_left))).removeprefix("0:")
                remark = f", {self._remark}" if self._remark else ""
                self._show(reading.done, f"about {left} left{remark}")

    def _enter(self, label: str, start: float, end: float) -> None:
        with self._lock:
            self._countdown.enter(start, end)
            self._remark = ""
            self._announce(label)

    def _say(self, line: str) -> None:
        pass

    def _announce(self, label: str) -> None:
        pass

    def _show(self, done: float, text: str) -> None:
        pass


def _roughly(seconds: float) -> str:
    minutes = seconds / 60
    if minutes >= 90:
        return f"{round(minutes / 30) / 2:g} hours"
    count = round(minutes) if minutes < 15 else 5 * round(minutes / 5)
    return "a minute" if count == 1 else f"{count} minutes"


class PartOf(Progress):
    """A job that is `share` of a larger one, on whose display its steps appear after `prefix`."""

    def __init__(self, whole: Progress, prefix: str, share: float) -> None:
        super().__init__()
        self._whole, self._prefix, self._share = whole, prefix, share

    def expect(self, seconds: float) -> None:
        """The whole should go at the same pace."""
        self._whole.expect(seconds / (self.rest * self._share) * self._whole.rest)

    def step(self, name: str, share: float = 1) -> None:
        super().step(name, share)  # for `rest`
        self._whole.step(self._prefix + name, share * self._share)

    def detail(self, name: str, share: float) -> None:
        self._whole.detail(name, share)

    def update(self, share: float, remark: str = "") -> None:
        self._whole.update(share, remark)


class _Bar(Progress):
    def __init__(self, bar: bars.Progress) -> None:
        super().__init__()
        self._bar, self._task = bar, bar.add_task("", total=None, text="")

    def _say(self, line: str) -> None:
        self._bar.console.out(line, highlight=False)

    def _announce(self, label: str) -> None:
        self._bar.update(self._task, description=printable(label))

    def _show(self, done: float, text: str) -> None:
        self._bar.update(self._task, total=1, completed=done, text=printable(text))


class _Lines(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._due = monotonic() + _FIRST_LINE_SECONDS

    def _say(self, line: str) -> None:
        note(line)

    def _announce(self, label: str) -> None:
        note(label)

    def _show(self, done: float, text: str) -> None:
        if done < 1 and monotonic() >= self._due:
            note(f"    {done:.0%}, {text}")
            self._due = monotonic() + _LINE_SECONDS


@contextmanager
def show_progress(shown: bool = True) -> Iterator[Progress]:
    if not shown:
        yield Progress()
        return
    console = Console(stderr=True)
    if not console.is_interactive:
        with _ticking(_Lines()) as lines:
            yield lines
        return
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=None, table_column=Column(min_width=8)),
        bars.TextColumn("{task.fields[text]}", markup=False),
    )
    with (
        bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar,
        _ticking(_Bar(bar)) as progress,
    ):
        yield progress


@contextmanager
def _ticking(progress: Progress) -> Iterator[Progress]:
    """The time left counts down even while the job reports nothing."""
    ended = Event()

    def tick() -> None:
        while not ended.wait(1):
            progress.refresh()

    thread = Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield progress
    finally:
        ended.set()
        thread.join()


@contextmanager
def waiting(label: str, shown: bool = True) -> Iterator[None]:
    """A spinner that leaves no trace, so an error raised inside stands alone on stderr."""
    if not (shown and Console(stderr=True).is_interactive):
        yield
        return
    with show_progress() as progress:
        progress.step(label)
        yield
