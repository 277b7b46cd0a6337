"""What glibc does with freed memory."""

import ctypes
import platform

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_SETTINGS = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20}


def keep_freed_memory() -> None:
    """glibc returns a tensor of a few megabytes to the kernel, and faults the next one in anew.

    This is for the commands only, since it changes the whole process.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(option, size)


def return_freed_memory() -> None:
    """What a thread has freed serves only that thread, even once it has ended."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
