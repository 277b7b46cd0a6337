"""Results of a circuit with places, whose edges and effects are written out by hand."""

import json
from functools import cache

import probes
from circuits.models.loading.by_name import built_subject
from circuits.support.json_text import to_json
from probes.graph.sites import EMBEDDING, Edge

EFFECTS = {
    "embed -> L0MLP @ A": (4, 0.5),
    "L0MLP -> L4H0.V @ A": (3, 0.5),
    "L4H0 -> logits @ last": (3, 0.5),
    # Two more heads copy from A, and one of them has a noisy edge from B.
    "L0MLP -> L4H1.V @ A": (2, 0.5),
    "L0MLP -> L5H0.V @ A": (2, 0.5),
    "L0MLP -> L5H0.K @ A": (1, 0.5),
    "L0MLP -> L5H0.K @ B": (9, 20),
    "L0MLP -> L4H0.V @ B": (0.1, 0.05),
    "L4H1 -> logits @ last": (2, 0.5),
    "L5H0 -> logits @ last": (2, 0.5),
    # One copies from A against the answer.
    "L0MLP -> L5H1.V @ A": (-1, 0.5),
    "L5H1 -> logits @ last": (-1, 0.5),
    # L1H0 acts at A and at B, and only from B can it see B.
    "embed -> L0MLP @ B": (1, 0.5),
    "L0MLP -> L1H0.V @ A": (1, 0.5),
    "L0MLP -> L1H0.K @ B": (1, 0.5),
    "L1H0 -> L2MLP @ A": (1, 0.5),
    "L1H0 -> L3H0.V @ B": (1.5, 0.5),
    "L2MLP -> L4H0.V @ A": (1, 0.5),
    "L3H0 -> L4H0.Q @ last": (1.5, 0.5),
    # Three have no sure effect.
    **{f"embed -> L2H{head}.V @ other": (0, 0.01) for head in range(3)},
    **{f"L2H{head} -> logits @ last": (0, 0.01) for head in range(3)},
}


@cache
def _judged():
    circuit = probes.Circuit(
        "embed -> L0H0.V @ source, L0H0 -> L1MLP @ last, L1MLP -> logits @ last"
    )
    return to_json(dict(probes.find_circuit(built_subject(4), evaluate=circuit, examples=16)))


def placed_results(place="A", word="Ann", effects=EFFECTS):
    """Its prompt is `So Ann met Ben then`. Each effect is a mean, and half its interval's width."""
    found, edges = json.loads(_judged()), {}
    for name, (mean, spread) in effects.items():
        effect = {"mean": mean, "low": mean - spread, "high": mean + spread, "n": 8}
        edges[name.replace("@ A", f"@ {place}")] = effect | {"kl": effect, "per_example": [mean]}
    parts = {end for name in edges for end in Edge.parse(name).ends} - {EMBEDDING}
    found["edges"] |= {"named": [*edges], "effects": edges, "idle": []}
    words = ["So", f" {word}", " met", " Ben", " then"]
    return found | {
        "circuit": [*map(str, sorted(parts))],
        "places": [place, "after A", "B", "last", "other"],
        "shown_places": [*zip(words, ["other", place, "after A", "B", "last"], strict=True)],
        "curve": [found["alone"] | {"size": 3, "edges": [*edges][:3]}],
        "roles": None,
        "explanation": None,
    }
