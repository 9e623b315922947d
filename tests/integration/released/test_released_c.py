"""What was written against a release, in C or in the environment, keeps working."""

import re
import shutil

import abi
import pytest
from harness import BUILD, ROUNDEL, SOURCE, succeed
from ranks import run_job

pytestmark = pytest.mark.unsanitized

LIBRARIES = BUILD / "lib"
LINK = [f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES}", "-lroundel"]
each_release = pytest.mark.parametrize("release", abi.RELEASES, ids=lambda path: path.name)


def each_build_of(*names):
    """A release's own headers stand for a binary that is not rebuilt. The coming one has none."""
    cases = [
        pytest.param(release / f"{name}.c", include, id=f"{release.name}-{name}-{which}")
        for release in abi.RELEASES
        for name in names
        for which, include in [("its own", release / "include"), ("today's", SOURCE / "include")]
        if (release / f"{name}.c").exists() and include.exists()
    ]
    return pytest.mark.parametrize(("source", "include"), cases)


def recorded_so_far(release):
    return [fact for each in abi.RELEASES if each <= release for fact in abi.recorded(each)]


@each_release
def test_the_headers_keep_every_layout_type_and_value(release):
    assert abi.breaks(recorded_so_far(release), abi.describe(SOURCE / "include")) == []


def test_whatever_is_public_has_been_recorded():
    assert abi.unrecorded() == [], "if it is public, record it: see docs/reference/compatibility.md"


@each_release
def test_the_library_keeps_its_name_and_its_symbols(release):
    promised = set(re.findall(r"(?m)^symbol (\w+): function", "\n".join(recorded_so_far(release))))
    exported = succeed("nm", "--dynamic", "--defined-only", LIBRARIES / "libroundel.so").split()
    assert promised - set(exported) == set()
    assert "[libroundel.so.0]" in succeed("readelf", "--dynamic", LIBRARIES / "libroundel.so")


def breaks_after(folder, old, new):
    first = abi.RELEASES[0]
    header = shutil.copytree(first / "include", folder / "include") / "roundel" / "roundel.h"
    assert header.read_text().count(old) == 1
    header.write_text(header.read_text().replace(old, new))
    return "\n".join(abi.breaks(abi.recorded(first), abi.describe(folder / "include")))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("int root;", "int root, more;", "roundel_op.peer"),
        ("int master_port;", "int master_port, in_padding;", "roundel_config.in_padding"),
        ("double blocked_seconds;", "int64_t blocked_seconds;", "blocked_seconds"),
        ("uint64_t internal[2];", "uint64_t internal[2], more;", "fixed roundel_span"),
        ("ROUNDEL_JOIN = 11", "ROUNDEL_JOIN = 99", "ROUNDEL_JOIN"),
        ("MAX_DIMENSIONS 32", "MAX_DIMENSIONS 8", "ROUNDEL_MAX_DIMENSIONS"),
        ("*group, int leaving)", "*group)", "roundel_commit"),
        ("int dimensions,\n", "int rank,\n", "parameters roundel_allocator"),
        ("#define ROUNDEL_VERSION_PATCH", "#define OTHER", "ROUNDEL_VERSION_PATCH"),
        ("roundel_epoch(const", "roundel_era(const", "roundel_epoch"),
    ],
)
def test_a_break_is_noticed(tmp_path, old, new, named):
    assert named in breaks_after(tmp_path, old, new)


def test_growth_at_the_end_is_no_break(tmp_path):
    assert breaks_after(tmp_path, "} roundel_op;", "int64_t more; } roundel_op;") == ""


def test_growth_may_not_end_in_padding(tmp_path):
    with pytest.raises(AssertionError, match="roundel_op ends in padding"):
        breaks_after(tmp_path, "} roundel_op;", "int more; } roundel_op;")


def build(source, include, output, *flags):
    strict = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]
    succeed("cc", *strict, f"-I{include}", source, "-o", output, *flags)
    return output


@each_build_of("trainer", "plugin")
def test_a_program_runs(source, include, tmp_path):
    program = build(source, include, tmp_path / source.stem, *LINK)
    assert run_job(3, program, tmp_path / "trace.json") == ["done"] * 3
    assert "3 ranks" in succeed(ROUNDEL, "report", tmp_path / "trace.json")


@each_build_of("readme", "guide", "overlap", "arena")
def test_a_program_of_the_manual_runs(source, include, tmp_path):
    outputs = run_job(3, build(source, include, tmp_path / source.stem, *LINK))
    is_silent = source.stem != "guide"
    assert outputs == ["" if is_silent else f"rank {rank} of 3 has 3" for rank in range(3)]


@each_build_of("transport")
def test_a_transport_conforms(source, include, tmp_path):
    module = build(source, include, tmp_path / "old.so", "-O2", "-shared", "-fPIC")
    for output in run_job(3, "conformance", 1, ROUNDEL_TRANSPORT=module):
        assert output.endswith("operations conform")


def recorded_settings():
    """Each line has a variable as it is set, and then an option as `roundel info` shows it."""
    files = [file for release in abi.RELEASES for file in release.glob("options.txt")]
    return [line.split(" -> ") for file in files for line in file.read_text().splitlines()]


def test_every_variable_keeps_its_meaning():
    for given, shown in recorded_settings():
        assert f"  {shown}\n" in succeed(ROUNDEL, "info", **dict([given.split("=")])), given


def test_every_option_has_been_recorded():
    known = {given.split("=")[0] for given, _ in recorded_settings()}
    assert set(re.findall(r"(?m)^  (ROUNDEL_\w+)=", succeed(ROUNDEL, "info"))) - known == set()
