"""The Debian packages."""

import re
import shutil

import pytest
from bare import MPIRUN, BareSystem
from harness import BUILD, SOURCE, succeed
from installs import SLOW, TRAINER, assert_trains, copy_sources, printed_program, transports

pytestmark = [
    pytest.mark.unsanitized,
    pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="this needs Debian's tools"),
    pytest.mark.xdist_group("debs"),
]


def by_name(folder):
    return {path.name.partition("_")[0]: path for path in folder.glob("*.deb")}


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages") / "with a space"
    succeed("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    return by_name(folder)


def dependencies(package):
    field = succeed("dpkg-deb", "--field", package, "Depends")
    return {each.split()[0] for each in field.split(",")}


def files(package):
    return re.findall(r"(?m)^[-l].*? \.(/\S+)", succeed("dpkg-deb", "--contents", package))


def test_the_main_package_depends_on_five_libraries_only(packages):
    names = {re.match("[a-z]+", name)[0] for name in dependencies(packages["roundel"])}
    assert names == {"libc", "libjansson", "libssl", "libuv", "zlib"}


def test_the_mpi_module_is_a_package_that_brings_mpi(packages):
    needed = dependencies(packages["roundel-mpi"])
    assert "roundel" in needed and any("mpi" in name for name in needed)


def test_every_package_has_a_copyright_file_and_stays_in_usr(packages):
    assert "roundel" in packages
    for name, package in packages.items():
        assert f"/usr/share/doc/{name}/copyright" in files(package)
        assert [file for file in files(package) if not file.startswith("/usr/")] == []


def test_the_manual_page_is_compressed(packages):
    pages = [file for file in files(packages["roundel"]) if "/man/" in file]
    assert pages == ["/usr/share/man/man1/roundel.1.gz"]


def test_the_unpacked_package_trains(packages, tmp_path):
    succeed("dpkg-deb", "--extract", packages["roundel"], tmp_path)
    (library,) = tmp_path.rglob("libroundel.so")
    flags = [f"-I{tmp_path}/usr/include", library, f"-Wl,-rpath,{library.parent}", "-lm"]
    succeed("cc", TRAINER, "-o", tmp_path / "trainer", *flags)
    assert_trains(succeed(tmp_path / "usr/bin/roundel", "run", "-np", 3, tmp_path / "trainer"))


@pytest.mark.full
def test_apt_installs_the_packages_on_a_bare_system(tmp_path):
    tree = copy_sources(tmp_path)
    succeed(tree / "scripts" / "deb", timeout=SLOW)
    packages = by_name((tree / "build" / "dist").rename(tmp_path / "dist"))
    shutil.rmtree(tree)

    with BareSystem(tmp_path) as system:
        system.install(system.bring(packages["roundel"]), "gcc", "libc6-dev", "pkg-config")
        assert not system.has_library("libmpi")
        flags = system.succeed("pkg-config", "--cflags", "--libs", "roundel").split()
        system.succeed("gcc", system.bring(TRAINER), "-o", "/trainer", *flags, "-lm")
        assert_trains(system.succeed("roundel", "run", "-np", 3, "/trainer"))

        (system.root / "program.c").write_text(printed_program("README.md", "c", "main("))
        system.succeed("gcc", "/program.c", "-o", "/program", *flags)
        system.succeed("roundel", "run", "-np", 4, "/program")

        system.install("cmake", "make")
        shutil.copytree(SOURCE / "examples", system.root / "examples")
        system.succeed("cmake", "-S", "/examples", "-B", "/built")
        system.succeed("cmake", "--build", "/built", "--target", "elastic_trainer")
        assert_trains(system.succeed("roundel", "run", "-np", 3, "/built/bin/elastic_trainer"))

        modules = [system.bring(path) for name, path in packages.items() if name != "roundel"]
        system.install(*modules, "openmpi-bin")
        assert transports(system.succeed("roundel", "info"))["mpi"].startswith("available")
        assert_trains(system.succeed(*MPIRUN, "/trainer"))
