import argparse
import warnings
from functools import partial

import torch
import transformer_lens.patching

from circuits import InputError
from circuits.support.allocator import tune_memory
from circuits.support.devices import pick_device
from tests.benchmarks import edges, patching, scans, screening, small_models
from tests.benchmarks.measuring import matrix_product_rate, processor
from tests.benchmarks.models import Bench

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
    "scan-steps": scans.steps,
    "adder": scans.adder,
    "screen": screening.top_ten,
    "edges": edges.beside_the_twin,
    "rescore": edges.rescoring,
    "edge-scaling": edges.scaling_on_pythia,
    "edge-scaling-gpt2": edges.scaling_on_gpt2,
    "scaling": lambda bench: scans.scaling(bench, flags.scaling_model),
    "large": lambda bench: scans.large(bench, flags.large_examples),
    "smollm2": scans.smollm2,
    "llama-1.5b": partial(scans.one_copy, model="llama-1.5b"),
    "long-prompts": scans.long_prompts,
    "gpt2-bfloat16": partial(scans.half_precision, model="gpt2"),
    "pythia-bfloat16": partial(scans.half_precision, model="pythia-70m"),
}
FOR_A_GPU = {
    "llama-1.5b-heads": partial(patching.llama, model="llama-1.5b"),
    "llama-8b": partial(scans.one_copy, model="llama-8b"),
    "llama-8b-heads": partial(patching.llama, model="llama-8b"),
}
EVERY = GROUPS | FOR_A_GPU

parser = argparse.ArgumentParser("python -m tests.benchmarks", description="Use an idle machine.")
parser.add_argument(
    "names", nargs="*", help=f"any of {', '.join(EVERY)}; unset: all, the last three only on a GPU"
)
parser.add_argument("--device", default="cpu", help="a GPU implies --random-weights")
parser.add_argument("--random-weights", action="store_true", help="of real sizes; no download")
parser.add_argument("--peer-layers", type=int, help="time peers on this many layers, and scale up")
parser.add_argument("--scaling-model", default="pythia-160m")
parser.add_argument("--large-examples", type=int, default=32)
flags = parser.parse_args()
if unknown := set(flags.names) - set(EVERY):
    parser.error(f"unknown benchmark {unknown.pop()}")
if flags.peer_layers is not None and flags.peer_layers < 1:
    parser.error("--peer-layers must be 1 or more")
try:
    device = pick_device(flags.device)
except InputError as error:
    parser.error(str(error))
on_gpu = device.type != "cpu"
if device.type == "cuda":
    torch.cuda.set_device(device.index or 0)

tune_memory()  # as the commands do; both sides gain from it
warnings.simplefilter("ignore")
transformer_lens.patching.tqdm = partial(transformer_lens.patching.tqdm, disable=True)
bench = Bench(device, flags.random_weights or on_gpu, flags.peer_layers)
print(f"{processor(device)}, {matrix_product_rate(device) / 1e9:.0f} GFLOP/s in fp32")
for name in flags.names or (EVERY if on_gpu else GROUPS):
    for line in EVERY[name](bench):
        print(f"{name}: {line}", flush=True)
