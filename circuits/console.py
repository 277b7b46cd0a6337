"""`circuit-probes`: list the commands, or run one. Each is imported only when it is chosen."""

import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import NamedTuple

from circuits.support.errors import unknown_name
from circuits.support.text import note

PROGRAM = "circuit-probes"


class Command(NamedTuple):
    module: str
    summary: str
    example: str
    """Its flags."""


COMMANDS = {
    "scan": Command(
        "probes.scan",
        "Measure which heads and MLPs matter for a task",
        "--model pythia-70m --pairs my-prompts.csv --by-position",
    ),
    "circuit": Command(
        "probes.circuit",
        "Find a small circuit that does a task, and test it",
        "--model gpt2 --pairs my-prompts.csv --size 256",
    ),
    "compare": Command(
        "probes.compare",
        "Run one study on several models, seeds or snapshots",
        "--models pythia-70m pythia-160m --pairs my-prompts.csv --out scans/sizes",
    ),
    "verify": Command(
        "probes.verify",
        "Check a model, or its circuit, on every possible input",
        "--model counter",
    ),
    "decompile": Command(
        "probes.decompile",
        "Write a small transformer out as a program, and check it",
        "--model counter",
    ),
    "train": Command(
        "trainers.train",
        "Train a small model on a task",
        "--task counter --out runs/counter",
    ),
    "sweep": Command(
        "trainers.sweep",
        "Train a grid of models",
        "--preset quick --out runs/quick",
    ),
    "claims": Command(
        "probes.claims",
        "Judge the claims of the two papers that the probes come from",
        "--out scans/claims",
    ),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that the first argument names, and return its exit status."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in COMMANDS:
        return import_module(COMMANDS[name].module).main(arguments)
    if name == "--version":
        print(PROGRAM, metadata.version(PROGRAM))
    elif name in ("-h", "--help", "help"):
        print(_listing())
    else:
        note(f"error: {unknown_name('command', name, COMMANDS)}")
        return 2
    return 0


def _listing() -> str:
    lines = [f"usage: {PROGRAM} COMMAND [FLAGS]", ""]
    lines += [f"  {name:11}{command.summary}" for name, command in COMMANDS.items()]
    lines += ["", f"{PROGRAM} COMMAND --help lists that command's flags.", "", "Example:"]
    return "\n".join([*lines, f"  {PROGRAM} circuit --model counter-built"])
