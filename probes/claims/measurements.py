"""`measurements.json`, which keeps the probes' part of the evidence, since that is slow."""

import ast
import gc
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

from circuits import ARTIFACTS
from circuits.support.files import require_writable, write_files
from circuits.support.json_text import to_json
from circuits.support.progress import Progress
from probes.claims import measuring
from probes.claims.architectures import PAPER_SIZES
from probes.claims.dynamics import exact_runs
from probes.claims.evidence import TABLE_1, Evidence, SweptRun, read_json
from probes.claims.measuring import Measured
from probes.claims.parity import SHIPPED, paper_runs

FILE, FORMAT = "measurements.json", 1
SIZES, PYTHIA = "sizes", "pythia"
_WEIGHTS = "model.safetensors"
_ROOT = Path(__file__).parents[2]
_UNUSED = (
    "circuits/pairs",
    "probes/claims",
    "probes/cli",
    "probes/comparison",
    "probes/report",
    "probes/search",
)
"""The folders whose code takes no part in a measurement, but for `measuring.py`."""


def gather(
    runs: list[SweptRun], sweep: Path, keep_in: Path, again: bool, device: str, progress: Progress
) -> Measured:
    """Measure whatever this code has not yet measured on these weights, saving as it goes."""
    code, paths = code_digest(), [] if again else [keep_in / FILE, sweep / FILE]
    files = (read_json(path, FORMAT, "measured") for path in paths if path.exists())
    stored: Measured = next((each["measured"] for each in files if each.get("code") == code), {})
    evidence = Evidence(runs)
    wanted: dict[str, tuple[Path | None, Callable[[str, str], Measured]]] = {
        PYTHIA: (None, measuring.pythia),
        SHIPPED: (ARTIFACTS / "parity", measuring.parity),
    }
    measure: Callable[[str, str], Measured]
    for chosen, measure, suffix in (
        (evidence.select(TABLE_1), measuring.counter, ""),
        (exact_runs(evidence), measuring.program, measuring.AS_PROGRAM),
        (evidence.counters("transformer", endian="little"), measuring.verified, ""),
        (paper_runs(evidence), measuring.parity, ""),
    ):
        for each in (each for each in chosen if (each.folder / _WEIGHTS).exists()):
            wanted[each.name + suffix] = each.folder.absolute(), measure
    marks = {name: _fingerprint(folder) for name, (folder, _) in wanted.items()}
    found = {k: x for k, x in stored.items() if x.get("weights") == marks.get(k, x.get("weights"))}
    missing = [name for name in wanted if name not in found]
    sized = PAPER_SIZES.keys() <= found.get(SIZES, {}).keys()
    if missing or not sized:
        require_writable(keep_in, [FILE])

    def keep(name: str, measured: Measured) -> None:
        found[name] = {"weights": marks.get(name), **measured}
        contents = {"format": FORMAT, "code": code, "measured": found}
        write_files(keep_in, {FILE: f"{to_json(contents)}\n".encode()})

    if not sized:
        keep(SIZES, measuring.sizes(PAPER_SIZES))
    for name in missing:
        progress.step(f"measuring {name}", 1 / len(missing))
        folder, measure = wanted[name]
        keep(name, measure(str(folder or "pythia-160m"), device))
        gc.collect()  # a model with hooks refers to itself, so it would outlive its last use
        progress.update(1)
    return found


def measuring_files() -> list[Path]:
    every = (path for name in ("circuits", "probes") for path in (_ROOT / name).rglob("*.py"))
    used = (x for x in every if not any(x.is_relative_to(_ROOT / name) for name in _UNUSED))
    return [*used, Path(measuring.__file__)]


def code_digest() -> str:
    """Of the source that measures, whatever its comments, docstrings and line breaks."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(_ROOT).parts for path in measuring_files()):
        tree = ast.parse(_ROOT.joinpath(*name).read_bytes())
        digest.update(ascii((name, [*_syntax(tree)])).encode())
    return digest.hexdigest()


def _syntax(node: object) -> Iterator[object]:
    """Unlike `ast.dump`, it leaves out the empty fields that each version of Python adds."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):  # a docstring
        return
    if isinstance(node, list):
        for member in node:
            yield from _syntax(member)
    elif isinstance(node, ast.AST):
        fields = ((name, [*_syntax(x)]) for name, x in ast.iter_fields(node) if x is not None)
        yield type(node).__name__, [(name, parts) for name, parts in fields if parts]
    else:
        yield node


def _fingerprint(folder: Path | None) -> str | None:
    return None if folder is None else hashlib.sha256((folder / _WEIGHTS).read_bytes()).hexdigest()
