"""Every instruction set gives the reference's bits."""

import functools
import platform
import re

import pytest
from harness import BIN, SOURCE, run, succeed


@functools.cache
def native_results():
    return run(BIN / "check_kernels").stdout


@pytest.mark.no_tsan
@pytest.mark.quick
@pytest.mark.hardware
@pytest.mark.xdist_group("kernels")
@pytest.mark.parametrize("kernels", ["portable", "avx2", "avx512"])
def test_kernels_match_the_reference(kernels):
    if f"{kernels} skipped" in native_results():
        pytest.skip(f"this processor cannot run the {kernels} kernels")
    assert f"{kernels} passed" in native_results()


@pytest.mark.full
@pytest.mark.unsanitized
def test_portable_kernels_vectorise_on_arm_and_give_the_same_bits(tmp_path):
    cross = platform.machine() != "aarch64"
    prefix = "aarch64-linux-gnu-" if cross else ""
    program = tmp_path / "check_kernels"
    succeed(
        f"{prefix}gcc",
        *["-std=c11", "-O3", "-static", "-D_GNU_SOURCE", "-DKERNEL_SET=portable_kernels"],
        *["-ffp-contract=off", "-fopenmp-simd", "-fno-trapping-math"],
        *(f"-I{SOURCE / folder}" for folder in ["include", "core", "support", "tests/support"]),
        *(SOURCE / "core/kernels").glob("*.c"),
        *(SOURCE / name for name in ["core/model/traits.c", "tests/support/reference.c"]),
        *[SOURCE / "tests/unit/kernels.c", "-lm", "-o", program],
    )
    assert "portable passed" in succeed(*(["qemu-aarch64"] if cross else []), program)

    conversions = [
        "widen_bfloat",
        "narrow_bfloat",
        "widen_half_in_software",
        "narrow_half_in_software",
    ]
    arithmetic = ["sum_float", "sum_double", "min_float", "scale_float", "sum_8", "max_int32"]
    for kernel in conversions + arithmetic:
        code = succeed(f"{prefix}objdump", f"--disassemble={kernel}", program)
        assert re.search(r"\bv\d+\.(4s|2d|8h|16b)\b", code) and re.search(r"\bq\d+\b", code), kernel
