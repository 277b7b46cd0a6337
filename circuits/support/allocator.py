"""Keep freed memory for reuse. For the commands only, since it changes the whole process."""

import ctypes
import platform

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_SETTINGS = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20}


def keep_freed_memory() -> None:
    """glibc returns a tensor of a few megabytes to the kernel, and faults the next one in anew."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(option, size)
