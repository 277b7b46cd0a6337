"""Time, memory and arithmetic of one piece of work."""

import ctypes
import gc
import math
import platform
import re
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from circuits.models.layers.matmul import affine


@dataclass
class Timed:
    result: object
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def processor(device):
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1]
    return f"{name or platform.machine()}, {torch.get_num_threads()} threads"


def peak_bytes():
    """On the GPU if one is in use, and otherwise the process's resident memory. Linux only."""
    if torch.cuda.is_initialized():
        return max(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count())))
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def timed(work, repeats=1):
    """The median times, and the peak memory meanwhile."""

    def clocks():
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return np.array([time.perf_counter(), time.process_time()])

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
    times = []
    for _ in range(repeats):
        started = clocks()
        result = work()
        times.append(clocks() - started)
    return Timed(result, *np.median(times, 0).tolist(), peak_bytes())


def matrix_product_rate(device, dtype=torch.float32):
    """FLOP/s of a large product, on a CPU by the better of PyTorch's two libraries."""
    size = 2048 if device.type == "cpu" else 8192
    a, b = torch.randn(2, size, size, device=device).to(dtype)
    products = (lambda: a @ b, lambda: affine(a, b, None))
    return 2 * size**3 / min(steadiest(timed(product, 3)) for product in products)


def steadiest(found):
    """Seconds. For one thread they are its CPU time, which other work hardly moves."""
    alone = torch.get_num_threads() == 1 and not torch.cuda.is_initialized()
    return found.cpu_seconds if alone else found.seconds


def flops(work):
    """Those in matrix products and attention."""

    def linear(inputs, weight, *args, **kwargs):
        return 2 * math.prod(inputs) * weight[0]

    def attention(queries, keys, *args, **kwargs):
        return 4 * math.prod(queries) * keys[-2]

    def attention_backward(gradient, *args, **kwargs):
        return 5 * attention(*args) // 2

    known = {
        torch.ops.mkldnn._linear_pointwise: linear,
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention,
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: attention_backward,
    }
    with one_thread(), FlopCounterMode(display=False, custom_mapping=known) as counter:
        work()
    return counter.get_total_flops()


def profile(work):
    with one_thread(), torch.profiler.profile() as profiler:
        work()
    times = Counter({event.key: event.self_cpu_time_total for event in profiler.key_averages()})
    return ", ".join(f"{name} {x / times.total():.0%}" for name, x in times.most_common(5))


@contextmanager
def one_thread():
    """PyTorch's counters see only the thread that started them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def compare(device, ours, peers, tolerance, repeats=1, part=None, dtype=torch.float32):
    """Yields a line for us, and one for each peer once its numbers have been checked.

    With `part`, the peers give only these of our results, and their time is scaled up to all.
    """
    done = flops(ours)  # which also warms up
    mine = timed(ours, max(repeats, 3))
    share = done / steadiest(mine) / matrix_product_rate(device, dtype)
    yield f"ours {figures(mine)}, {share:.0%} of the matrix-product rate"
    expected = torch.as_tensor(mine.result).cpu()
    # A peer makes one pass for each result, and one on the corrupt prompts.
    scale = 1 if part is None else (len(expected) + 1) / (len(part) + 1)
    expected = expected if part is None else expected[part]
    for name, work in peers.items():
        theirs = timed(work, repeats)
        gap = float((expected - torch.as_tensor(theirs.result).cpu()).abs().max())
        if not gap <= tolerance:
            raise SystemExit(f"{name} differs from us by {gap:.2g}")
        theirs.seconds, theirs.cpu_seconds = scale * theirs.seconds, scale * theirs.cpu_seconds
        ratio = steadiest(theirs) / steadiest(mine)
        scaled = f" (scaled from {len(expected)} heads)" if scale != 1 else ""
        verdict = f"we are {ratio:.1f}x as fast, and agree to {gap:.0e}"
        yield f"{name} {figures(theirs)}{scaled}; {verdict}"


def figures(found):
    times = f"{found.seconds:.3g} s, {found.cpu_seconds:.3g} CPU-s"
    return f"{times}, {found.peak_bytes / 1e9:.2f} GB"
