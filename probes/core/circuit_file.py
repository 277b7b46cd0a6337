"""`circuit.json`: a circuit's components and edges, as the other commands accept it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from circuits.errors import InputError, first_line
from probes.core.graph import Component

FILE, FORMAT = "circuit.json", 1
_MAX_BYTES = 50_000_000


class SavedCircuit(NamedTuple):
    components: tuple[Component, ...]
    ablation: str
    model: str | None

    def to_record(self) -> dict[str, Any]:
        return self._asdict() | {"components": [c.name for c in self.components]}


def circuit_record(results: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "format": FORMAT,
        **{key: results["run"][key] for key in ("model", "revision", "task")},
        "ablation": results["run"]["flags"]["ablation"],
        "circuit": results["circuit"],
        **{key: results[key] for key in ("found", "kept") if key in results},
        "edges": results["edges"].get("named"),
    }


def read_circuit(path: Path) -> SavedCircuit:
    """Also from the folder that holds it. One written by hand needs only `circuit`."""
    path = path / FILE if path.is_dir() else path
    try:
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            raise InputError(f"--circuit {path} is not a circuit file")
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {first_line(error)}") from error
    return _parse(stored, str(path))


def circuit_from_results(results: Mapping[str, Any]) -> SavedCircuit:
    """The circuit in the results of a search, or in a dictionary shaped like `circuit.json`."""
    searched = "run" in results and "circuit" in results
    return _parse(circuit_record(results) if searched else dict(results), "circuit")


def _parse(stored: Any, source: str) -> SavedCircuit:
    names = stored.get("circuit") if isinstance(stored, dict) else None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f'{source} needs a list of components, as in {{"circuit": ["L0H1"]}}')
    if stored.get("format", FORMAT) != FORMAT:
        raise InputError(f"{source} has format {stored['format']}; this release reads {FORMAT}")
    if not names:
        raise InputError(f"{source} holds no circuit: its list of components is empty")
    components = tuple(dict.fromkeys(map(Component.parse, names)))
    for neuron in (component for component in components if component.kind == "neuron"):
        raise InputError(f"{source} lists the neuron {neuron}; a circuit has heads and MLPs")
    model = str(stored["model"]) if "model" in stored else None
    return SavedCircuit(components, str(stored.get("ablation", "mean")), model)
