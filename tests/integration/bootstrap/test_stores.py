"""Rendezvous through a shared folder, or through the caller's store."""

import stat
import time

import pytest
from harness import BUILD, SOURCE, TIMEOUT, succeed
from listeners import listening_addresses
from namespaces import SpreadJob, network
from ranks import Job

NO_ADDRESS = {"MASTER_ADDR": "", "MASTER_PORT": ""}
PLACES = ["0/4 0/2 shm tcp", "1/4 1/2 shm tcp", "2/4 0/1 shm tcp", "3/4 0/1 shm tcp"]


@pytest.fixture(scope="module")
def hosts():
    with network(3) as made:
        for host in made:
            host.add_bridge("docker0", "172.17.0.1/16")
        yield made


def in_folder(hosts, folder, **variables):
    """No rank has a home, so only the folder can give them a secret."""
    variables = NO_ADDRESS | {"ROUNDEL_SECRET": "", "HOME": "/dev/null"} | variables
    return SpreadJob(hosts, [0, 0, 1, 2], "scenario", "join", ROUNDEL_STORE=folder, **variables)


def wait_for_notice(folder):
    deadline = time.monotonic() + TIMEOUT
    while not (folder / "roundel-meeting").exists():
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return folder / "roundel-meeting"


def test_hosts_with_equal_bridges_meet_in_a_new_folder_and_leave_nothing(hosts, tmp_path):
    folder = tmp_path / "made on" / "demand"
    with in_folder(hosts, folder) as job:
        job.start(0)
        assert stat.S_IMODE(wait_for_notice(folder).stat().st_mode) == 0o600
        for rank in 1, 2, 3:
            job.start(rank)
        assert job.finish() == PLACES
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("ports", ["", "20000-20009"], ids=["another port", "the same port"])
def test_the_file_of_a_killed_job_does_not_mislead_the_next(hosts, tmp_path, ports):
    with in_folder(hosts, tmp_path, ROUNDEL_PORTS=ports) as earlier:
        earlier.start(0)
        wait_for_notice(tmp_path)
    with in_folder(hosts, tmp_path, ROUNDEL_PORTS=ports) as job:
        probe = job.start(3, ROUNDEL_START_TIMEOUT=0.3).finish()
        assert "did not reach rank 0" in probe and "10.0.0.1 port" in probe
        assert "172.17.0.1" not in probe
        ranks = [job.start(rank) for rank in (3, 2, 1, 0)]
        assert [rank.finish() for rank in reversed(ranks)] == PLACES


@pytest.mark.parametrize("junk", [b"", b"roundel 1 ", b"roundel 2 0 0 - 1", b"\xff" * 5000])
def test_anything_else_under_that_name_is_replaced(hosts, tmp_path, junk):
    (tmp_path / "roundel-meeting").touch(mode=0o600)
    (tmp_path / "roundel-meeting").write_bytes(junk)
    with in_folder(hosts, tmp_path) as job:
        assert "no notice in ROUNDEL_STORE" in job.start(1, ROUNDEL_START_TIMEOUT=0.05).finish()
        assert [rank.finish() for rank in job.start_all()] == PLACES


def test_a_notice_that_others_can_read_is_not_followed(hosts, tmp_path):
    with in_folder(hosts, tmp_path) as job:
        job.start(0)
        wait_for_notice(tmp_path).chmod(0o644)
        assert "no notice" in job.start(2, ROUNDEL_START_TIMEOUT=0.2).finish()


def test_a_secret_stays_out_of_the_folder_and_a_wrong_one_is_named(hosts, tmp_path):
    with in_folder(hosts, tmp_path, ROUNDEL_SECRET="the secret of this job") as job:
        job.start(0)
        assert wait_for_notice(tmp_path).read_text().split()[4] == "-"
        refusal = job.start(2, ROUNDEL_SECRET="the secret of another").finish()
        assert "has its secret from ROUNDEL_SECRET" in refusal and "did not reach" not in refusal


def test_a_folder_that_cannot_be_written_is_named():
    with Job(3, "scenario", "join", ROUNDEL_STORE="/dev/null/meetings") as job:
        wanted = 'cannot write in ROUNDEL_STORE="/dev/null/meetings": Not a directory'
        assert wanted in job.start(0).finish()


def test_a_job_on_one_host_waits_on_loopback(tmp_path):
    with Job(3, "scenario", "join", ROUNDEL_STORE=tmp_path, LOCAL_WORLD_SIZE=3) as job:
        first = job.start(0)
        wait_for_notice(tmp_path)
        assert [address for address, _ in listening_addresses(first.process.pid)] == ["0100007F"]
        job.start(1)
        job.start(2)
        assert job.finish() == [f"{rank}/3 {rank}/3 shm" for rank in range(3)]


def test_the_callers_store_serves_one_group_after_another(hosts, tmp_path):
    with SpreadJob(hosts, [1, 0, 2, 1], "scenario", "own_store", tmp_path, **NO_ADDRESS) as job:
        job.start_all()
        assert job.finish() == ["done"] * 4


@pytest.mark.parametrize("rank, callback", [(0, "store_set"), (1, "store_get")])
def test_a_callback_that_fails_is_named(tmp_path, rank, callback):
    with Job(3, "scenario", "own_store", tmp_path / "missing", LOCAL_WORLD_SIZE=3) as job:
        assert f"config.{callback} failed" in job.start(rank).finish()


@pytest.mark.full
@pytest.mark.unsanitized
def test_the_example_meets_through_a_real_gloo_store(hosts, tmp_path):
    program, libraries = tmp_path / "gloo_store", BUILD / "lib"
    link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lroundel", "-lgloo", "-pthread"]
    source = [f"-I{SOURCE / 'include'}", SOURCE / "examples" / "gloo_store.cc"]
    succeed("c++", "-Wall", "-Wextra", "-Werror", *source, "-o", program, *link)
    script = f'exec "{program}" "{tmp_path}" "$RANK" "$WORLD_SIZE"'
    with SpreadJob(hosts, [0, 1, 2, 2], "/bin/sh", "-c", script, **NO_ADDRESS) as job:
        job.start_all()
        assert job.finish() == ["the ranks add up to 6"] * 4
