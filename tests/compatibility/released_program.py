"""A program written against the first release: its whole public API, and every flag.

It imports nothing internal, and works in the current folder, on the files that `store.py` puts
there. Do not change what it does: it stands for the scripts that people already have.
"""

import importlib
from pathlib import Path

import circuits
import probes

STUDY = "--seed 3 --device cpu"
BUILT = f"--model counter-built --task counter --bits 4 --endian big --numbers 2 {STUDY}"
TINY = f"--model tiny {STUDY} --examples 8"
COLUMNS = "--clean-column a --corrupt-column b --answer-column c --wrong-answer-column d"
TRAIN = (
    "trainers.train --task counter --arch transformer --recipe counting-paper --seed 1 "
    "--device cpu --engine fast --width 8 --layers 2 --heads 2 --positions rope --bits 4 "
    "--endian little --numbers 3 --sampling mixed --curriculum 5 --loss-on all --train-share 0.6 "
    "--steps 30 --batch-size 4 --learning-rate 0.01 --weight-decay 0.1 --beta2 0.9 "
    "--schedule linear --warmup 0.1 --checkpoint-every 10 --snapshot-every 30 --eval-every 15"
)

STORED = {
    "circuit": f"probes.circuit {BUILT} --sampling stratified --target-bit 2 --examples 32 "
    "--ablation mean --target 0.95 --no-keep-mlps --path-patching --engine fast",
    "scan": f"probes.scan {BUILT} --sampling uniform --target-bit 2 --examples 12 --offset 5 "
    "--denoise --residual --ablation mean,resample,zero --sets lookup=L0H0,L0H1 L1MLP "
    "--circuit circuit/circuit.json --table-prompts 64 --bases 8 --engine fast",
    "pairs": f"probes.scan {TINY} --pairs pairs.csv {COLUMNS} --bos --no-literal-answers",
    "pairs-circuit": f"probes.circuit {TINY} --pairs pairs.csv {COLUMNS} --no-bos "
    "--literal-answers --ablation zero --keep-mlps --no-path-patching --engine plain",
    "verification": "probes.verify --model counter-built --bits 4 --max-states 16 --samples 100 "
    f"{STUDY} --circuit circuit/circuit.json --engine plain",
    "finished": TRAIN,
    "finished-verification": "probes.verify --model finished --max-states 8 --samples 100",
}
"""By the folder that each writes. What the release wrote there is in `released.tar.xz`."""

SWEEP = "trainers.sweep --grid grid.toml --out sweep --workers 1 --device cpu"

_PATCHING = f"probes.scan {TINY} --probes patching"
_SMALL = "trainers.train --width 8 --layers 1 --batch-size 4 --arch gru"
OTHERS = {
    "addition": f"{_PATCHING} --task addition --digits 2",
    "induction": f"{_PATCHING} --task induction --length 3",
    "trained-modular": f"{_SMALL} --task modular --modulus 3 --train-size 4 --epochs 1",
    "quick": "trainers.sweep --preset quick --only *gru* --dry-run",
}

REFUSED = {
    "probes.scan --model counter --revision main": "--revision",
    "probes.circuit --model counter --revision main": "--revision",
    "probes.circuit --model counter --answer-tokenizer tiny": "need --pairs",
    "probes.scan --model counter --answer-tokenizer tiny": "need --pairs",
    "probes.scan --model counter --modulus 5": "does not apply",
    "probes.circuit --model counter --digits 2 --modulus 5 --length 3": "not apply",
    "trainers.train --task counter --digits 2 --length 3": "does not apply",
    "trainers.sweep --preset quick --workers 1 --scheduler tcp://127.0.0.1:8786": "has its own",
    "probes.claims --sweep missing --measure --device cpu": "is not a folder",
}
"""Flags that would need a network or minutes. They are parsed, and refused with these words."""


def command(line, out=None):
    """Run a line such as `probes.scan --model counter`, and return its exit status."""
    module, *flags = line.split()
    return importlib.import_module(module).main([*flags, *(["--out", out] if out else [])])


class Copying(circuits.TextTask):
    name = "copying"

    def pair(self, rng):
        first, second, filler = (f" {letter}" for letter in rng.permutation(list("abcdef"))[:3])

        def prompt(letter):
            return circuits.Prompt([letter, filler, " ="], letter, [0], {"early": letter < " d"})

        return prompt(first), prompt(second)


def from_python():
    """Write a scan to each of the folders that it returns."""
    built = circuits.load_model("counter-built", bits=4, revision=None, device="cpu")
    rows = [{"clean": f" {x}", "corrupt": " z", "answer": x, "wrong_answer": "z"} for x in "abc"]
    tiny = circuits.load_model("tiny")
    found = {
        "in-memory": probes.run(
            built, "counter", probes=["ablation"], examples=8, seed=1, bits=4, ablation=["zero"]
        ),
        "own-task": probes.run(tiny, Copying(), probes="diagonal", examples=8, progress=True),
        "own-rows": probes.run(tiny, pairs=rows, probes="patching", bos=False),
    }
    for folder, results in found.items():
        results.save(folder)
        assert dict(probes.Results.load(Path(folder) / "results.json")) == dict(results)
        assert results.to_dataframe().index[0] == "L0H0"
    try:
        circuits.load_model("counter-built", bits=1)
    except circuits.InputError:
        return list(found)
    raise AssertionError("a counter of one bit was not refused")
