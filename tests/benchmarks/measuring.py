"""Time, memory and arithmetic of one piece of work."""

import ctypes
import gc
import math
import platform
import re
import statistics
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from circuits.models.matmul import affine


@dataclass
class Timed:
    result: object
    seconds: float
    peak_bytes: int


def processor():
    return (
        re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1]
        or platform.machine()
    )


def timed(work, repeats=1):
    """The median time, and the process's peak resident memory meanwhile. Linux only."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return Timed(result, statistics.median(times), 1024 * peak)


def matrix_product_rate():
    """FLOP/s of a large fp32 product, by the better of PyTorch's two CPU libraries."""
    a, b = torch.randn(2, 2048, 2048)
    products = (lambda: a @ b, lambda: affine(a, b, None))
    return 2 * 2048**3 / min(timed(product, 5).seconds for product in products)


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


def compare(ours, peers, tolerance, repeats=1, our_repeats=3):
    """Yields a line for us, and one for each peer once its numbers have been checked."""
    done = flops(ours)  # which also warms up
    mine = timed(ours, max(repeats, our_repeats))
    share = done / mine.seconds / matrix_product_rate()
    yield f"ours {figures(mine)}, {share:.0%} of the matrix-product rate"
    for name, work in peers.items():
        theirs = timed(work, repeats)
        gap = float((torch.as_tensor(mine.result) - torch.as_tensor(theirs.result)).abs().max())
        if not gap <= tolerance:
            raise SystemExit(f"{name} differs from us by {gap:.2g}")
        ratio = theirs.seconds / mine.seconds
        yield f"{name} {figures(theirs)}; we are {ratio:.1f}x as fast, and agree to {gap:.0e}"


def figures(found):
    return f"{found.seconds:.3g} s, {found.peak_bytes / 1e9:.2f} GB"
