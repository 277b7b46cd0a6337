"""What the adder's lookup and carry heads carry: `python -m tests.benchmarks.adder_heads`.

It runs an explanation's test of each variable on just these heads, since explaining every part of
32 layers takes too long. The table is in docs/results/adder.md.
"""

import torch

from probes import Circuit, Study
from probes.explain.bench import Bench
from probes.explain.carrying import Swaps
from probes.explain.pipeline import _sides

HEADS = ("L24H2 @ last", "L24H9 @ last", "L24H0 @ last")
UNITS = ["first units", "second units"]
CLAIMS = [[], ["first tens"], ["second tens"], ["carry_in"], *([x] for x in UNITS), UNITS]

circuit = Circuit.load("artifacts/edge-circuits/adder.json")
study = Study(
    "HuggingFaceTB/SmolLM2-360M", prompt_format="compact", flip="digit,carry", examples=128
)
with study.running(), torch.no_grad():
    bench = Bench(study, circuit)
    _, held_out = _sides(bench, circuit.stored.origin.seen)
    signals = {part.name: (part.point("output"),) for part in bench.parts if part.name in HEADS}
    swaps = Swaps(held_out)
    print(f"{len(held_out.units)} held-out prompts; the loss of {', '.join(HEADS)}", flush=True)
    for names in CLAIMS:
        known = bench.variables.known(names)
        tests = swaps.tested(dict.fromkeys(signals.values(), known))
        losses = (tests[signals[head]].lost for head in HEADS)
        cells = (f"{x.mean:.3f} [{x.low:.3f}, {x.high:.3f}]" for x in losses)
        print(f"| {' and '.join(names) or 'nothing'} | {' | '.join(cells)} |", flush=True)
