"""What each probe and setting should name on `counter-built`, argued from its construction."""

from collections.abc import Mapping

TRUTH_TABLE_BITS = 7
"""A narrower counter has too few states to tell a gate from chance on held-out ones."""


def expected_findings(heads: Mapping[str, str], bits: int) -> dict[str, frozenset[str]]:
    """`heads` gives the head that plays each role."""
    lookup, carry, marker, gate = heads["lookup"], heads["carry"], "L0MLP", "L1MLP"
    # The carry pairs leave the source bit alone, so they cannot show the lookup head. The bit
    # pairs move a zero mark, but only onto the source bit, which is out of the carry head's reach.
    carry_path, bit_path = {marker, carry, gate}, {lookup, gate}
    circuit = carry_path | bit_path
    expected = {
        # Attention alone cannot tell the lookup head from the decoy that looks at the same token.
        "diagonal/sources": {lookup, heads["decoy_source"]},
        "diagonal/sinks": {heads["decoy_sink"]},
        "patching/carry/noising": carry_path,
        "patching/carry/denoising": carry_path,
        "patching/bit/noising": bit_path,
        "patching/bit/denoising": bit_path,
        "ablation/mean": circuit,
        "ablation/resample": circuit,
        # The separator head's output depends on position alone, so only zeroing it changes it.
        "ablation/zero": circuit | {heads["separator"]},
    }
    # Queries are constants, and so are the lookup head's keys, so no edge leads to them.
    edges = {f"embed -> {lookup}.V", f"embed -> {marker}", f"{marker} -> {carry}.K"}
    edges |= {f"{lookup} -> {gate}", f"{carry} -> {gate}", f"{gate} -> logits"}
    # These carry only where `#` is, which is the same in every example.
    positional = {f"embed -> {head}.{x}" for head in (heads["separator"], carry) for x in "KV"}
    positional.add(f"{heads['separator']} -> {marker}")
    for method in ("mean", "resample", "zero"):
        expected[f"circuit/{method}"] = expected[f"ablation/{method}"]
        expected[f"edges/{method}"] = edges | positional if method == "zero" else edges
    if bits >= TRUTH_TABLE_BITS:
        # The first MLP is silent at scored positions. XOR is the second's output, not a neuron's.
        expected["truth_table/computes"] = {f"{gate}: bit XOR carry"}
        expected["truth_table/neurons"] = {"L1N0: bit AND NOT carry", "L1N1: NOT bit AND carry"}
    return {setting: frozenset(names) for setting, names in expected.items()}
