"""Roundel as a part of another CMake project, through add_subdirectory."""

import json
import re
import shutil

import pytest
from harness import SOURCE, succeed
from installs import SLOW, TRAINER, assert_trains, copy_sources

pytestmark = [pytest.mark.unsanitized, pytest.mark.xdist_group("subproject")]

PARENT = """
cmake_minimum_required(VERSION 3.21)
project(Parent C)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Any project may call these, and they are Roundel's only lasting effect.
include(GNUInstallDirs)
find_package(PkgConfig)
find_package(Threads)

add_executable(trainer "{trainer}")
install(TARGETS trainer)
if(EXISTS "${{PART}}")
    add_subdirectory("${{PART}}" roundel)
    target_link_libraries(trainer PRIVATE Roundel::roundel m)
endif()
add_executable(unrelated "{trainer}")
set_target_properties(unrelated PROPERTIES EXCLUDE_FROM_ALL ON)

get_cmake_property(commands COMMANDS)
get_cmake_property(variables VARIABLES)
foreach(name ${{commands}})
    file(APPEND "${{PROJECT_BINARY_DIR}}/state" "command ${{name}}\\n")
endforeach()
foreach(name ${{variables}})
    string(REPLACE "\\n" " " value "${{${{name}}}}")
    file(APPEND "${{PROJECT_BINARY_DIR}}/state" "${{name}}=${{value}}\\n")
endforeach()
"""

PARENT_WITH_CUDA = f"""
cmake_minimum_required(VERSION 3.21)
project(Parent C)
add_library(NCCL::nccl INTERFACE IMPORTED)
set(ROUNDEL_CUDA ON)
add_subdirectory("{SOURCE}" roundel)
enable_language(CUDA)
add_library(kernel kernel.cu)
"""


def configure(folder, part):
    build = folder / "the build"
    shutil.rmtree(build, ignore_errors=True)
    (folder / "CMakeLists.txt").write_text(PARENT.format(trainer=TRAINER))
    query = build / ".cmake/api/v1/query"
    query.mkdir(parents=True)
    (query / "codemodel-v2").touch()
    succeed("cmake", "-S", folder, "-B", build, "-G", "Ninja", f"-DPART={part}")
    return build


def observe(build):
    replies = build / ".cmake/api/v1/reply"
    targets = [json.loads(path.read_text()) for path in replies.glob("target-*.json")]
    folders = [json.loads(path.read_text()) for path in replies.glob("directory-*.json")]
    commands = json.loads((build / "compile_commands.json").read_text())
    return {
        "state": set((build / "state").read_text().splitlines()),
        "targets": {target["name"] for target in targets},
        "installed": [
            path for each in folders for it in each["installers"] for path in it["paths"]
        ],
        "flags": [each["command"] for each in commands if "unrelated" in each["command"]],
    }


@pytest.fixture(scope="module")
def parents(tmp_path_factory):
    """The same project, without Roundel and with it."""
    folder = tmp_path_factory.mktemp("parent")
    return [observe(configure(folder, part)) for part in ("", SOURCE)]


def test_the_parent_keeps_its_variables_its_cache_and_its_commands(parents):
    without, within = parents
    changed = {line.partition("=")[0] for line in without["state"] ^ within["state"]}
    # FindPkgConfig and CMake keep notes of their own.
    expected = r"(?i).*roundel.*|command _.*|CMAKE_NUMBER_OF_MAKEFILES|prefix_result"
    expected += "|PART|commands|variables|name"
    assert "ROUNDEL_BUILD_CLI" in changed
    assert [name for name in changed if not re.fullmatch(expected, name)] == []


def test_the_parent_keeps_its_flags(parents):
    without, within = parents
    assert within["flags"] == without["flags"] != []


def test_the_parent_installs_only_its_own_files(parents):
    assert parents[1]["installed"] == ["trainer"]


def test_every_new_target_has_the_name_of_the_project_in_it(parents):
    without, within = parents
    added = within["targets"] - without["targets"]
    assert "roundel" in added
    assert [name for name in added if not name.startswith("roundel")] == []


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("nvcc"), reason="this needs the CUDA toolkit")
def test_a_parent_with_its_own_cuda_and_nccl_can_ask_for_the_modules(tmp_path):
    (tmp_path / "kernel.cu").touch()
    (tmp_path / "CMakeLists.txt").write_text(PARENT_WITH_CUDA)
    succeed("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja")
    assert "roundel_cuda:" in succeed("ninja", "-C", tmp_path / "build", "-t", "targets", "all")


@pytest.mark.full
def test_the_parent_builds_a_trainer(tmp_path):
    tree = copy_sources(tmp_path)
    build = configure(tmp_path, tree)
    succeed("cmake", "--build", build, timeout=SLOW)
    shutil.rmtree(tree)
    assert_trains(succeed(build / "roundel/bin/roundel", "run", "-np", 3, build / "trainer"))
