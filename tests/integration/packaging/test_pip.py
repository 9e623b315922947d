"""The Python package from a folder, git, the source distribution and the wheel."""

import re
import shutil
import sys
import tarfile
import zipfile

import pytest
from bare import MPIRUN, BareSystem
from harness import ROUNDEL, run, succeed
from installs import NUMPY_TRAINER, SLOW, assert_trains, copy_sources, transports
from pythons import VARIABLES, python_with

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]

WITHOUT_CUDA = {"CMAKE_ARGS": "-DROUNDEL_CUDA=OFF"}


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributions")
    tree = copy_sources(folder)
    succeed(tree / "scripts" / "wheel", timeout=SLOW)
    (tree / "build" / "dist").rename(folder / "dist")
    shutil.rmtree(tree)
    return folder / "dist"


@pytest.fixture
def wheel(distributions):
    (path,) = distributions.glob("*.whl")
    return path


@pytest.fixture
def sdist(distributions):
    (path,) = distributions.glob("*.tar.gz")
    return path


@pytest.fixture
def programs(tmp_path):
    """Of a new virtual environment."""
    succeed(sys.executable, "-m", "venv", tmp_path / "the environment")
    return tmp_path / "the environment" / "bin"


def install(programs, what, **variables):
    succeed(programs / "pip", "install", what, timeout=SLOW, **variables)


def train(programs):
    return succeed(programs / "roundel", "run", "-np", 3, programs / "python", NUMPY_TRAINER)


def test_a_folder_installs_with_every_module_and_without_a_framework(programs, tmp_path):
    tree = copy_sources(tmp_path)
    install(programs, tree)
    shutil.rmtree(tree)
    assert_trains(train(programs))
    assert succeed(programs / "roundel", "info") == succeed(ROUNDEL, "info")


def test_a_git_repository_installs(programs, tmp_path):
    tree = copy_sources(tmp_path)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in ["init"], ["add", "."], ["commit", "--message", "Everything"]:
        succeed(*git, *words, cwd=tree)
    install(programs, f"git+{tree.as_uri()}", **WITHOUT_CUDA)
    shutil.rmtree(tree)
    assert_trains(train(programs))


def test_the_source_distribution_installs(programs, sdist):
    install(programs, sdist, **WITHOUT_CUDA)
    assert_trains(train(programs))


def test_the_source_distribution_has_the_sources_and_nothing_that_was_built(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"LICENSE", "CMakeLists.txt", "docs/install.md", "tests/CMakeLists.txt"} <= names
    assert [name for name in names if re.search(r"^build/|_cache/|\.(pyc|so|o)$", name)] == []


def test_pip_shows_what_to_install(programs, sdist, tmp_path):
    result = run(programs / "pip", "install", sdist, timeout=SLOW, PKG_CONFIG_LIBDIR=tmp_path)
    assert result.returncode != 0
    assert "apt-get install libuv1-dev libsodium-dev libjansson-dev\n" in result.stderr


def test_the_wheel_carries_three_libraries_and_their_licences(wheel):
    assert re.search(r"-cp39-abi3-manylinux_2_\d+_", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        names = "\n".join(archive.namelist())
    bundled = ["libjansson", "libsodium", "libuv"]
    assert sorted(re.findall(r"roundel\.libs/(\w+)", names)) == bundled
    assert sorted(re.findall(r"dist-info/licenses/(\w+)", names)) == ["LICENSE", *bundled]
    assert re.findall(r"roundel/lib/roundel/(.+)", names) == ["mpi.so"]


def test_the_wheel_looks_for_modules_in_no_temporary_folder(wheel):
    with zipfile.ZipFile(wheel) as archive:
        for name in "roundel/bin/roundel", "roundel/lib/libroundel.so.0":
            assert b"\0/usr/local/lib/roundel\0" in archive.read(name)


def test_the_wheel_has_the_ops_for_tensorflow(wheel, programs, tmp_path):
    succeed(programs / "pip", "install", "--no-deps", "--target", tmp_path / "path", wheel)
    code = "import roundel.tensorflow as hvd; hvd.init(); print(hvd.allreduce(2.0).numpy())"
    variables = VARIABLES | {"PYTHONPATH": tmp_path / "path"}
    assert succeed(python_with("newest"), "-c", code, **variables) == "2.0\n"


def test_the_wheel_trains_on_a_bare_system_and_takes_up_mpi_once_it_is_there(wheel, tmp_path):
    with BareSystem(tmp_path) as system:
        system.install("python3-venv")
        system.succeed("python3", "-m", "venv", "/the environment")
        system.succeed("/the environment/bin/pip", "install", system.bring(wheel))
        roundel = "/the environment/bin/roundel"
        trainer = ["/the environment/bin/python", system.bring(NUMPY_TRAINER)]

        assert not any(map(system.has_library, ["libuv", "libsodium", "libjansson", "libmpi"]))
        assert re.match("unavailable.*libmpi", transports(system.succeed(roundel, "info"))["mpi"])
        assert_trains(system.succeed(roundel, "run", "-np", 3, *trainer))

        system.install("openmpi-bin")
        assert_trains(system.succeed(*MPIRUN, *trainer))
