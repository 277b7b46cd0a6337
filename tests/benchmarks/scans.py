"""Whole scans, each as a command of its own, with the model already downloaded."""

import os
import subprocess
import sys
import tempfile
import time

from circuits.models.hub import locate
from tests.benchmarks.measuring import Timed, figures


def scan(model, *flags):
    return command("scan", model, *flags)


def command(name, model, *flags):
    locate(model)
    with tempfile.TemporaryDirectory() as out:
        words = [sys.executable, "-m", f"probes.{name}", "--model", model, *flags, "--out", out]
        started = time.perf_counter()
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(words)}")
    return Timed(None, time.perf_counter() - started, 1024 * usage.ru_maxrss)


def default():
    yield f"pythia-160m {figures(scan('pythia-160m'))}"


def adder():
    flags = "--no-delimited --probes diagonal,patching --screen 40 --no-control"
    yield f"SmolLM2-360M {figures(scan('HuggingFaceTB/SmolLM2-360M', *flags.split()))}"


def scaling(model):
    few, many = scan(model), scan(model, "--examples", "320")
    yield f"{model} with 32 examples {figures(few)}; with 320 {figures(many)}"
    more = many.peak_bytes / few.peak_bytes - 1
    yield f"{many.seconds / few.seconds:.1f} times the time, and {more:+.0%} in memory"


def large(examples):
    found = scan("pythia-410m", "--examples", str(examples))
    yield f"pythia-410m with {examples} examples {figures(found)}"
