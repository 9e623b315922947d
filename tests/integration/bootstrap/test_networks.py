"""Which addresses and ports a job of several hosts uses."""

import pytest
from harness import BIN, ROUNDEL, succeed
from listeners import decoded, listening_addresses
from names import named_entry
from namespaces import SpreadJob, address, address6, network, run_spread, write_remote_shell

THREE = [f"{rank}/3 0/1 tcp" for rank in range(3)]


@pytest.fixture(scope="module")
def hosts():
    """Each has the real link in two networks, and a bridge whose address is the same on all."""
    with network(3) as made:
        for index, host in enumerate(made):
            host.add_bridge("docker0", "172.17.0.1/16")
            host.configure(f"address add 10.9.0.{index + 1}/24 dev eth0 label eth0:fast")
        made[2].configure("address add 10.8.0.3/24 dev eth0 label eth0:rare")
        yield made


def listeners_of(job):
    """Where each rank listens once the job has formed. The job then has to finish its work."""
    assert [rank.read_line() for rank in job.ranks] == ["joined"] * job.size
    found = [listening_addresses(rank.process.pid) for rank in job.ranks]
    for rank in job.ranks:
        rank.resume()
    assert all(output.endswith("tcp") for output in job.finish())
    return [(decoded(host), port) for [(host, port)] in found]


def addresses_of(hosts, placement, **variables):
    with SpreadJob(hosts, placement, "scenario", "join", "pause", **variables) as job:
        job.start_all()
        return [host for host, _ in listeners_of(job)]


def test_a_name_that_is_loopback_on_its_own_host_serves_as_the_address(hosts, tmp_path):
    placement = [0, 0, 1, 2]
    with SpreadJob(hosts, placement, "scenario", "join", "pause", MASTER_ADDR="node0") as job:
        for rank, host in enumerate(placement):
            job.start(rank, named_entry(hosts, hosts[host], tmp_path)[len(hosts[host].entry) :])
        assert [host for host, _ in listeners_of(job)] == [address(host) for host in placement]


@pytest.mark.parametrize("network", ["10.0.0.", "10.9.0."])
def test_the_network_that_reached_rank_0_is_used_and_not_the_bridge(hosts, network):
    used = addresses_of(hosts, [0, 1, 2], MASTER_ADDR=network + "1")
    assert used == [network + digit for digit in "123"]


@pytest.mark.parametrize(
    "variables",
    [
        {"ROUNDEL_IFACE": "eth0:fast", "GLOO_SOCKET_IFNAME": "docker0"},
        {"GLOO_SOCKET_IFNAME": "ib0, ETH0:fast ,eth0"},
        {"HOROVOD_GLOO_IFACE": "eth0:fast"},
        {"ROUNDEL_IFACE": "fd99::/16,10.9.0.0/23"},
    ],
)
def test_an_interface_or_a_subnet_can_be_chosen(hosts, variables):
    used = addresses_of(hosts, [0, 0, 1, 2], **variables)
    assert used == ["10.9.0.1", "10.9.0.1", "10.9.0.2", "10.9.0.3"]


def test_an_elastic_job_keeps_to_the_chosen_interface(hosts):
    variables = {"ROUNDEL_MIN_RANKS": 3, "ROUNDEL_IFACE": "eth0:fast"}
    with SpreadJob(hosts, [0, 1, 2], "scenario", "join", "pause", **variables) as job:
        for host, rank in enumerate(job.start_all()):
            assert rank.read_line() == "joined"
            listeners = listening_addresses(rank.process.pid)
            own = {decoded(digits) for digits, port in listeners if port != job.port}
            assert own == {f"10.9.0.{host + 1}"}
        for rank in job.ranks:
            rank.resume()
        assert job.finish() == THREE


def test_an_elastic_rank_names_an_interface_that_it_lacks(hosts):
    variables = {"ROUNDEL_MIN_RANKS": 3, "ROUNDEL_IFACE": "eth0:rare"}
    with SpreadJob(hosts, [2, 1, 2], "scenario", "join", **variables) as job:
        message = job.start(1).finish()
        assert 'ROUNDEL_IFACE="eth0:rare"' in message and "eth0 (10.0.0.2)" in message


@pytest.mark.parametrize("variable", ["ROUNDEL_IFACE", "GLOO_SOCKET_IFNAME"])
def test_an_interface_that_one_host_lacks_fails_all_with_those_that_it_has(hosts, variable):
    outputs = run_spread(hosts, [2, 1, 2], "scenario", "join", **{variable: "eth0:rare"})
    [message] = set(outputs)
    assert message.startswith(f'roundel: rank 1 (node1): {variable}="eth0:rare": ')
    for present in "docker0 (172.17.0.1)", "eth0 (10.0.0.2)", "lo (127.0.0.1)":
        assert present in message


@pytest.mark.parametrize("name, shared", [("docker0", "172.17.0.1"), ("lo", "127.0.0.1")])
def test_an_interface_that_leads_back_to_each_host_is_refused(hosts, name, shared):
    [message] = set(run_spread(hosts, [0, 1, 2], "scenario", "join", ROUNDEL_IFACE=name))
    assert f"rank 1 (node1) gives the address {shared}, which this host has too" in message


def test_an_interface_does_not_take_a_job_on_one_host_off_loopback(hosts):
    variables = {"ROUNDEL_IFACE": "eth0", "ROUNDEL_TRANSPORT": "tcp"}
    assert addresses_of(hosts, [0, 0, 0], **variables) == ["127.0.0.1"] * 3


@pytest.mark.parametrize("spelling", ["{}", "[{}]"])
def test_hosts_with_only_ipv6_form_a_job(spelling):
    with network(3, lambda host: [6]) as hosts:
        used = addresses_of(hosts, [0, 0, 1, 2], MASTER_ADDR=spelling.format(address6(0)))
        assert used == [address6(host) for host in (0, 0, 1, 2)]


def test_link_local_addresses_serve_though_hosts_number_their_interfaces_differently():
    with network(3, lambda host: []) as hosts:
        hosts[1].configure("link set dev eth0 down", "link set dev eth0 name wire up")
        hosts[1].configure("link add name eth0 up type bridge", "link set dev wire master eth0")
        for index, host in enumerate(hosts):
            host.configure(f"address add fe80::{index + 1}/64 dev eth0 nodad")
        assert run_spread(hosts, [0, 1, 2], "scenario", "join", MASTER_ADDR="fe80::1%eth0") == THREE


def meet_over_both_families(hosts):
    with SpreadJob(hosts, [0, 1, 2], "scenario", "join") as job:
        for rank, master in enumerate(["::", address(0), address6(0)]):
            job.start(rank, MASTER_ADDR=master)
        return job.finish()


def test_ranks_that_come_over_different_families_connect_if_their_hosts_have_both():
    with network(3, lambda host: [4, 6]) as hosts:
        assert meet_over_both_families(hosts) == THREE


def test_hosts_without_a_family_in_common_are_told_both_addresses():
    with network(3, lambda host: [[4, 6], [4], [6]][host]) as hosts:
        [message] = set(meet_over_both_families(hosts))
        assert "it has the address 10.0.0.2, and no route to fd00::3" in message
        assert "ROUNDEL_IFACE" in message


def test_all_ports_are_within_a_range_that_one_job_after_another_fills(hosts):
    for _ in range(2):
        variables = {"ROUNDEL_PORTS": "20000-20002"}
        with SpreadJob(hosts, [0, 0, 0, 1], "scenario", "join", "pause", **variables) as job:
            job.start_all()
            ports = [port for _, port in listeners_of(job)]
            assert sorted(ports) == [20000, 20000, 20001, 20002]


def test_a_range_with_too_few_ports_is_named(hosts):
    [message] = set(
        run_spread(hosts, [0, 0, 0, 1], "scenario", "join", ROUNDEL_PORTS="21000:21001")
    )
    assert "within ROUNDEL_PORTS=21000-21001, of which each rank on a host needs one" in message


def test_ranks_may_start_long_before_rank_0(hosts):
    with SpreadJob(hosts, [0, 1, 2], "scenario", "join") as job:
        early = [job.start(2), job.start(1)]
        assert "Connection refused" in job.start(1, ROUNDEL_START_TIMEOUT=0.3).finish()
        assert [rank.finish() for rank in (job.start(0), *reversed(early))] == THREE


def test_an_address_that_is_not_rank_0s_is_pointed_out(hosts):
    variables = {"MASTER_ADDR": address(1), "ROUNDEL_START_TIMEOUT": 0.2}
    with SpreadJob(hosts, [0, 1, 2], "scenario", "join", **variables) as job:
        assert '"10.0.0.2", which is not an address of rank 0\'s host' in job.start(0).finish()


@pytest.mark.parametrize("typed", ["node0:29500", "10.0.0.1:29500", "[fd00::1]:1", "tcp://node0"])
def test_an_address_with_more_than_a_host_fails_at_once(hosts, typed):
    variables = {"MASTER_ADDR": typed, "ROUNDEL_START_TIMEOUT": 5}
    for output in run_spread(hosts, [0, 1], "scenario", "join", **variables):
        assert "expected only a host's name or address, with the port in MASTER_PORT" in output


# NCCL


@pytest.fixture(scope="module")
def unlike_hosts():
    """The link between them has another name on each."""
    with network(3) as made:
        for index, host in enumerate(made):
            host.configure("link set dev eth0 down", f"link set dev eth0 name ens{index} up")
            host.configure(f"address add 10.9.0.{index + 1}/24 dev ens{index} label ens{index}:b")
        yield made


@pytest.fixture
def nccl_file(tmp_path, monkeypatch):
    """It takes the place of the user's own settings for NCCL."""
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    monkeypatch.setenv("NCCL_CONF_FILE", str(tmp_path / "nccl.conf"))
    return tmp_path / "nccl.conf"


@pytest.mark.parametrize(
    "words, variables",
    [
        ([], {"ROUNDEL_IFACE": "ib0,ens2,ENS1,ens0"}),
        ([], {"ROUNDEL_IFACE": "10.9.0.0/16", "ROUNDEL_MIN_RANKS": 4}),
        (["ROUNDEL_IFACE=10.0.0.0/24"], {"ROUNDEL_IFACE": "lo"}),
    ],
    ids=["names", "elastic with labels", "config.options"],
)
def test_nccl_is_given_the_exact_name_that_each_host_has(unlike_hosts, nccl_file, words, variables):
    nccl_file.write_text("# NCCL_SOCKET_IFNAME=ib0\nNCCL_DEBUG=WARN\n")
    given = run_spread(
        unlike_hosts, [0, 1, 1, 2], "scenario", "nccl_interface", *words, **variables
    )
    assert given == ["=ens0", "=ens1", "=ens1", "=ens2"]


@pytest.mark.parametrize(
    "variables, in_file, expected",
    [
        ({"ROUNDEL_IFACE": "ens0", "NCCL_SOCKET_IFNAME": "^docker"}, "", "^docker"),
        ({"ROUNDEL_IFACE": "ens0"}, "NCCL_SOCKET_IFNAME=ib0", "unset"),
        ({"ROUNDEL_IFACE": "ens0"}, "NCCL_DEBUG=WARN\nNCCL_SOCKET_IFNAME=ib0\n", "unset"),
        ({"ROUNDEL_IFACE": "absent"}, "", "unset"),
        ({"GLOO_SOCKET_IFNAME": "ens0"}, "", "unset"),
        ({}, "", "unset"),
    ],
    ids=["variable", "file", "later line", "no such interface", "gloo's", "nothing"],
)
def test_nccl_otherwise_keeps_its_own_choice(unlike_hosts, nccl_file, variables, in_file, expected):
    nccl_file.write_text(in_file)
    command = [*unlike_hosts[0].entry, ROUNDEL, "run", "-np", 3, BIN / "scenario", "nccl_interface"]
    lines = succeed(*command, **variables).splitlines()
    assert sorted(lines) == [f"[{rank}] {expected}" for rank in range(3)]


@pytest.mark.usefixtures("nccl_file")
def test_the_launcher_tells_nccl_before_the_program_starts(unlike_hosts, tmp_path):
    shell = write_remote_shell(unlike_hosts, tmp_path / "shell")
    flags = ["-H", ",".join(f"{address(host)}:1" for host in range(3)), "--remote-shell", shell]
    flags += ["--network-interface", "10.0.0.0/24"]
    program = ["printenv", "NCCL_SOCKET_IFNAME"]
    lines = succeed(*unlike_hosts[0].entry, ROUNDEL, "run", "-np", 3, *flags, *program).splitlines()
    assert sorted(lines) == [f"[{rank}] =ens{rank}" for rank in range(3)]
