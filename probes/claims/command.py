"""The command's flags and its steps. This imports nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from circuits import ARTIFACTS, InputError
from circuits.commands import run_command
from circuits.support.files import locked
from circuits.support.json_text import to_json
from circuits.support.outputs import OutputFolder
from circuits.support.text import say

CLAIMS, PAGE = "claims.json", "claims.md"


@dataclass(frozen=True)
class ClaimsSettings:
    """Give each claim of the two papers a verdict, from a sweep's runs and the probes."""

    out: Path = Path("scans/claims")
    """The folder for claims.json, claims.md and the figures."""
    overwrite: bool = False
    """Replace the earlier output in that folder, rather than moving it to a subfolder."""
    sweep: Path | None = None
    """The folder of a trainers.sweep. Unset: the shipped results of the cpu preset."""
    measure: bool = False
    """Run the probes again, even where the sweep's measurements.json holds their results."""
    device: str = "auto"
    """For the probes: cpu, cuda or cuda:N. auto takes a GPU if there is one."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments. Its exit status is 0 whatever the verdicts."""
    return run_command("probes.claims", ClaimsSettings, _claims, argv)


def _claims(settings: ClaimsSettings, command: str) -> None:
    if settings.sweep is not None and not settings.sweep.is_dir():
        raise InputError(f"--sweep {settings.sweep} is not a folder")
    with locked(settings.out, [CLAIMS, PAGE]):
        _judge_and_write(settings)


def _judge_and_write(settings: ClaimsSettings) -> None:
    from circuits.support.devices import pick_device
    from circuits.support.progress import show_progress
    from probes.claims import adder, adder_record, measurements
    from probes.claims.evidence import Evidence, read_json, read_runs
    from probes.claims.figures import draw_figures
    from probes.claims.page import judge_all, render_claims, tally

    pick_device(settings.device)
    sweep = settings.sweep or ARTIFACTS / "replication"
    runs = read_runs(sweep)
    # The shipped results may be inside an installed package, which is never written to.
    keep_in = settings.sweep or settings.out
    with show_progress() as progress:
        measured = measurements.gather(
            runs, sweep, keep_in, settings.measure, settings.device, progress
        )
    study = read_json(ARTIFACTS / "adder.json", adder_record.FORMAT, "runs")
    evidence = Evidence(runs, measured | {adder.KEY: study["runs"]})
    claims, files = judge_all(evidence), draw_figures(evidence)
    files[PAGE] = render_claims(claims, len(runs), list(files)).encode()
    files[CLAIMS] = f"{to_json(claims)}\n".encode()
    for note in OutputFolder(settings.out, overwrite=settings.overwrite).write(files):
        say(note)

    for claim in claims:
        say(f"{claim['verdict']:<15} {claim['id']}")
    say("the papers' claims: " + ", ".join(f"{n} {each}" for each, n in tally(claims).items()))
    say(f"page: {settings.out / PAGE}")
