"""The Python package from a folder, git, the source distribution and the wheel."""

import json
import os
import re
import shlex
import shutil
import sys
import tarfile
import zipfile

import pytest
from bare import MPIRUN, BareSystem
from devices import needs_the_build
from harness import BUILD, ROUNDEL, run, succeed
from installs import NUMPY_TRAINER, SLOW, assert_trains, copy_sources, printed_program, transports
from pythons import VARIABLES, python_with

pytestmark = [pytest.mark.full, pytest.mark.unsanitized]

GPU_MODULES = ["bench_cuda.so", "cuda.so", "nccl.so"]
NO_CIPHERS = """openssl_conf = start
[start]
providers = providers
[providers]
null = null
[null]
activate = 1
"""


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    if not any(map(shutil.which, ["micromamba", "mamba", "conda"])):
        pytest.skip("scripts/wheel needs micromamba, mamba or conda")
    folder = tmp_path_factory.mktemp("distributions")
    tree = copy_sources(folder)
    succeed(tree / "scripts" / "wheel", timeout=SLOW)
    (tree / "build" / "dist").rename(folder / "dist")
    shutil.rmtree(tree)
    return folder / "dist"


@pytest.fixture(scope="module")
def wheel_from_git(tmp_path_factory):
    """What `pip install git+file://...` builds, kept so that each environment need not build it."""
    folder = tmp_path_factory.mktemp("git")
    tree = copy_sources(folder)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in ["init"], ["add", "."], ["commit", "--message", "Everything"]:
        succeed(*git, *words, cwd=tree)
    succeed(sys.executable, "-m", "venv", folder / "venv")
    command = [folder / "venv/bin/pip", "wheel", "--no-deps", f"git+{tree.as_uri()}"]
    succeed(*command, cwd=folder, timeout=SLOW)
    shutil.rmtree(tree)
    (path,) = folder.glob("*.whl")
    return path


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


@pytest.fixture
def driver(tmp_path):
    """For LD_LIBRARY_PATH. It makes the double the driver, and hides any NCCL of the system's."""
    folder = tmp_path / "driver"
    folder.mkdir()
    (folder / "libcuda.so.1").symlink_to(BUILD / "double/libcuda.so.1")
    (folder / "libnccl.so.2").symlink_to(BUILD / "double/profiler.so")
    return folder


def install(programs, what, **variables):
    succeed(programs / "pip", "install", what, timeout=SLOW, **variables)


def packages_of(programs):
    (folder,) = programs.parent.glob("lib/python*/site-packages")
    return folder


def train(programs):
    return succeed(programs / "roundel", "run", "-np", 3, programs / "python", NUMPY_TRAINER)


def test_a_folder_installs_with_every_module_and_without_a_framework(programs, tmp_path):
    """Nor does it need the CUDA toolkit, which is hidden from CMake."""
    tree = copy_sources(tmp_path)
    install(programs, tree, CMAKE_ARGS="-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON")
    shutil.rmtree(tree)
    modules = packages_of(programs).glob("roundel/lib/roundel/*")
    assert sorted(module.name for module in modules) == sorted([*GPU_MODULES, "mpi.so"])
    assert_trains(train(programs))
    assert succeed(programs / "roundel", "info") == succeed(ROUNDEL, "info")
    finding = """from importlib.metadata import entry_points
print(entry_points(group="torch.backends")["roundel"].load())"""
    assert "register_torch_backend" in succeed(programs / "python", "-c", finding)


def test_a_git_repository_installs(programs, wheel_from_git):
    install(programs, wheel_from_git)
    assert_trains(train(programs))


@pytest.mark.parametrize("package", ["wheel", "wheel_from_git"])
@pytest.mark.parametrize(
    ("environment", "page", "framework"),
    [
        ("newest", "README.md", "keras"),
        ("torch-newest", "README.md", "torch"),
        ("jax-newest", "docs/guide/jax.md", "jax"),
    ],
    ids=["keras", "torch", "jax"],
)
def test_a_first_program_runs_as_printed(request, package, environment, page, framework, tmp_path):
    """A framework is too large to fetch again, so the new environment borrows its folder."""
    python, programs = python_with(environment), tmp_path / "venv" / "bin"
    succeed(python, "-m", "venv", programs.parent)
    install(programs, request.getfixturevalue(package), PIP_NO_DEPS=1)
    borrowed = succeed(python, "-c", "import sysconfig; print(sysconfig.get_path('platlib'))")
    (packages_of(programs) / "framework.pth").write_text(borrowed)

    (tmp_path / "train.py").write_text(printed_program(page, "python", f"import {framework}"))
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    command = ["sh", "-c", "roundel run -np 4 python train.py"]
    output = succeed(*command, cwd=tmp_path, timeout=SLOW, PATH=path, PYTHONPATH="")
    assert float(re.findall(r"loss: (\S+)", output)[-1]) < 0.01


def test_the_source_distribution_installs(programs, sdist):
    install(programs, sdist)
    assert_trains(train(programs))


def test_the_source_distribution_has_the_sources_and_nothing_that_was_built(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"LICENSE", "CMakeLists.txt", "docs/guide/install.md", "tests/CMakeLists.txt"} <= names
    assert [name for name in names if re.search(r"^build/|_cache/|\.(pyc|so|o)$", name)] == []


def test_pip_shows_what_to_install(programs, sdist, tmp_path):
    result = run(programs / "pip", "install", sdist, timeout=SLOW, PKG_CONFIG_LIBDIR=tmp_path)
    assert result.returncode != 0
    assert "apt-get install libuv1-dev libssl-dev libjansson-dev zlib1g-dev\n" in result.stderr


def test_the_wheel_carries_three_libraries_and_their_licences(wheel):
    assert re.search(r"-cp39-abi3-manylinux_2_\d+_", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        names = "\n".join(archive.namelist())
    bundled = ["libcrypto", "libjansson", "libuv"]
    assert sorted(re.findall(r"roundel\.libs/(\w+)", names)) == bundled
    assert sorted(re.findall(r"dist-info/licenses/(\w+)", names)) == ["LICENSE", *bundled, "nvtx"]
    assert sorted(re.findall(r"roundel/lib/roundel/(.+)", names)) == sorted(
        [*GPU_MODULES, "mpi.so"]
    )


def test_the_wheels_openssl_is_its_own_whatever_else_the_process_has(wheel, programs, tmp_path):
    """A framework's BoringSSL has functions of the same names, and a configuration that leaves
    OpenSSL with no cipher stands for one that names modules which this copy cannot load."""
    install(programs, wheel)
    assert "AES-256-GCM, from OpenSSL 4." in succeed(programs / "roundel", "info")

    names = ["EVP_CipherUpdate", "HMAC", "OPENSSL_init_crypto", "OpenSSL_version"]
    source = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in names)
    (tmp_path / "other.c").write_text(source)
    succeed("cc", "-shared", "-fPIC", "-o", tmp_path / "other.so", tmp_path / "other.c")
    (tmp_path / "openssl.cnf").write_text(NO_CIPHERS)
    (tmp_path / "trainer.py").write_text(
        f"""import ctypes, hashlib, os, runpy, ssl
ctypes.CDLL({str(tmp_path / "other.so")!r}, os.RTLD_GLOBAL)
os.environ["OPENSSL_CONF"] = {str(tmp_path / "openssl.cnf")!r}
runpy.run_path({str(NUMPY_TRAINER)!r}, run_name="__main__")"""
    )
    command = [programs / "roundel", "run", "-np", 3, programs / "python", tmp_path / "trainer.py"]
    assert_trains(succeed(*command, ROUNDEL_TRANSPORT="tcp", ROUNDEL_ENCRYPT="all"))

    (library,) = packages_of(programs).glob("roundel.libs/libcrypto-*")
    exported = re.findall(r"(?m) [^A] (\w+)", succeed("nm", "--dynamic", "--defined-only", library))
    assert exported and all(name.startswith("roundel_") for name in exported)


@pytest.mark.parametrize("module", GPU_MODULES)
def test_a_gpu_module_of_the_wheel_needs_only_the_c_library(wheel, module, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        path = archive.extract(f"roundel/lib/roundel/{module}", tmp_path)
    needed = re.findall(r"NEEDED +(\w+)", succeed("objdump", "-p", path))
    assert "libc" in needed and set(needed) <= {"libc", "libm", "ld"}


def test_the_wheel_has_clangs_kernel_and_ranges_for_a_profiler(wheel):
    with zipfile.ZipFile(wheel) as archive:
        module = archive.read("roundel/lib/roundel/nccl.so")
    assert b"Generated by LLVM NVPTX" in module and b"NVTX_INJECTION64_PATH" in module


@needs_the_build
@pytest.mark.parametrize("has_nccl", [True, False], ids=["nccl", "staged"])
def test_the_wheel_runs_a_device_job_with_the_nccl_that_is_beside_it(
    wheel, programs, driver, has_nccl
):
    """As NCCL, the double is where pip puts that, and where no loader looks."""
    install(programs, wheel)
    nccl = packages_of(programs) / "nvidia/nccl/lib/libnccl.so.2"
    if has_nccl:
        nccl.parent.mkdir(parents=True)
        nccl.symlink_to(driver / "libcuda.so.1")

    found = transports(succeed(programs / "roundel", "info", LD_LIBRARY_PATH=driver))["nccl"]
    assert found.startswith("available") if has_nccl else "pip install" in found, found
    words = shlex.split("bench --device cuda -np 3 allreduce -b 4K -e 1M -f 256 -n 1 -w 0 -J -")
    report = json.loads(succeed(programs / "roundel", *words, LD_LIBRARY_PATH=driver))
    assert (report["gpu"], report["wrong"], len(report["results"])) == ("CPU double", 0, 2)
    for row in report["results"]:
        is_staged = row["in_place"]["sent_bytes"] >= row["size"] / 2
        assert is_staged != has_nccl


@needs_the_build
@pytest.mark.parametrize(
    "package, version", [("nvidia-nccl-cu12", "2.18.1"), ("nvidia-nccl-cu13", "2.32.7")]
)
def test_the_wheel_loads_a_real_nccl_whose_header_agrees_with_ours(
    wheel, programs, driver, package, version
):
    """The module is available only if the library has every function that it calls."""
    install(programs, wheel)
    succeed(programs / "pip", "install", "--no-deps", f"{package}=={version}", timeout=SLOW)
    root = packages_of(programs) / "nvidia/nccl"
    found = transports(succeed(programs / "roundel", "info", LD_LIBRARY_PATH=driver))["nccl"]
    assert found.startswith("available") and f"NCCL {version} from" in found, found

    commands = json.loads((BUILD / "compile_commands.json").read_text())
    (entry,) = (each for each in commands if each["file"].endswith("doubles/declarations.c"))
    flags = re.findall(r'-(?:I|isystem |D)(?:"[^"]*"|\S+)', entry["command"])
    command = ["cc", "-fsyntax-only", "-H", "-I", root / "include", *shlex.split(" ".join(flags))]
    result = run(*command, entry["file"])
    assert result.returncode == 0 and f"{root}/include/nccl.h" in result.stderr, result.stderr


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

        assert not any(map(system.has_library, ["libuv", "libjansson", "libmpi"]))
        assert re.match("unavailable.*libmpi", transports(system.succeed(roundel, "info"))["mpi"])
        for module in "cuda", "nccl":
            found = transports(system.succeed(roundel, "info"))[module]
            assert re.match("unavailable.*install.* driver", found), found
        assert_trains(system.succeed(roundel, "run", "-np", 3, *trainer))

        system.install("openmpi-bin")
        assert_trains(system.succeed(*MPIRUN, *trainer))
