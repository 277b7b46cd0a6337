"""Whole commands, each in a process of its own, with the model already downloaded."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import probes
from circuits import ARTIFACTS
from circuits.support.progress import Progress
from probes.pipelines.scan import run_scan
from probes.study.opening import Arguments
from probes.study.options import ModelOptions, ScanOptions, StudyOptions
from probes.study.study import Study
from tests.benchmarks.measuring import Timed, figures
from tests.benchmarks.models import SMOLLM2

# A child's `ru_maxrss` starts from its parent's, so it has to read its own peak.
_CHILD = """
import json, sys, time
from importlib import import_module
status = import_module(sys.argv[1]).main(sys.argv[2:])
from tests.benchmarks.measuring import peak_bytes
print(json.dumps([time.process_time(), peak_bytes()]))
sys.exit(status)
"""


def scan(bench, model, flags="", *more):
    return command(bench, "scan", model, *flags.split(), *more)


def command(bench, name, model, *flags):
    words = [
        f"probes.{name}",
        "--model",
        bench.source(model),
        "--device",
        str(bench.device),
        *flags,
    ]
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", _CHILD, *words, "--out", out], capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
    if done.returncode:
        raise SystemExit(f"{' '.join(words)} failed: {done.stderr[-500:]}")
    return Timed(None, seconds, *json.loads(done.stdout.splitlines()[-1]))


def default(bench):
    yield f"pythia-160m {figures(scan(bench, 'pythia-160m'))}"


class _Stopwatch(Progress):
    def __init__(self):
        super().__init__()
        self.starts = {"loading and checking": time.process_time()}

    def step(self, name, share=1):
        super().step(name, share)
        self.starts[name.split("] ")[-1]] = time.process_time()


def steps(bench, model="pythia-160m"):
    """Where the default scan's CPU time goes, leaving out imports and files."""
    options = ScanOptions(StudyOptions(ModelOptions(bench.source(model), device=str(bench.device))))
    watch = _Stopwatch()
    run_scan(Study.from_options(options.study, Arguments()), options, progress=watch)
    spent = np.diff([*watch.starts.values(), time.process_time()])
    shares = (f"{name} {x / spent.sum():.0%}" for name, x in zip(watch.starts, spent, strict=True))
    yield f"{model}, {spent.sum():.3g} CPU-s: {', '.join(shares)}"


def adder(bench):
    flags = "--prompt-format compact --probes diagonal,patching --screen 40 --no-control"
    yield f"SmolLM2-360M {figures(scan(bench, SMOLLM2, flags))}"


def smollm2(bench):
    """The batches of `adder`, and so about its memory, with a tenth of its screen."""
    flags = "--prompt-format compact --probes diagonal,patching --screen 4 --no-control"
    yield f"SmolLM2-360M {figures(scan(bench, SMOLLM2, flags))}"


def scaling(bench, model):
    few, many = scan(bench, model), scan(bench, model, "--examples 320")
    yield f"{model} with 32 examples {figures(few)}; with 320 {figures(many)}"
    more = many.peak_bytes / few.peak_bytes - 1
    yield f"{many.seconds / few.seconds:.1f} times the time, and {more:+.0%} in memory"


def large(bench, examples):
    found = scan(bench, "pythia-410m", f"--examples {examples}")
    yield f"pythia-410m with {examples} examples {figures(found)}"


def one_copy(bench, model):
    """Peak memory against the size of the weights."""
    flags = "--probes diagonal,patching --examples 4 --screen 4 --no-control --dtype bfloat16"
    found = scan(bench, model, flags)
    weights = sum(file.stat().st_size for file in Path(bench.source(model)).glob("*.safetensors"))
    yield f"{figures(found)}, for {weights / 1e9:.2f} GB of weights"


def long_prompts(bench):
    """The diagonal probe on two prompts of 2,000 tokens, which share none at the start."""
    with tempfile.NamedTemporaryFile("w", suffix=".csv", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["clean", "corrupt", "answer", "wrong_answer"])
        for seed in (0, 1):
            digits = " ".join(
                map(str, [seed, *np.random.default_rng(seed).integers(10, size=1997)])
            )
            rows.writerow([f"{digits} 1 =", f"{digits} 2 =", " 1", " 2"])
        file.flush()
        found = scan(bench, "pythia-70m", "--probes diagonal --no-control --pairs", file.name)
    yield f"pythia-70m {figures(found)}"


def half_precision(bench, model):
    """Every head's patching effect on 16 indirect-object pairs, against fp32's."""

    def effects(dtype):
        study = {"pairs": ARTIFACTS / "ioi.csv", "examples": 16, "probes": "patching"}
        found = probes.run(bench.load(model, dtype=dtype), control=False, **study)
        table = found["probes"]["patching"]["components"]
        heads = {name: row["mean"] for name, row in table.items() if "H" in name}
        return np.array(list(heads.values())), set(found["probes"]["patching"]["named"]), found

    exact, named, _ = effects("float32")
    half, also_named, found = effects("bfloat16")
    yield (
        f"{model} in bfloat16: head effects of up to {np.abs(exact).max():.2f} logits move by at "
        f"most {np.abs(half - exact).max():.3f}; the measured noise is "
        f"{found['run']['rounding_noise']:.3f}; it names {len(named & also_named)} of fp32's "
        f"{len(named)} components, and {len(also_named - named)} others"
    )
