"""`python -m probes.circuit`: find a circuit, test it, and write it with its report."""

import sys
from collections.abc import Sequence

from circuits.commands import run_command
from circuits.files import write_files
from probes.cli.launch import launch
from probes.core.circuit_file import FILE, circuit_record
from probes.core.storage import to_json
from probes.discovery.settings import CircuitSettings

__all__ = ["main"]

FILES = (FILE, "report.html", "results.json")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments. Its exit status is 0 even if there is no circuit."""
    return run_command("probes.circuit", CircuitSettings, _circuit, argv)


def _circuit(settings: CircuitSettings, command: str) -> None:
    subject, study, out = launch(
        settings,
        lambda loaded: settings.for_scan(loaded.pretrained),
        settings.out,
        FILES,
        "circuit",
    )
    from circuits.progress import show_progress
    from probes.discovery.pipeline import require_searchable, run_circuit
    from probes.report.circuit import print_circuit, render_circuit

    require_searchable(subject, study)
    with show_progress() as progress:
        results = run_circuit(subject, study, settings, command, progress)
        progress.step("writing the report", 0)
        texts = to_json(circuit_record(results)), render_circuit(results), to_json(results)
        contents = (f"{text}\n".encode(errors="backslashreplace") for text in texts)
        write_files(out, dict(zip(FILES, contents, strict=True)))
    print_circuit(results, out)


if __name__ == "__main__":
    sys.exit(main())
