"""`python -m probes.verify`: count the states on which a small model is wrong."""

import sys
from collections.abc import Sequence

from circuits.commands import run_command
from circuits.files import require_writable, write_files
from circuits.text import inert
from probes.core.storage import default_folder, to_json
from probes.verification.settings import VerifySettings

__all__ = ["main"]

RESULTS = "results.json"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments. Its exit status is 0 even if the model is wrong."""
    return run_command("probes.verify", VerifySettings, _verify, argv)


def _verify(settings: VerifySettings, command: str) -> None:
    width = f"{settings.bits} bits" if settings.bits else None
    out = settings.out or default_folder(
        settings.model, width, "circuit" if settings.circuit else None, "verify"
    )
    require_writable(out, [RESULTS])
    # The libraries take seconds to import, which `--help` should not pay.
    from circuits.progress import show_progress, waiting

    with waiting("loading the model"):
        from circuits.models.loading import load_subject, require_small
        from probes.report.verification import verification_lines
        from probes.verification.run import run_verification, task_to_verify

        require_small(settings.model)
        subject = load_subject(settings.model, bits=settings.bits, device=settings.device)
        task = task_to_verify(subject, settings)
    with show_progress() as progress:
        results = run_verification(subject, task, settings, command, progress)
    write_files(out, {RESULTS: f"{to_json(results)}\n".encode()})
    print(*verification_lines(results), inert(f"results: {out / RESULTS}"), sep="\n")


if __name__ == "__main__":
    sys.exit(main())
