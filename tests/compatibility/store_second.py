"""Make `second_release.tar.xz`: each kind of result, as commit 3759643 stored it.

git worktree add ../released 3759643
PYTHONPATH=../released python tests/compatibility/store_second.py
"""

import contextlib
import importlib
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support import save_tiny_checkpoint

ARCHIVE = Path(__file__).absolute().with_name("second_release.tar.xz")
BUILT = "--model counter-built --bits 4"
PAIRS = "--model tiny --pairs pairs.csv --group-by kind"
STORED = {
    "scan": f"probes.scan {PAIRS} --by-position --residual --neurons L0N1 --sets both=L0H0,L1MLP",
    "counter-scan": f"probes.scan {BUILT} --examples 12 --table-prompts 64 --bases 8 --denoise "
    "--compare-metrics",
    "nodes": f"probes.circuit {BUILT} --examples 32",
    "edges": f"probes.circuit {BUILT} --examples 64 --level edges --method eap-ig",
    "exact": f"probes.circuit {BUILT} --examples 16 --exact --method eap-ig",
    "evaluated": f"probes.circuit {BUILT} --examples 64 --evaluate edges/mib.json",
    "no-circuit": f"probes.circuit {PAIRS}",
    "verification": f"probes.verify {BUILT} --circuit edges/circuit.json",
    "comparison": "probes.compare --models counter-built counter --examples 16 "
    "--probes patching,ablation",
}
"""By the folder that each writes."""


def write_inputs():
    save_tiny_checkpoint(Path("tiny"), hidden_size=16, intermediate_size=8)
    rows = [
        f"the {x} is,the {y} is, {x}, {y},{'early' if x < 'g' else 'late'}\n"
        for x, y in zip("abcdefghijkl", "mnopqrstuvwx", strict=True)
    ]
    Path("pairs.csv").write_text("clean,corrupt,answer,wrong_answer,kind\n" + "".join(rows))


def store():
    write_inputs()
    for folder, line in STORED.items():
        module, *flags = line.split()
        assert importlib.import_module(module).main([*flags, "--out", folder]) == 0, line
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for folder in STORED:
            for path in sorted([*Path(folder).glob("[!.]*.json"), *Path(folder).glob("*.csv")]):
                archive.add(path, filter=anonymous)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    sys.path = [str(Path(entry).absolute()) for entry in sys.path]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        store()
