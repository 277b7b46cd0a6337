"""Progress on stderr: a live bar on a terminal, and an occasional line anywhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from rich import progress as bars
from rich.console import Console

_LINE_SECONDS = 10


class Progress:
    """Shows nothing. `show_progress` gives one that does."""

    def __init__(self) -> None:
        self._step = ""

    def step(self, name: str) -> None:
        self._step = name
        self._start(name)

    def detail(self, name: str) -> None:
        """A part of the current step, with a bar of its own."""
        self._start(f"{self._step}: {name}")

    def update(self, share: float) -> None:
        """Say what share of the current step or detail is done."""

    def _start(self, label: str) -> None:
        pass


class _Timed(Progress):
    def _start(self, label: str) -> None:
        self._label, self._started = label, monotonic()

    def _time_left(self, share: float) -> str:
        seconds = round((monotonic() - self._started) * (1 - share) / max(share, 1e-9))
        return f"{seconds // 60}:{seconds % 60:02} left"


class _Bar(_Timed):
    def __init__(self, bar: bars.Progress) -> None:
        super().__init__()
        self._bar, self._task = bar, bar.add_task("", total=None, left="")

    def _start(self, label: str) -> None:
        super()._start(label)
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(label, total=None, left="")

    def update(self, share: float) -> None:
        self._bar.update(self._task, total=1, completed=share, left=self._time_left(share))


class _Lines(_Timed):
    def _start(self, label: str) -> None:
        super()._start(label)
        print(label, file=sys.stderr, flush=True)
        self._due = monotonic() + 2

    def update(self, share: float) -> None:
        if share < 1 and monotonic() >= self._due:
            print(f"    {share:.0%}, {self._time_left(share)}", file=sys.stderr, flush=True)
            self._due = monotonic() + _LINE_SECONDS


@contextmanager
def show_progress() -> Iterator[Progress]:
    console = Console(stderr=True)
    if not console.is_interactive:
        yield _Lines()
        return
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=16),
        bars.TextColumn("{task.fields[left]}"),
    )
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield _Bar(bar)


@contextmanager
def waiting(label: str) -> Iterator[None]:
    """A spinner that leaves no trace, so an error raised inside stands alone on stderr."""
    if not Console(stderr=True).is_interactive:
        yield
        return
    with show_progress() as progress:
        progress.step(label)
        yield
