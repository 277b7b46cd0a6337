"""What the libraries below PyTorch do with memory."""

import ctypes
import os
import platform

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_SETTINGS = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20}
_KERNEL_CACHES, _KERNELS = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), 256
"""oneDNN and PyTorch each keep a kernel for every shape of matrix product. A search meets many
shapes, and their usual 1,024 kernels then hold about 0.9 GB."""


def tune_memory() -> None:
    """Keep fewer kernels, and more freed memory: glibc would return a tensor of a few megabytes to
    the system, and fault the next one in anew.

    This is for the commands only, since it changes the whole process.
    """
    for cache in _KERNEL_CACHES:
        os.environ.setdefault(cache, str(_KERNELS))
    if platform.libc_ver()[0] == "glibc":
        for option, size in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(option, size)


def return_freed_memory() -> None:
    """For when work changes, since the gaps that one kind leaves fit neither the next kind's
    tensors nor another thread's."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
