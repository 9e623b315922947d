"""Builds on a machine that lacks something, with Clang, and for AArch64."""

import platform
import re

import pytest
from harness import BIN, ROUNDEL, SOURCE, run, succeed
from installs import SLOW

pytestmark = pytest.mark.unsanitized

ALL_LIBRARIES = "libuv1-dev libssl-dev libjansson-dev zlib1g-dev"
ARM = SOURCE / "build" / "aarch64" / "bin"
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def advice(build, *options, **variables):
    """The packages that the one error says to install."""
    result = run("cmake", "-S", SOURCE, "-B", build, "-G", "Ninja", *options, **variables)
    assert result.returncode != 0 and result.stderr.count("CMake Error") == 1, result.stderr
    return re.search(r"apt-get install (.*)", result.stderr)[1]


def test_one_error_names_every_library_that_is_missing_or_too_old(tmp_path):
    def describe(name, version):
        (tmp_path / f"{name}.pc").write_text(f"Name: {name}\nDescription: -\nVersion: {version}\n")

    only_here = {"PKG_CONFIG_LIBDIR": tmp_path, "PKG_CONFIG_PATH": ""}
    assert advice(tmp_path / "build", **only_here) == ALL_LIBRARIES
    describe("libuv", "1.39")
    describe("libcrypto", "1.1.1")
    describe("zlib", "1.2")
    assert advice(tmp_path / "build", **only_here) == "libuv1-dev libjansson-dev"


def test_one_error_names_every_tool_that_is_missing(tmp_path):
    nowhere = tmp_path / "nowhere"
    options = [f"-D{name}_EXECUTABLE={nowhere}" for name in ("PKG_CONFIG", "Python")]
    packages = advice(tmp_path, "-DROUNDEL_BUILD_PYTHON=ON", *options, CXX=nowhere)
    assert packages == f"pkg-config {ALL_LIBRARIES} python3-dev g++"


@pytest.mark.full
def test_clang_builds_everything_without_a_warning_and_the_result_conforms():
    build = SOURCE / "build" / "clang"
    succeed("cmake", "--preset", "test", "-B", build, cwd=SOURCE, CC="clang", CXX="clang++")
    assert "warning:" not in succeed("cmake", "--build", build, timeout=SLOW)
    succeed("ctest", "--test-dir", build, "--output-on-failure", "--no-tests=error")
    output = succeed(build / "bin/roundel", "run", "-np", 3, build / "bin/conformance", 1)
    assert output.count("operations conform") == 3


@pytest.fixture(scope="module")
def arm_report():
    if platform.machine() != "x86_64":
        pytest.skip("the cross build is for x86-64 machines")
    return succeed(SOURCE / "scripts" / "aarch64", timeout=SLOW)


@pytest.mark.full
def test_the_unit_tests_pass_on_aarch64(arm_report):
    assert "100% tests passed" in arm_report
    assert "AArch64" in succeed("readelf", "--file-header", ARM / "test_arguments")


@pytest.mark.full
@pytest.mark.usefixtures("arm_report")
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_three_ranks_conform_on_aarch64(transport):
    command = [ROUNDEL, "run", "-np", 3, *QEMU, ARM / "conformance", 1]
    output = succeed(*command, timeout=SLOW, ROUNDEL_TRANSPORT=transport)
    assert output.count("operations conform") == 3


@pytest.mark.full
@pytest.mark.usefixtures("arm_report")
def test_ranks_on_aarch64_and_on_x86_64_conform_in_one_job():
    choice = f'[ "$RANK" = 1 ] && exec {" ".join(QEMU)} "$0" 1; exec "$1" 1'
    programs = [folder / "conformance" for folder in (ARM, BIN)]
    command = [ROUNDEL, "run", "-np", 3, "sh", "-uc", choice, *programs]
    output = succeed(*command, timeout=SLOW, ROUNDEL_TRANSPORT="tcp")
    assert output.count("operations conform") == 3
