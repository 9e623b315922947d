"""An installed Roundel, used from outside its source tree."""

import re
import shlex
import shutil

import pytest
from harness import BUILD, SOURCE, run, succeed

pytestmark = pytest.mark.unsanitized

HELLO = SOURCE / "examples" / "hello.c"
HEADER = (SOURCE / "include" / "roundel" / "roundel.h").read_text()
MAJOR, MINOR, PATCH = map(int, re.findall(r"#define ROUNDEL_VERSION_\w+ (\d+)", HEADER))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after its installation, so that every test also shows that it can be."""
    folder = tmp_path_factory.mktemp("install")
    succeed("cmake", "--install", BUILD, "--prefix", folder / "original")
    return (folder / "original").rename(folder / "moved")


def find(prefix, name):
    (path,) = prefix.rglob(name)
    return path


def pkg_config(prefix, *flags):
    folder = find(prefix, "roundel.pc").parent
    return shlex.split(succeed("pkg-config", *flags, "roundel", PKG_CONFIG_PATH=folder))


def configure(prefix, source, build):
    return run("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")


def build_project(prefix, source, build):
    result = configure(prefix, source, build)
    assert result.returncode == 0, result.stdout + result.stderr
    succeed("cmake", "--build", build)


def write_project(folder, *lines):
    start = ["cmake_minimum_required(VERSION 3.21)", "project(Consumer C)"]
    (folder / "CMakeLists.txt").write_text("\n".join([*start, *lines, ""]))


def assert_greets(prefix, program, shared):
    assert ("libroundel.so" in succeed("readelf", "--dynamic", program)) == shared
    output = succeed(prefix / "bin" / "roundel", "run", "-np", 3, program)
    for rank in range(3):
        assert f"rank {rank} of 3 brought {rank + 1}, and the sum is 6\n" in output


@pytest.mark.parametrize("target", ["roundel", "roundel_static"])
def test_a_program_builds_through_the_cmake_package(prefix, tmp_path, target):
    write_project(
        tmp_path,
        f"find_package(Roundel {MAJOR}.{MINOR} REQUIRED)",
        f'add_executable(hello "{HELLO}")',
        f"target_link_libraries(hello PRIVATE Roundel::{target})",
    )
    build_project(prefix, tmp_path, tmp_path / "build")
    assert_greets(prefix, tmp_path / "build" / "hello", shared=target == "roundel")


def test_the_cmake_package_refuses_a_request_for_a_later_version(prefix, tmp_path):
    write_project(tmp_path, f"find_package(Roundel {MAJOR}.{MINOR + 1} REQUIRED)")
    result = configure(prefix, tmp_path, tmp_path / "build")
    assert result.returncode != 0
    assert f"version: {MAJOR}.{MINOR}.{PATCH}" in result.stderr


def test_the_shared_library_is_usable_without_the_development_files_of_libuv(prefix, tmp_path):
    write_project(
        tmp_path,
        "set(CMAKE_DISABLE_FIND_PACKAGE_PkgConfig ON)",
        "find_package(Roundel REQUIRED)",
        f'add_executable(hello "{HELLO}")',
        "target_link_libraries(hello PRIVATE Roundel::roundel)",
    )
    build_project(prefix, tmp_path, tmp_path / "build")


def test_a_copy_of_the_examples_builds_on_its_own(prefix, tmp_path):
    shutil.copytree(SOURCE / "examples", tmp_path / "examples")
    build_project(prefix, tmp_path / "examples", tmp_path / "build")
    assert_greets(prefix, tmp_path / "build" / "bin" / "hello", shared=True)
    assert "--epochs" in succeed(tmp_path / "build" / "bin" / "fashion_mnist", "--help")


def test_a_program_links_to_the_shared_library_through_pkg_config(prefix, tmp_path):
    (libraries,) = pkg_config(prefix, "--variable=libdir")
    flags = pkg_config(prefix, "--cflags", "--libs")
    succeed("cc", HELLO, "-o", tmp_path / "hello", *flags, f"-Wl,-rpath,{libraries}")
    assert_greets(prefix, tmp_path / "hello", shared=True)


def test_a_program_links_to_the_static_library_through_pkg_config(prefix, tmp_path):
    # Given -lroundel, the linker prefers the shared library.
    flags = pkg_config(prefix, "--cflags", "--libs", "--static")
    flags[flags.index("-lroundel")] = "-l:libroundel.a"
    succeed("cc", HELLO, "-o", tmp_path / "hello", *flags)
    assert_greets(prefix, tmp_path / "hello", shared=False)


def test_pkg_config_gives_the_version_in_the_header(prefix):
    assert pkg_config(prefix, "--modversion") == [f"{MAJOR}.{MINOR}.{PATCH}"]


@pytest.mark.parametrize(("compiler", "language"), [("cc", "c"), ("c++", "c++")])
def test_every_public_header_is_installed_and_compiles_alone(prefix, compiler, language):
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-std={language}11", "-fsyntax-only"]
    for header in (SOURCE / "include" / "roundel").glob("*.h"):
        installed = prefix / "include" / "roundel" / header.name
        succeed(compiler, *strict, f"-I{prefix / 'include'}", "-x", language, installed)


@pytest.mark.parametrize(
    ("library", "table"), [("libroundel.so", "--dynamic"), ("libroundel.a", "--extern-only")]
)
def test_a_library_exports_exactly_what_the_headers_declare(prefix, library, table):
    headers = "".join(path.read_text() for path in (prefix / "include" / "roundel").glob("*.h"))
    declared = set(re.findall(r"(?m)^ROUNDEL_API [^(;]*?\b(roundel_\w+)\(", headers))
    symbols = succeed("nm", table, "--defined-only", find(prefix, library))
    assert "roundel_init" in declared
    assert set(re.findall(r"(?m)^[0-9a-f]+ \w (\w[^@\s]*)", symbols)) == declared


def test_the_example_plugin_builds_outside_the_tree(prefix, tmp_path):
    shutil.copytree(SOURCE / "examples" / "plugin", tmp_path / "source")
    build_project(prefix, tmp_path / "source", tmp_path / "build")
    output = succeed(prefix / "bin" / "roundel", "run", "-np", 3, tmp_path / "build" / "use_lists")
    assert output.count("0.1 1.1 1.2 2.1\n") == 3
