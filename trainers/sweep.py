"""`python -m trainers.sweep`: train a grid of runs, or go on with one."""

import sys
from collections.abc import Sequence

from circuits.commands import run_command
from circuits.support.errors import Failure
from circuits.support.files import locked, require_writable
from circuits.support.text import say
from trainers.sweeps.grid import read_grid
from trainers.sweeps.settings import TABLE, SweepSettings

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments. Its exit status is 1 if any run failed."""
    return run_command("trainers.sweep", SweepSettings, _sweep, argv)


def _sweep(settings: SweepSettings, command: str) -> None:
    if settings.dry_run:  # which may look on while a sweep is under way
        require_writable(settings.out, [TABLE])
        return _train_grid(settings)
    with locked(settings.out, [TABLE]):
        return _train_grid(settings)


def _train_grid(settings: SweepSettings) -> None:
    cells = read_grid(settings.grid_file(), settings.out)
    # The libraries take seconds to import, which `--help` should not pay.
    from circuits.support.progress import show_progress, waiting
    from trainers.sweeps import cost, local
    from trainers.sweeps.jobs import check_cells
    from trainers.sweeps.table import make_room, recorded_errors, write_table

    chosen = settings.chosen(cells)
    with waiting("checking the grid"):
        here = set() if settings.scheduler else {cell.name for cell in chosen}
        jobs = check_cells(cells, here, settings.device)
    waiting_jobs = [job for job in jobs if job.cell in chosen and not job.finished]
    if settings.scheduler:
        from trainers.sweeps.cluster import Cluster

        pool: Cluster | local.Processes = Cluster(settings.scheduler, settings.out)
    else:
        pool = local.Processes(settings.workers, settings.device, waiting_jobs)
    with waiting("timing a few steps of each model"):
        seconds = cost.estimate(waiting_jobs)
    say(f"{len(chosen)} runs, of which {len(chosen) - len(waiting_jobs)} are finished")
    say(cost.describe(seconds, pool.size))
    if settings.dry_run:
        for job in waiting_jobs:
            say(f"{cost.duration(seconds[job.name]):>12}  {job.name}")
        return

    errors: dict[str, str] = {}
    left_out = {job.name for job in jobs if job.cell not in chosen and not job.finished}
    earlier = {k: x for k, x in recorded_errors(settings.out).items() if k in left_out}
    make_room(settings.out, settings.grid_file(), jobs)
    write_table(settings.out, jobs, earlier)
    try:
        with show_progress() as progress:
            progress.step("training")
            tracker = cost.Tracker(waiting_jobs, seconds)
            for ended in pool.run([job.cell for job in waiting_jobs], settings.device):
                for name, error in ended.items():
                    errors |= {name: error} if error else {}
                    outcome = f"failed: {error}" if error else "done"
                    say(f"{name}: {outcome}")
                    write_table(settings.out, jobs, earlier | errors)
                progress.update(tracker.share(errors))
    except KeyboardInterrupt:
        raise Failure("interrupted; the same command resumes") from None
    finally:
        write_table(settings.out, jobs, earlier | errors)
    say(f"table: {settings.out / TABLE}")
    if errors:
        raise Failure(f"{len(errors)} of {len(chosen)} runs failed; the table gives each cause")


if __name__ == "__main__":
    sys.exit(main())
