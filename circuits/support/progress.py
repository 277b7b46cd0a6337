"""Progress on stderr: a live bar on a terminal, and an occasional line anywhere else."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from circuits.support.text import note, printable

_LINE_SECONDS = 10


class Progress:
    """Tracks a job's steps and their parts. This shows nothing; `show_progress` does."""

    def __init__(self) -> None:
        self._started = monotonic()
        self._done = 0.0
        self._step, self._step_span, self._span = "", (0.0, 0.0), (0.0, 0.0)

    def step(self, name: str, share: float = 1) -> None:
        """Start a step that is expected to take `share` of the whole job."""
        start = self._step_span[1]
        self._step, self._step_span = name, (start, start + share)
        self._span = start, start + share
        self._parts = 0.0
        self._announce(name)

    def detail(self, name: str, share: float) -> None:
        """Start a part that is expected to take `share` of the current step."""
        start, end = self._step_span
        at = start + self._parts * (end - start)
        self._span, self._parts = (at, min(end, at + share * (end - start))), self._parts + share
        self._announce(f"{self._step}: {name}")

    def update(self, share: float, remark: str = "") -> None:
        """Say what share of the current step or part is done."""
        start, end = self._span
        self._done = min(1, max(self._done, start + share * (end - start)))
        if self._done > 1e-6:
            seconds = round((monotonic() - self._started) * (1 - self._done) / self._done)
            left = str(timedelta(seconds=seconds)).removeprefix("0:")
            self._show(self._done, f"about {left} left" + (f", {remark}" if remark else ""))

    def _announce(self, label: str) -> None:
        pass

    def _show(self, done: float, text: str) -> None:
        pass


class PartOf(Progress):
    """A job that is `share` of a larger one, on whose display its steps appear after `prefix`."""

    def __init__(self, whole: Progress, prefix: str, share: float) -> None:
        super().__init__()
        self._whole, self._prefix, self._share = whole, prefix, share

    def step(self, name: str, share: float = 1) -> None:
        self._whole.step(self._prefix + name, share * self._share)

    def detail(self, name: str, share: float) -> None:
        self._whole.detail(name, share)

    def update(self, share: float, remark: str = "") -> None:
        self._whole.update(share, remark)


class _Bar(Progress):
    def __init__(self, bar: bars.Progress) -> None:
        super().__init__()
        self._bar, self._task = bar, bar.add_task("", total=None, text="")

    def _announce(self, label: str) -> None:
        self._bar.update(self._task, description=printable(label))

    def _show(self, done: float, text: str) -> None:
        self._bar.update(self._task, total=1, completed=done, text=printable(text))


class _Lines(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._due = monotonic() + 3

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
        yield _Lines()
        return
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=None, table_column=Column(min_width=8)),
        bars.TextColumn("{task.fields[text]}", markup=False),
    )
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield _Bar(bar)


@contextmanager
def waiting(label: str, shown: bool = True) -> Iterator[None]:
    """A spinner that leaves no trace, so an error raised inside stands alone on stderr."""
    if not (shown and Console(stderr=True).is_interactive):
        yield
        return
    with show_progress() as progress:
        progress.step(label)
        yield
