"""What every command shares: one line for a bad flag, and surviving a closed pipe."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest

import circuits
from circuits.commands import run_command


@dataclass(frozen=True)
class Flags:
    model: str
    examples: int | None = None
    rate: float = 0.1
    side: Literal["near", "far", "left", "right", "back", "top"] | None = None
    overwrite: bool = False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "--model is required"),
        ("--modle m", "unrecognized flag --modle. Did you mean --model?"),
        ("--model m --exmples=3", "unrecognized flag --exmples. Did you mean --examples?"),
        ("--model m --zzz", "unrecognized flag --zzz"),
        ("--model my model", "'model' belongs to no flag; a value that holds spaces needs quotes"),
        ("--model", "--model needs a value"),
        ("--model m --examples many", "--examples must be a whole number, not 'many'"),
        ("--model m --rate=fast", "--rate must be a number, not 'fast'"),
        ("--model m --side x", "--side must be one of back, far, left, near, right, top, not 'x'"),
    ],
)
def test_a_bad_flag_gets_one_line(arguments, message, capsys):
    assert run_command("test", Flags, print, arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {message}") and line.endswith("(see --help)")


TALKATIVE = """
import sys
from pathlib import Path
from rich.console import Console
from circuits.commands import run_command
from circuits.progress import show_progress

def work(out, command):
    with show_progress() as progress:
        progress.step("working")
        Console().print("a table")
        Console(stderr=True).print("a warning")
        print("a line", flush=True)
        out.write_text("results")
    print("a summary that is still in the buffer at the end")

sys.exit(run_command("test", Path, work, sys.argv[1:]))
"""


@pytest.mark.parametrize(("extra", "status"), [([], 0), (["--zzz"], 2)])
def test_a_closed_pipe_costs_no_result_and_changes_no_status(extra, status, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", TALKATIVE, str(tmp_path / "out"), *extra]
    root = Path(circuits.__file__).parents[1]
    done = subprocess.run(command, stdout=writer, stderr=writer, cwd=root, check=False)
    os.close(writer)
    assert (done.returncode, (tmp_path / "out").exists()) == (status, status == 0)
