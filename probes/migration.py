"""Files of earlier releases, in today's terms. No other module knows what those wrote.

A gap is filled only with what follows from the file, or from how that release worked. Whatever it
did not measure or record becomes None.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

Json = dict[str, Any]

_ONLY_METRIC = {"name": "logit-diff", "label": "logit difference", "unit": "logits", "floor": 0.05}
_NOT_MEASURED = {"skipped": "the release that wrote these results did not measure it"}
_READ_PLACES = {"sources": "needed tokens"} | {
    name: name for name in ("changed", "after changed", "right answer", "wrong answer")
}
_MARKS = {
    "probes": "scan",
    "program": "decompile",
    "circuit": "circuit",
    "states": "verify",
    "models": "compare",
}


def kind_of(contents: Mapping[str, Any]) -> str | None:
    """Which command wrote a file. The first release did not say, but each has keys of its own."""
    return next((kind for key, kind in _MARKS.items() if key in contents), None)


def migrated_circuit(contents: Json) -> Json:
    """Searches for heads and MLPs once named no level in `circuit.json`."""
    searched = {"format", "revision", "circuit"} <= set(contents)
    return {"level": "nodes"} | contents if searched else contents


def migrated(contents: Json) -> Json:
    """A copy. What is damaged is left as it is, for the types to refuse."""
    new, kind = deepcopy(contents), kind_of(contents)
    if "kind" not in new:
        _from_first_release(new, kind)
    for study in _at(new, "models", "*") if kind == "compare" else [new]:
        _fill(_at(study, "conditions"), tested=None)
    _fill(_at(new, "run", "circuit"), same_weights=None)
    _fill(_at(new, "probes", "ablation", "circuit"), same_weights=None)
    _fill(_at(new, "probes", "ablation", "methods", "*"), accuracy_with_everything_ablated=None)
    _fill(_at(new, "probes", "truth_table"), empty_cells=0)
    _fill(_at(new, "data"), observations=None)
    for reads in (
        *_at(new, "roles", "*", "reads"),
        *_at(new, "models", "*", "players", "*", "reads"),
    ):
        reads |= _as_rule(str(reads.get("kind")))
    if kind == "compare":
        _from_early_comparison(new)
    if kind == "circuit" and "origin" not in new:
        _from_early_search(new)
    if kind == "circuit" and "no_circuit" not in new:
        for flags in _at(new, "run", "flags"):  # it had one ablation
            _fill([new], ablations=[flags.get("ablation")], hardest=flags.get("ablation"))
            _fill(_at(new, "edges"), ablation=flags.get("ablation"))
    return new


def _from_first_release(new: Json, kind: str | None) -> None:
    _fill(_at(new, "run"), metric=_ONLY_METRIC, loaded_as=None, lora=None, first_token=None)
    _fill(_at(new, "run", "flags"), size=None, evaluate=None)
    _fill(_at(new, "behaviour", "pairs", "*"), example=None)
    _fill(_at(new, "data"), prompts=None)
    for example in _at(new, "behaviour", "example"):
        example.setdefault("text", None)
        new["behaviour"].setdefault("mistakes", _as_mistakes(example, new))
    if kind == "scan":
        _fill([new], logit_lens=_NOT_MEASURED, attribution=_NOT_MEASURED, roles=_NOT_MEASURED)
    # It called a gate computed without testing that the answer depends on it.
    for mlp in (*_at(new, "probes", "truth_table", "mlps", "*"), *_at(new, "nodes", "*")):
        if "computes" in mlp and "readable" not in mlp:
            mlp |= {"readable": mlp["computes"], "computes": [], "support": {}}


def _as_mistakes(example: Json, new: Json) -> list[Json]:
    """The one example that was kept, if the model gets it wrong."""
    match example, new["run"]:
        case {"tokens": [*tokens], "queries": [int(query), *_]}, {"bos": bool(bos)}:
            wrong = example.get("answers") != example.get("predicted")
            return [example | {"prompt": tokens[bos : query + 1]}] * wrong
    return []


def _as_rule(kind: str) -> Json:
    """What a head reads once had kinds of its own."""
    if kind in _READ_PLACES:
        return {"kind": "place", "detail": _READ_PLACES[kind]}
    if kind == "itself":
        return {"kind": "distance", "detail": 0}
    return {"kind": "place"} if kind == "span" else {}


def _from_early_comparison(new: Json) -> None:
    circuits = _at(new, "models", "*", "circuit")
    _fill(circuits, level="nodes", kl_removed=None, agreement=None, kl=None)
    for player in _at(new, "models", "*", "players", "*"):
        job = str(player.get("role")).removesuffix(", before the last token")
        _fill([player], job=job, opposes=job.endswith(", against the answer"))


def _from_early_search(new: Json) -> None:
    """It kept no record of which examples chose the circuit, so none counts as held out."""
    _fill([new], level="nodes", split=None, origin={}, graph=None, by_ablation={})
    _fill(_at(new, "edges"), idle=[])
    _fill(_at(new, "interchange"), empty_cells=0, not_swapped=[])
    _fill(_at(new, "interchange", "variables", "*"), intact=None)
    if new["level"] != "nodes" or "no_circuit" in new:
        return
    _fill([new], kl_removed=None, agreement=None, worst_examples=[])
    paths: list[tuple[str, ...]] = [
        (key,) for key in ("intact", "alone", "removed", "only_kept", "nothing")
    ]
    paths += [("curve", "*"), ("random_circuits", "*"), ("by_ablation", "*", "*")]
    for part in (each for path in paths for each in _at(new, *path)):
        _fill([part], metric=part.get("logit_difference"), kl_removed=None, agreement=None, kl=None)
    match new:
        case {"circuit": [*circuit], "search": dict(search)}:
            _fill(_at(new, "random_circuits", "*"), size=len(circuit))
            kept = [x for x in circuit if search.get("kept_mlps") and str(x).endswith("MLP")]
            _fill([new], kept=kept, found=[name for name in circuit if name not in kept])
            _fill([search], method="elimination", meets_bar=_meets_bar(new, search))


def _meets_bar(new: Json, search: Json) -> bool:
    match new:
        case {
            "run": {"flags": {"target": float(target)}},
            "faithfulness": {"mean": float(faithfulness)},
            "alone": {"accuracy": {"mean": float(alone)}},
            "intact": {"accuracy": {"mean": float(intact)}},
        }:
            accurate = not search.get("kept_accuracy") or alone >= target * intact
            return accurate and faithfulness >= target
    return False


def _at(value: Any, *path: str) -> Iterator[Json]:
    """The records at the end of a path, in which `*` stands for every key or index."""
    if isinstance(value, list) and path[:1] == ("*",):
        value = dict(enumerate(value))
    if not isinstance(value, dict) or isinstance(value.get("skipped"), str):
        return
    if not path:
        yield value
        return
    for member in value.values() if path[0] == "*" else [value.get(path[0])]:
        yield from _at(member, *path[1:])


def _fill(records: Any, **missing: Any) -> None:
    for record in records:
        record |= missing | record
