"""Containers that share their host's network, each with a /dev of its own."""

import contextlib
import subprocess

import pytest
from namespaces import SpreadJob, network, tool
from pythons import VARIABLES, plain_python

PROGRAM = """
import numpy, roundel as hvd
from roundel._clusters.job import this_host
hvd.init()
total = hvd.allreduce(numpy.arange(5) * hvd.rank() + 1, op=hvd.Sum)
assert total.tolist() == [i * sum(range(hvd.size())) + hvd.size() for i in range(5)]
print(f"{hvd.local_rank()}/{hvd.local_size()} {hvd.cross_rank()}/{hvd.cross_size()}")
print(hvd.is_homogeneous())
print(this_host("").key)
"""


@pytest.fixture(scope="module")
def hosts():
    with network(2) as made:
        yield made


@contextlib.contextmanager
def container(host, files):
    """Gives the words that enter it from the host. Plain files stand for its devices."""
    script = f"mount -t tmpfs dev /dev; cd /dev; mkdir nvidia-caps; touch null nvidiactl {files}"
    command = [*host.entry, tool("unshare"), "--mount", "sh", "-ec", f"{script}; echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"\n":
            pytest.skip("mount namespaces are not allowed here")
        yield [tool("nsenter"), f"--target={holder.pid}", "--mount"]


@contextlib.contextmanager
def job_in(hosts, containers, homes, *command):
    """`containers` has each one's host and files, and `homes` each rank's container."""
    with contextlib.ExitStack() as stack:
        entries = [stack.enter_context(container(hosts[at], files)) for at, files in containers]
        placement = [containers[home][0] for home in homes]
        job = stack.enter_context(SpreadJob(hosts, placement, *command, **VARIABLES))
        for rank, home in enumerate(homes):
            job.start(rank, entries[home])
        yield job


@pytest.mark.parametrize(
    "files, local",
    [
        (["nvidia3", "nvidia0", "nvidia12"], ["0/1"] * 3),
        ([f"nvidia0 nvidia-caps/nvidia-cap{part}" for part in (3, 12, 21)], ["0/1"] * 3),
        (
            [
                "nvidia0 nvidia1",
                "nvidia1 nvidia0 nvidia-uvm",
                "nvidia0 nvidia1 nvidia-caps/nvidia-cap1",
            ],
            ["0/3", "1/3", "2/3"],
        ),
        (["", "", ""], ["0/3", "1/3", "2/3"]),
    ],
    ids=["a GPU each", "a part of one each", "all GPUs each", "no GPUs"],
)
def test_the_local_rank_counts_the_ranks_that_have_the_same_gpus(hosts, files, local):
    with job_in(hosts, [(0, each) for each in files], range(3), "scenario", "local_place") as job:
        assert job.finish() == local


def test_containers_with_their_own_gpus_still_share_memory(hosts):
    containers = [(0, f"nvidia{gpu}") for gpu in range(3)]
    with job_in(hosts, containers, range(3), "scenario", "transports_in_use") as job:
        assert job.finish() == ["shm"] * 3


def test_the_cross_ranks_and_the_hosts_of_spark_and_ray_follow(hosts):
    containers = [(0, "nvidia0 nvidia1"), (0, "nvidia2"), (1, "nvidia0 nvidia1")]
    homes = [0, 1, 0, 2, 2]
    with job_in(hosts, containers, homes, *plain_python(), "-c", PROGRAM) as job:
        places, homogeneous, keys = zip(*(output.splitlines() for output in job.finish()))
    assert places == ("0/2 0/3", "0/1 1/3", "1/2 0/2", "0/2 2/3", "1/2 1/2")
    assert set(homogeneous) == {"False"}
    assert [keys.index(key) for key in keys] == [homes.index(home) for home in homes]
