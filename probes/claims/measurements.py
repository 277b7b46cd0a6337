"""The probes' part of the evidence. It is slow, so `measurements.json` keeps it."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from circuits.files import require_writable, write_files
from circuits.json_text import to_json
from circuits.models.architecture import Architecture, parameter_count
from circuits.models.loading import ARTIFACTS
from circuits.models.subject import Subject
from circuits.progress import Progress
from circuits.runs import WEIGHTS, read_summary
from probes.api import run, verify_model
from probes.claims.architectures import PAPER_SIZES
from probes.claims.evidence import TABLE_1, Evidence, Run, read_json
from probes.claims.mechanism import TARGET_BITS
from probes.claims.parity import SHIPPED, paper_runs
from probes.output import Results
from probes.results.storage import versions
from probes.study.series import Entry, measure_each, on_device

FILE, FORMAT = "measurements.json", 1
SIZES, PYTHIA = "sizes", "pythia"
_FEW_WRONG = 20
_PACKAGES = [Path(__file__).parents[2] / name for name in ("circuits", "probes")]
_UNUSED = {"cli", "comparison", "report", "search"}
"""The packages' folders whose code takes no part in these measurements."""
Measured = dict[str, Any]


def gather(
    runs: list[Run], sweep: Path, keep_in: Path, again: bool, device: str, progress: Progress
) -> Measured:
    """Measure whatever this code has not yet measured on these weights, saving as it goes."""
    code, paths = code_digest(), [] if again else [sweep / FILE, keep_in / FILE]
    files = (read_json(path, FORMAT, "measured") for path in paths if path.exists())
    stored: Measured = next((each["measured"] for each in files if each.get("code") == code), {})
    evidence = Evidence(runs)
    wanted: dict[str, tuple[Path | None, Callable[[Subject], Measured]]] = {
        PYTHIA: (None, _pythia),
        SHIPPED: (ARTIFACTS / "parity", _parity),
    }
    for chosen, measure in (
        (evidence.select(TABLE_1), _counter),
        (evidence.counters("transformer", endian="little"), _only_verified),
        (paper_runs(evidence), _parity),
    ):
        for each in (each for each in chosen if (each.folder / WEIGHTS).exists()):
            wanted[each.name] = each.folder.absolute(), measure
    marks = {name: _fingerprint(folder) for name, (folder, _) in wanted.items()}
    found = {k: x for k, x in stored.items() if x.get("weights") == marks.get(k, x.get("weights"))}
    missing = [
        Entry(name, str(folder or "pythia-160m"))
        for name, (folder, _) in wanted.items()
        if name not in found
    ]
    if missing or SIZES not in found:
        require_writable(keep_in, [FILE])

    def keep(name: str, measured: Measured) -> None:
        found[name] = {"weights": marks.get(name), **measured}
        contents = {"format": FORMAT, "code": code, "versions": versions(), "measured": found}
        write_files(keep_in, {FILE: f"{to_json(contents)}\n".encode()})

    def measure_one(entry: Entry, model: Subject) -> Measured:
        progress.step(f"measuring {entry.label}", 1 / len(missing))
        return wanted[entry.label][1](model)

    if SIZES not in found:
        keep(SIZES, _sizes())
    for entry, measured in measure_each(missing, on_device(device), measure_one):
        keep(entry.label, measured)
        progress.update(1)
    return found


def code_digest() -> str:
    """Of the source that measures, whatever its line endings and wherever it is installed."""
    digest = hashlib.sha256()
    for package in _PACKAGES:
        for name in sorted(path.relative_to(package).parts for path in package.rglob("*.py")):
            if name[0] not in _UNUSED:
                lines = package.joinpath(*name).read_bytes().splitlines()
                digest.update(repr((name, lines)).encode())
    return digest.hexdigest()


def _fingerprint(folder: Path | None) -> str | None:
    return None if folder is None else hashlib.sha256((folder / WEIGHTS).read_bytes()).hexdigest()


def _sizes() -> Measured:
    found = {}
    for name in PAPER_SIZES:
        kind: Any
        kind, width = name.split("-")
        if kind == "transformer":
            model = Architecture(kind, int(width), 2, 3, 41, heads=4, positions="rope").build()
        else:
            with torch.device("meta"):
                model = Architecture(kind, int(width), 1 + kind.startswith("mamba"), 3, 41).build()
        found[name] = parameter_count(model)
    parity = Architecture("transformer", 64, 4, 17, 256, classes=2, heads=4, positions="learned")
    return found | {"parity": parameter_count(parity.build())}


def _scan(model: Subject, probes: str, **flags: Any) -> Results:
    return run(model, probes=probes, control=False, **flags)


def _brief(table: Mapping[str, Any]) -> Measured:
    keys = ("mean", "low", "high", "named")
    return {name: {key: x[key] for key in keys if key in x} for name, x in table.items()}


def _wrong_states(model: Subject) -> Measured:
    checked = verify_model(model, max_states=1, samples=20_000)
    if checked["wrong"] < _FEW_WRONG:  # only then can a sample pass for perfection
        checked = verify_model(model)
    return {key: checked[key] for key in ("states", "wrong")}


def _only_verified(model: Subject) -> Measured:
    return {"verification": _wrong_states(model)}


def _counter(model: Subject) -> Measured:
    wider = verify_model(model, bits=25, samples=20_000)["by_position"]
    return {
        "verification": _wrong_states(model),
        "wider": [position["accuracy"] for position in wider],
        **probe_counter(model),
    }


def probe_counter(model: Subject) -> Measured:
    """What the probes find inside a trained counter."""
    probes = _scan(model, "diagonal,truth_table")["probes"]
    patched = {k: _scan(model, "patching", target_bit=k)["probes"]["patching"] for k in TARGET_BITS}

    def worst(views: Mapping[str, Any]) -> dict[str, float]:
        return {view: min(cell["mean"] for cell in views[view]) for view in ("before", "after")}

    return {
        "attention": _brief(probes["diagonal"]["components"]),
        "patching": {
            str(k): {
                name: _brief(x["noising"]["components"]) for name, x in found["families"].items()
            }
            for k, found in patched.items()
        },
        "mlps": {
            name: {
                "computes": x["computes"],
                "readable": x["readable"],
                "worst_cell": {k: worst(v) for k, v in x["gates"].items()},
            }
            for name, x in probes["truth_table"]["mlps"].items()
        },
    }


def _parity(model: Subject) -> Measured:
    """At the paper's sizes, except that the edits and the sweep share 1,000 bases."""
    probes = _scan(model, "diagonal,counterfactuals", examples=1000, bases=1000)["probes"]
    checked, digits, edits = (
        verify_model(model),
        probes["diagonal"]["digits"],
        probes["counterfactuals"],
    )
    swept = 10 * edits["sweep"]["prefixes"]
    counts = ("states", "wrong", "odd_called_even", "by_last_digit", "by_length")
    return {
        "fresh": {key: checked[key] for key in counts},
        "length_sweep": {key: checked["length_sweep"][key] for key in counts[:2]},
        "fixed_prefix": {
            "states": swept,
            "wrong": round(swept * (1 - edits["sweep"]["accuracy"]["mean"])),
        },
        "change_rates": _brief({name: x["change_rate"] for name, x in edits["families"].items()}),
        "shares": {
            key: {
                "layers": [x["mean"] for x in digits[key]["layers"].values()],
                "uniform": digits[key]["uniform"],
            }
            for key in ("last_over_digits", "last_three_over_digits")
        },
        "top1_rate": _brief(digits["top1_rate"]["heads"]),
        "dynamics": read_summary(Path(model.name))["dynamics"]["class"],
    }


def _pythia(model: Subject) -> Measured:
    found = {}
    for form, prompt_format in {"delimited": "paper", "undelimited": "compact"}.items():
        results = _scan(model, "diagonal", prompt_format=prompt_format, examples=96)
        found[form] = {
            key: results["behaviour"][key] for key in ("accuracy", "digits_with_own_token")
        }
        if form == "delimited":
            diagonal = results["probes"]["diagonal"]
            usual = diagonal["s_diag"]["offset"]
            profiles = diagonal["offset_profile"]["all_queries"]["components"]
            found[form] |= {
                "attention": _brief(diagonal["components"]),
                "s_diag": {"offset": usual, "heads": {k: x[usual] for k, x in profiles.items()}},
                "best_offset": {
                    name: {"s_diag": max(x[1:]), "offset": x.index(max(x[1:]), 1)}
                    for name, x in profiles.items()
                },
            }
    return found
