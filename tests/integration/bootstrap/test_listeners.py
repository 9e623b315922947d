"""On which of their hosts' addresses rank 0 and elastic members wait for other ranks."""

import time
from pathlib import Path

import pytest
from elastic import ENDLESS, follow_all, launched
from harness import TIMEOUT
from listeners import decoded, wait_for_listener
from names import named_entry
from namespaces import SpreadJob, address, address6, network, write_remote_shell

LOOPBACKS = {"127.0.0.1", "127.0.1.1"}
# In a network that no job uses.
UNUSED = "192.168.5.1"


@pytest.fixture(scope="module")
def hosts():
    """Each has an ordinary network with the default route, a fast one, and one more interface."""
    with network(3, lambda host: [4, 6]) as made:
        for index, host in enumerate(made):
            host.configure(
                f"address add 10.9.0.{index + 1}/24 dev eth0 label eth0:fast",
                "link add name other up type bridge",
                f"address add {UNUSED}/24 dev other",
                "route add default dev eth0",
            )
        yield made


def listeners_on(host, port=None):
    """The addresses at which any process of that host listens."""
    tables = Path(f"/proc/{host.holder.pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    found = [row[1].split(":") for row in rows if row[3] == "0A"]
    return {decoded(digits) for digits, number in found if port in (None, int(number, 16))}


def await_listeners(host, expected, port=None):
    """A process opens its sockets one after another."""
    deadline = time.monotonic() + TIMEOUT
    while (found := listeners_on(host, port)) < expected and time.monotonic() < deadline:
        time.sleep(0.005)
    assert found == expected


def with_names(hosts, host, folder, *lines):
    return named_entry(hosts, hosts[host], folder, extra_lines=lines)[len(hosts[host].entry) :]


FAST = {"ROUNDEL_IFACE": "eth0:fast"}
BOTH = [f"{address(0)} both", f"{address6(0)} both"]
# Rank 0's MASTER_ADDR, that of its neighbour and of the others, more variables, and the listeners.
CASES = {
    "address": ("10.9.0.1", ["10.9.0.1"] * 3, {}, {"10.9.0.1"}),
    "address beside an interface": (address(0), [address(0)] * 3, FAST, {address(0)}),
    "both families": ("both", ["both", address(0), address6(0)], {}, {address(0), address6(0)}),
    "service": ("10.96.0.7", [address(0)] * 3, {}, {address(0)}),
    "service and interface": ("10.96.0.7", [address(0)] * 3, FAST, {address(0), "10.9.0.1"}),
    "loopback name": ("node0", ["node0"] * 3, {}, {"::"}),
    "loopback name and interface": (
        "node0",
        ["node0"] * 3,
        FAST,
        {"127.0.1.1", address(0), "10.9.0.1"},
    ),
    "later name and interface": ("later", [address(0)] * 3, FAST, {address(0), "10.9.0.1"}),
    "wildcard": ("0.0.0.0", [address(0), address(0), address6(0)], FAST, {"::"}),
}


@pytest.mark.parametrize("own, called, variables, expected", CASES.values(), ids=CASES)
def test_rank_0_listens_where_it_will_be_called(hosts, tmp_path, own, called, variables, expected):
    placement = [0, 0, 1, 2]
    with SpreadJob(hosts, placement, "scenario", "join", **variables) as job:
        for rank, master in enumerate([own, *called]):
            job.start(rank, with_names(hosts, placement[rank], tmp_path, *BOTH), MASTER_ADDR=master)
            if rank == 0:
                await_listeners(hosts[0], expected)
        assert [output.split()[0] for output in job.finish()] == [f"{i}/4" for i in range(4)]


def test_rank_0_says_where_it_has_waited_in_vain(hosts):
    with SpreadJob(hosts, [0, 1, 2], "scenario", "join", ROUNDEL_START_TIMEOUT=0.1) as job:
        assert job.start(0).finish().endswith("; rank 0 listens only on 10.0.0.1")


def test_with_a_store_rank_0_keeps_to_the_interface_and_finds_a_port_for_both(hosts, tmp_path):
    ports = {"ROUNDEL_PORTS": "22000-22009"}
    variables = {"ROUNDEL_STORE": tmp_path, **ports, **FAST}
    with (
        SpreadJob(hosts, [0, 1], "scenario", "join", MASTER_ADDR="10.9.0.1") as other_job,
        SpreadJob(hosts, [0, 0, 1, 2], "scenario", "join", **variables) as job,
    ):
        wait_for_listener(other_job.start(0, MASTER_PORT=22000))
        job.start(0)
        await_listeners(hosts[0], {"127.0.0.1", "10.9.0.1"}, 22001)
        assert listeners_on(hosts[0], 22000) == {"10.9.0.1"}
        for rank in 1, 2, 3:
            job.start(rank)
        assert [output.split()[0] for output in job.finish()] == [f"{i}/4" for i in range(4)]


def test_elastic_members_are_found_by_newcomers_on_either_of_the_jobs_networks(hosts, tmp_path):
    variables = {"ROUNDEL_MIN_RANKS": 2, **FAST}
    with SpreadJob(hosts, [0, 1], "elastic_trainer", *ENDLESS, **variables) as job:
        watch = follow_all(job)
        watch.trains(2)
        for host in 0, 1:
            await_listeners(hosts[host], {address(host), f"10.9.0.{host + 1}", *LOOPBACKS})

        for rank, (host, called) in enumerate([(2, "node1"), (2, "10.9.0.2"), (1, "node1")], 2):
            job.places.append(hosts[host])
            names = with_names(hosts, host, tmp_path)
            late = {"ROUNDEL_JOIN_HOSTS": called, "WORLD_SIZE": rank + 1, "LOCAL_RANK": rank}
            watch.follow(job.start(rank, names, **late).process.stdout)
            watch.trains(rank + 1)
        assert not {UNUSED, "::"} & set().union(*map(listeners_on, hosts))


def test_an_elastic_worker_listens_on_the_address_that_the_launcher_gives_newcomers(
    hosts, tmp_path
):
    """The launcher knows node1 by the address of its default route, which is not the job's."""
    shell = write_remote_shell(hosts, tmp_path / "shell")
    flags = ["--min-np", 2, "-H", f"{address(0)}:1,{address(1)}:2", "--remote-shell", shell]
    hosts[1].configure("route replace default dev eth0 src 10.9.0.2")
    try:
        with launched(*flags, entry=hosts[0].entry) as watch:
            watch.trains(3)
            await_listeners(hosts[0], {address(0), *LOOPBACKS})
            await_listeners(hosts[1], {address(1), "10.9.0.2", *LOOPBACKS})
    finally:
        hosts[1].configure("route replace default dev eth0")
