"""Counts this machine's GPUs. As a program, it prints the count or says why there is none."""

import ctypes
import functools
import sys


@functools.cache
def find_gpus():
    """Returns how many there are, and the reason if that is 0."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return 0, f"NVIDIA's driver is missing ({error})"
    count = ctypes.c_int()
    error = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if error or count.value == 0:
        return 0, f"NVIDIA's driver offers no device (CUresult {error})"
    return count.value, ""


if __name__ == "__main__":
    gpus, reason = find_gpus()
    print(gpus or reason)
    sys.exit(gpus == 0)
