"""Counts this machine's GPUs.

As a program, it prints the count, or with --names their names, or says why there is none.
"""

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


def name_of(ordinal):
    driver = ctypes.CDLL("libcuda.so.1")
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    error = driver.cuDeviceGet(ctypes.byref(device), ordinal)
    if error := error or driver.cuDeviceGetName(name, len(name), device):
        raise OSError(f"GPU {ordinal} has no name (CUresult {error})")
    return name.value.decode()


if __name__ == "__main__":
    gpus, reason = find_gpus()
    if gpus and "--names" in sys.argv:
        print(*map(name_of, range(gpus)), sep="\n")
    else:
        print(gpus or reason)
    sys.exit(gpus == 0)
