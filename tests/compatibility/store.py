"""Make `released.tar.xz`. This imports the released code, and runs with no other.

git worktree add ../released 462f67d
PYTHONPATH=../released python tests/compatibility/store.py
"""

import contextlib
import io
import signal
import sys
import tarfile
import tempfile
import threading
import time
from dataclasses import fields
from pathlib import Path

import released_program as program
from probes.discovery.settings import CircuitSettings
from probes.settings import ScanSettings
from probes.verification.settings import VerifySettings

from probes.claims.command import ClaimsSettings
from tests.support import save_tiny_checkpoint
from trainers.settings import TrainSettings
from trainers.sweeps.settings import SweepSettings

ARCHIVE = Path(__file__).absolute().with_name("released.tar.xz")
COMMANDS = {
    "probes.scan": ScanSettings,
    "probes.circuit": CircuitSettings,
    "probes.verify": VerifySettings,
    "probes.claims": ClaimsSettings,
    "trainers.train": TrainSettings,
    "trainers.sweep": SweepSettings,
}
GRID = """\
format = 1

[defaults]
task = "counter"
bits = 4
width = 8
batch-size = 4
steps = 2

[[grid]]
name = "small"
arch = ["lstm", "gru"]
weight_decay = 0
"""


def write_inputs():
    save_tiny_checkpoint(Path("tiny"), hidden_size=16, intermediate_size=8)
    rows = [
        f"{'so ' * (i % 3)}the {x} is,{'so ' * (i % 3)}the {y} is, {x}, {y}\n"
        for i, (x, y) in enumerate(zip("abcdefghijkl", "mnopqrstuvwx", strict=True))
    ]
    Path("pairs.csv").write_text("a,b,c,d\n" + "".join(rows))
    Path("grid.toml").write_text(GRID)


def press_ctrl_c():
    while not Path("stopped/checkpoints/step-10.safetensors").exists():
        time.sleep(0.001)
    signal.raise_signal(signal.SIGINT)


def require_every_flag():
    """Each command's flags are used with it."""
    lines = [*program.STORED.values(), *program.OTHERS.values(), *program.REFUSED, program.SWEEP]
    for module, flags in COMMANDS.items():
        used = {word for line in lines if line.startswith(module) for word in line.split()}
        for name in (field.name.replace("_", "-") for field in fields(flags)):
            assert name == "out" or used & {f"--{name}", f"--no-{name}"}, (module, name)


def anonymous(member):
    """Leave out the owner, the time and what no command reads."""
    if member.name.endswith((".html", ".png", ".lock")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def store():
    require_every_flag()
    write_inputs()
    for folder, line in program.STORED.items():
        assert program.command(line, folder) == 0, line
    program.from_python()
    assert program.command(program.SWEEP) == 0
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    assert program.command(program.TRAIN, "stopped") == 1
    assert not Path("stopped/checkpoints/step-30.safetensors").exists()
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=anonymous)

    for folder, line in program.OTHERS.items():
        assert program.command(line, folder) == 0, line
    for line, words in program.REFUSED.items():
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            assert program.command(line, "refused") == 2, line
        assert words in errors.getvalue(), errors.getvalue()


if __name__ == "__main__":
    sys.path = [str(Path(entry).absolute()) for entry in sys.path]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        store()
