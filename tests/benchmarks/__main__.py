import argparse
import warnings
from functools import partial

import torch
import transformer_lens.patching

from circuits.allocator import keep_freed_memory
from tests.benchmarks import edges, patching, scans, screening, small_models
from tests.benchmarks.measuring import matrix_product_rate, processor

GROUPS = {
    "pythia": patching.pythia,
    "gpt2": patching.gpt2,
    "first-token": patching.first_token,
    "counter-step": small_models.counter_step,
    "parity-epoch": small_models.parity_epoch,
    "verify": small_models.verification,
    "all-states": small_models.all_states,
    "mamba": small_models.mamba_step,
    "scan": scans.default,
    "adder": scans.adder,
    "screen": screening.top_ten,
    "edges": edges.beside_the_twin,
    "edge-scaling": edges.scaling_on_pythia,
    "edge-scaling-gpt2": edges.scaling_on_gpt2,
    "scaling": scans.scaling,
    "large": scans.large,
}

parser = argparse.ArgumentParser("python -m tests.benchmarks", description="Use an idle machine.")
parser.add_argument("names", nargs="*", help=f"any of {', '.join(GROUPS)}; unset: all")
parser.add_argument("--scaling-model", default="pythia-160m")
parser.add_argument("--large-examples", type=int, default=32)
flags = parser.parse_args()
if unknown := set(flags.names) - set(GROUPS):
    parser.error(f"unknown benchmark {unknown.pop()}")
arguments = {"scaling": [flags.scaling_model], "large": [flags.large_examples]}

keep_freed_memory()  # as the commands do; both sides gain from it
warnings.simplefilter("ignore")
transformer_lens.patching.tqdm = partial(transformer_lens.patching.tqdm, disable=True)
print(
    f"{processor()}, {torch.get_num_threads()} threads, {matrix_product_rate() / 1e9:.0f} GFLOP/s"
)
for name in flags.names or GROUPS:
    for line in GROUPS[name](*arguments.get(name, [])):
        print(f"{name}: {line}", flush=True)
