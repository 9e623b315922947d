"""An installed Roundel, used from outside its source tree."""

import re
import shlex
import shutil

import pytest
from harness import BUILD, SOURCE, run, succeed
from installs import SLOW, TRAINER, assert_trains, copy_sources, printed_program, transports

pytestmark = pytest.mark.unsanitized

HEADER = (SOURCE / "include" / "roundel" / "roundel.h").read_text()
MAJOR, MINOR, PATCH = map(int, re.findall(r"#define ROUNDEL_VERSION_\w+ (\d+)", HEADER))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after its installation, so that every test also shows that it can be."""
    folder = tmp_path_factory.mktemp("install")
    succeed("cmake", "--install", BUILD, "--prefix", folder / "original")
    return (folder / "original").rename(folder / "moved here")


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


def assert_works(prefix, program, shared):
    assert ("libroundel.so" in succeed("readelf", "--dynamic", program)) == shared
    assert_trains(succeed(prefix / "bin" / "roundel", "run", "-np", 3, program))


@pytest.mark.parametrize("target", ["roundel", "roundel_static"])
def test_a_program_builds_through_the_cmake_package(prefix, tmp_path, target):
    write_project(
        tmp_path,
        "find_package(Roundel 0.1 REQUIRED)",
        f"find_package(Roundel {MAJOR}.{MINOR} REQUIRED)",
        f'add_executable(trainer "{TRAINER}")',
        f"target_link_libraries(trainer PRIVATE Roundel::{target} m)",
    )
    build_project(prefix, tmp_path, tmp_path / "build")
    assert_works(prefix, tmp_path / "build" / "trainer", shared=target == "roundel")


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
        f'add_executable(trainer "{TRAINER}")',
        "target_link_libraries(trainer PRIVATE Roundel::roundel m)",
    )
    build_project(prefix, tmp_path, tmp_path / "build")


def test_a_copy_of_the_examples_builds_on_its_own(prefix, tmp_path):
    shutil.copytree(SOURCE / "examples", tmp_path / "examples")
    build_project(prefix, tmp_path / "examples", tmp_path / "build")
    assert_works(prefix, tmp_path / "build" / "bin" / "elastic_trainer", shared=True)
    assert "--epochs" in succeed(tmp_path / "build" / "bin" / "fashion_mnist", "--help")


def test_a_program_links_to_the_shared_library_through_pkg_config(prefix, tmp_path):
    libraries = find(prefix, "libroundel.so").parent
    flags = pkg_config(prefix, "--cflags", "--libs")
    succeed("cc", TRAINER, "-o", tmp_path / "trainer", *flags, "-lm", f"-Wl,-rpath,{libraries}")
    assert_works(prefix, tmp_path / "trainer", shared=True)


@pytest.mark.full
def test_the_readmes_program_runs_as_printed(prefix, tmp_path):
    (tmp_path / "program.c").write_text(printed_program("README.md", "c", "main("))
    flags = pkg_config(prefix, "--cflags", "--libs")
    flags.append(f"-Wl,-rpath,{find(prefix, 'libroundel.so').parent}")
    succeed("cc", "program.c", "-o", "program", *flags, cwd=tmp_path)
    succeed(prefix / "bin" / "roundel", "run", "-np", 4, "./program", cwd=tmp_path)


def test_a_program_links_to_the_static_library_through_pkg_config(prefix, tmp_path):
    # Given -lroundel, the linker prefers the shared library.
    flags = pkg_config(prefix, "--cflags", "--libs", "--static")
    flags[flags.index("-lroundel")] = "-l:libroundel.a"
    succeed("cc", TRAINER, "-o", tmp_path / "trainer", *flags)
    assert_works(prefix, tmp_path / "trainer", shared=False)


def test_pkg_config_gives_the_version_in_the_header(prefix):
    assert pkg_config(prefix, "--modversion") == [f"{MAJOR}.{MINOR}.{PATCH}"]


@pytest.mark.parametrize(
    ("path", "statement"),
    [("cli/roundel.1", '"Roundel {}"'), ("plugins/horovod/pyproject.toml", 'version = "{}"')],
)
def test_a_file_that_repeats_the_version_agrees_with_the_header(path, statement):
    assert statement.format(f"{MAJOR}.{MINOR}.{PATCH}") in (SOURCE / path).read_text()


def test_pkg_config_needs_no_other_package(prefix):
    folder = find(prefix, "roundel.pc").parent
    alone = {"PKG_CONFIG_LIBDIR": folder, "PKG_CONFIG_PATH": ""}
    assert "-lroundel" in succeed("pkg-config", "--cflags", "--libs", "roundel", **alone)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("standard", ["c99", "c11", "c++11", "c++20"])
def test_every_public_header_is_installed_and_compiles_alone(prefix, compiler, standard):
    language = standard[:-2]
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-std={standard}", "-fsyntax-only"]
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


@pytest.mark.full
@pytest.mark.parametrize("libraries", ["lib", "lib64"])
def test_an_installation_outlives_its_sources_and_its_build(tmp_path, libraries):
    tree, prefix = copy_sources(tmp_path), tmp_path / "the prefix"
    options = ["-DROUNDEL_MPI=ON", f"-DCMAKE_INSTALL_LIBDIR={libraries}"]
    # As the flags of several distributions have it.
    options += ["-DCMAKE_C_FLAGS=-flto"] if libraries == "lib64" else []
    succeed("cmake", "--preset", "release", *options, cwd=tree)
    succeed("cmake", "--build", "--preset", "release", cwd=tree, timeout=SLOW)
    succeed("cmake", "--install", tree / "build" / "release", "--prefix", prefix)
    shutil.rmtree(tree)

    assert transports(succeed(prefix / "bin" / "roundel", "info"))["mpi"].startswith("available")
    test_the_readmes_program_runs_as_printed(prefix, tmp_path)
    test_a_program_links_to_the_shared_library_through_pkg_config(prefix, tmp_path)
    test_a_program_links_to_the_static_library_through_pkg_config(prefix, tmp_path)
    build_project(prefix / libraries / "cmake", SOURCE / "examples", tmp_path / "build")
    assert_works(prefix, tmp_path / "build" / "bin" / "elastic_trainer", shared=True)
