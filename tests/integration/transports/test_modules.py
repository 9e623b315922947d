"""A third party's transport: the example, and what can be wrong with a module."""

import re
import shutil

import pytest
from harness import BUILD, ROUNDEL, SOURCE, succeed
from namespaces import SpreadJob, network
from ranks import HOST, Job, run_job

EXAMPLE = SOURCE / "examples" / "transport"
HEADER = (SOURCE / "include" / "roundel" / "transport.h").read_text()
ABI = int(re.search(r"#define ROUNDEL_TRANSPORT_ABI (\d+)", HEADER)[1])
# The example as the usual build makes it, with any sanitizers.
MODULE = BUILD / "lib" / "unix.so"


def conform(size, module, seed):
    for output in run_job(size, "conformance", seed, ROUNDEL_TRANSPORT=module):
        assert output.endswith("operations conform")


@pytest.mark.unsanitized
def test_the_example_builds_against_the_installed_headers_and_conforms(tmp_path):
    prefix, source, build = (tmp_path / name for name in ("prefix", "source", "build"))
    succeed("cmake", "--install", BUILD, "--prefix", prefix)
    shutil.copytree(EXAMPLE, source)
    succeed("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    succeed("cmake", "--build", build)
    conform(3, build / "unix.so", seed=1)


@pytest.mark.no_asan
@pytest.mark.no_tsan
@pytest.mark.parametrize(
    "size", [4, *(pytest.param(size, marks=pytest.mark.full) for size in (1, 2, 7))]
)
def test_the_example_conforms(size):
    conform(size, MODULE, seed=size)


def test_a_module_that_is_asked_for_is_the_only_transport_in_use():
    assert run_job(3, "scenario", "transports_in_use", ROUNDEL_TRANSPORT=MODULE) == ["unix"] * 3


def test_info_shows_a_module_in_its_own_words():
    line = "  unix      available: as ROUNDEL_TRANSPORT asks; an example over Unix sockets\n"
    assert line in succeed(ROUNDEL, "info", ROUNDEL_TRANSPORT=MODULE)


def test_the_survivors_name_a_rank_that_was_killed():
    with Job(3, "scenario", "endless", 500_000, ROUNDEL_TRANSPORT=MODULE) as job:
        ranks = job.start_all()
        assert [rank.read_line() for rank in ranks] == ["running"] * 3
        ranks.pop(1).process.kill()
        for rank in ranks:
            assert f"lost rank 1 ({HOST}): its socket closed" in rank.finish()


def refusal_of(job, transports):
    """The one message with which every rank fails."""
    ranks = [job.start(rank, ROUNDEL_TRANSPORT=each) for rank, each in enumerate(transports)]
    job.finish(code=1)
    (message,) = {rank.errors() for rank in ranks}
    return message


def test_a_local_module_is_refused_across_hosts():
    with network(2) as hosts, SpreadJob(hosts, [0, 0, 1], "hello") as job:
        message = refusal_of(job, [MODULE] * 3)
    assert "ROUNDEL_TRANSPORT=unix, but rank 0 (node0) and rank 2 (node1) are on diff" in message


def test_ranks_with_different_transports_are_refused():
    with Job(3, "hello") as job:
        message = refusal_of(job, [MODULE, MODULE, "tcp"])
    assert f"ROUNDEL_TRANSPORT is unix on rank 0 ({HOST}) but tcp on rank 2" in message


def spoil(folder, pattern, replacement):
    """Builds the example with one mistake in it."""
    text, count = re.subn(pattern, replacement, (EXAMPLE / "unix.c").read_text())
    assert count == 1
    source, module = folder / "spoilt.c", folder / "spoilt.so"
    source.write_text(text)
    succeed("cc", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{SOURCE}/include", source, "-o", module)
    return module


def reason_for_refusing(module):
    """Only rank 1 has the bad module. The others, and `roundel info`, must give its reason."""
    with Job(3, "hello") as job:
        message = refusal_of(job, [MODULE, module, MODULE])
    start, _, reason = message.partition("ROUNDEL_TRANSPORT: ")
    assert start == f"hello: roundel: rank 1 ({HOST}): "
    info = succeed(ROUNDEL, "info", ROUNDEL_TRANSPORT=module)
    assert f"  module    unavailable: ROUNDEL_TRANSPORT: {reason}" in info
    return reason.rstrip("\n")


def test_another_abi_version_is_refused(tmp_path):
    module = spoil(tmp_path, "= ROUNDEL_TRANSPORT_ABI", f"= {ABI + 1}")
    version = succeed(ROUNDEL, "--version").split()[1]
    assert reason_for_refusing(module) == (
        f'"{module}" was built for transport ABI {ABI + 1}, but Roundel {version} has ABI {ABI}; '
        "upgrade Roundel"
    )


def test_a_library_without_the_symbol_is_refused(tmp_path):
    module = spoil(tmp_path, "roundel_module =", "another_name =")
    reason = f'"{module}" is not a transport: it exports no roundel_module'
    assert reason_for_refusing(module) == reason


def test_a_missing_file_is_refused(tmp_path):
    reason = reason_for_refusing(tmp_path / "absent.so")
    assert re.fullmatch(r'cannot load it: ".*/absent\.so: .*No such file or directory"', reason)


def test_a_module_that_needs_an_undefined_function_is_refused(tmp_path):
    module = spoil(tmp_path, r"return link->epoll;", "int undefined(void); return undefined();")
    assert re.fullmatch(
        r"cannot load it: .*undefined symbol: undefined.*", reason_for_refusing(module)
    )


@pytest.mark.parametrize(
    "field",
    ["struct_size", "name", "probe", "open", "connect", "close", "window", "write", "read", "arm"],
)
def test_a_module_that_leaves_out_a_field_is_refused(tmp_path, field):
    module = spoil(tmp_path, rf"(?m)^    \.{field} = .*\n", "")
    assert reason_for_refusing(module) == f'"{module}" does not set roundel_module\'s {field}'


def test_a_module_whose_probe_fails_is_refused_in_its_own_words(tmp_path):
    module = spoil(tmp_path, r"int trial = new_socket\(\);", "int trial = -1; errno = EMFILE;")
    assert reason_for_refusing(module) == "cannot create a Unix socket: Too many open files"
