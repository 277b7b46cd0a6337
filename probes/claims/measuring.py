"""What the claims measure of each model. `model` is a value of `--model`."""

from collections.abc import Iterable, Mapping
from random import Random
from typing import Any

from circuits import load_run, new_model
from probes import Results, decompile_model, run, verify_model

TARGET_BITS = (10, 15)
AS_PROGRAM = " as a program"
"""After a run's name, it names what `program` measured."""
_FEW_WRONG, _FOR_EACH_CARRY = 20, 100
Measured = dict[str, Any]


def sizes(names: Iterable[str]) -> Measured:
    """How many parameters the parity model has, and counters with names such as `lstm-64`."""

    def count(kind: str, **shape: Any) -> int:
        weights = new_model(kind, **shape).parameters()
        return sum(weight.numel() for weight in weights if weight.requires_grad)

    found = {}
    for name in names:
        kind, width = name.split("-")
        layers = 1 if kind in ("lstm", "gru") else 2
        found[name] = count(kind, width=int(width), layers=layers, vocabulary=3, context=41)
    shape = {"width": 64, "layers": 4, "vocabulary": 17, "context": 256, "classes": 2}
    return found | {"parity": count("transformer", positions="learned", **shape)}


def _scan(model: str, device: str, probes: str, **flags: Any) -> Results:
    return run(model, device=device, probes=probes, control=False, **flags)


def _brief(table: Mapping[str, Any]) -> Measured:
    keys = ("mean", "low", "high", "named")
    return {name: {key: x[key] for key in keys if key in x} for name, x in table.items()}


def verified(model: str, device: str) -> Measured:
    checked = verify_model(model, device=device, max_states=1, samples=20_000)
    if checked["wrong"] < _FEW_WRONG:  # only then can a sample pass for perfection
        checked = verify_model(model, device=device)
    counts = {key: checked[key] for key in ("states", "wrong")}
    return {"versions": checked["run"]["versions"], "verification": counts}


def counter(model: str, device: str) -> Measured:
    wider = verify_model(model, device=device, bits=25, samples=20_000)["by_position"]
    return {
        **verified(model, device),
        "wider": [position["accuracy"] for position in wider],
        **probe_counter(model, device),
    }


def probe_counter(model: str, device: str) -> Measured:
    """What the probes find inside a trained counter."""
    probes = _scan(model, device, "diagonal,truth_table")["probes"]
    patched = {
        k: _scan(model, device, "patching", target_bit=k)["probes"]["patching"] for k in TARGET_BITS
    }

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


def program(model: str, device: str) -> Measured:
    """A trained counter as a program, and whether that counts."""
    found = decompile_model(model, device=device, max_states=1, samples=20_000)
    scope: dict[str, Any] = {}
    exec(found["program"], scope)
    bits = found["run"]["task_settings"]["bits"]
    numbers = _numbers_to_count_from(bits)

    def successor(number: int) -> str:
        written = [*f"{number:0{bits}b}#"]
        for _ in range(bits):
            written.append(scope["predict"](written))
        return "".join(map(str, written[-bits:]))

    return {key: found[key] for key in ("states", "disagree")} | {
        "lines": len(found["program"].splitlines()),
        "numbers": len(numbers),
        "miscounted": sum(successor(x) != f"{(x + 1) % 2**bits:0{bits}b}" for x in numbers),
        "reads": {
            x["name"]: {"parts": x["parts"], "follows": x["changes"]}
            for x in found["variables"]
            if x["reads_prompt"] and x["changes"]
        },
    }


def _numbers_to_count_from(bits: int) -> set[int]:
    """Some of each carry length, and all with at most two zeros, which such draws seldom give."""
    rng, powers = Random(0), [0, *(2**k for k in range(bits))]
    drawn = {
        (rng.getrandbits(bits) << carry + 1 | 2**carry - 1) % 2**bits
        for carry in range(bits + 1)
        for _ in range(_FOR_EACH_CARRY)
    }
    return drawn | {2**bits - 1 - (one | other) for one in powers for other in powers}


def parity(model: str, device: str) -> Measured:
    """At the paper's sizes, except that the edits and the sweep share 1,000 bases."""
    probes = _scan(model, device, "diagonal,counterfactuals", examples=1000, bases=1000)["probes"]
    checked, digits, edits = (
        verify_model(model, device=device),
        probes["diagonal"]["digits"],
        probes["counterfactuals"],
    )
    swept = 10 * edits["sweep"]["prefixes"]
    counts = ("states", "wrong", "odd_called_even", "by_last_digit", "by_length")
    return {
        "versions": checked["run"]["versions"],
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
        "dynamics": load_run(model).summary["dynamics"]["class"],
    }


def pythia(model: str, device: str) -> Measured:
    found = {}
    for form, prompt_format in {"delimited": "paper", "undelimited": "compact"}.items():
        results = _scan(model, device, "diagonal", prompt_format=prompt_format, examples=96)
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
    return found | {"versions": results["run"]["versions"]}
