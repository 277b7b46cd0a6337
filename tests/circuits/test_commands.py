"""What every command shares: refusing a bad flag, and surviving a closed pipe."""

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
    sets: tuple[str, ...] = ()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "--model"),
        ("--model m --zzz\x1b]0;title\x07", "--zzz\\x1b]0;title\\x07"),
        ("--model m --examples many", "'many'"),
        ("--model m --side \x1b[2J", "\\x1b[2J"),
        ("--model m --overwrite --no_overwrite", "give --overwrite or --no-overwrite, not both"),
        ("--model m --sets a --sets=b", "--sets takes a list"),
    ],
)
def test_a_bad_flag_is_named_as_text_and_the_status_is_2(arguments, message, capsys):
    assert run_command("test", Flags, print, arguments.split()) == 2
    said = capsys.readouterr()
    assert message in said.err and said.err.replace("\n", "").isprintable()
    assert not said.out


TALKATIVE = """
import sys
from pathlib import Path
from rich.console import Console
from circuits.commands import run_command
from circuits.support.progress import show_progress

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
