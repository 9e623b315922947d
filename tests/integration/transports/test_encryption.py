"""What someone between two hosts can see and do: see docs/reference/security.md."""

import contextlib
import socket
import subprocess
import sys
import threading

import pytest
from elastic import ENDLESS, follow_all
from harness import ROUNDEL, TIMEOUT, succeed
from listeners import wait_for_listener
from namespaces import INTERFACE, SpreadJob, address, network, run_spread
from ranks import HOST, Job, run_job
from scenarios import assert_says

NAME, BYTES = b"layer/secret-name", b"CONFIDENTIAL CONFIDENTIAL"
HANDSHAKE_BYTES, HEADER_BYTES = 32 + 88, 64

CAPTURE = f"""import select, socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
tap.bind(("{INTERFACE}", 0))
print(flush=True)
packets = []
while tap in select.select([tap, sys.stdin], [], [])[0]:
    packets.append(tap.recv(1 << 17))
sys.stdout.buffer.write(b"".join(packets))"""


@pytest.fixture(scope="module")
def hosts():
    with network(3) as made:
        yield made


def captured(hosts, **variables):
    """Every packet of a host of a job that has three ranks on two."""
    command = [*hosts[1].entry, sys.executable, "-c", CAPTURE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tap:
        assert tap.stdout.readline() == b"\n"
        run_spread(hosts, [0, 1, 1], "scenario", "recognisable_bytes", NAME.decode(), **variables)
        packets = tap.communicate(timeout=TIMEOUT)[0]
    assert len(packets) > 20000
    return packets


@pytest.mark.parametrize("variables", [{}, {"ROUNDEL_MIN_RANKS": 3}], ids=["fixed", "elastic"])
def test_a_capture_shows_no_bytes_and_no_names(hosts, variables, tmp_path):
    packets = captured(hosts, ROUNDEL_TIMELINE=tmp_path / "trace.json", **variables)
    assert [each for each in (NAME, BYTES, b"node1") if each in packets] == []


def test_with_the_opt_out_it_shows_both(hosts):
    packets = captured(hosts, ROUNDEL_ENCRYPT=0)
    assert NAME in packets and BYTES in packets


@pytest.mark.parametrize(
    "variables",
    [
        {"ROUNDEL_CONNECTIONS": 3, "ROUNDEL_ENCRYPT_THREADS": 3},
        pytest.param({"ROUNDEL_CONNECTIONS": 1}, marks=pytest.mark.full),
    ],
    ids=["striped", "single"],
)
def test_every_operation_conforms_when_it_is_encrypted(variables):
    settings = {"ROUNDEL_TRANSPORT": "tcp", "ROUNDEL_ENCRYPT": "all"} | variables
    assert all(each.endswith("conform") for each in run_job(3, "conformance", **settings))


def test_a_packet_that_is_altered_fails_the_job_and_reaches_no_tensor(hosts):
    with SpreadJob(hosts, [0, 1, 2], "scenario", "checked_sums", 10**6) as job:
        ranks = job.start_all()
        assert [rank.read_line() for rank in ranks] == ["running"] * 3
        # Between namespaces, nothing verifies TCP's own checksum.
        rule = f"ip saddr {address(2)} ip length > 1400 @th,8000,32 set 0x12345678"
        with hosts[1].firewall(rule, hooks=["input"]):
            messages = [rank.read_line() for rank in ranks]
    assert_says(messages[1], "rank 2 (node2): a record from it is not genuine")
    assert all("all sums were right" not in each for each in messages)


def records_of(connection):
    while len(header := connection.recv(HEADER_BYTES, socket.MSG_WAITALL)) == HEADER_BYTES:
        yield header + connection.recv(int.from_bytes(header[:4], "little"), socket.MSG_WAITALL)


def relay(source, target, change=None):
    with contextlib.suppress(OSError):
        for part in 32, HANDSHAKE_BYTES - 32:
            target.sendall(source.recv(part, socket.MSG_WAITALL))
        records = records_of(source)
        for each in change(next(records)) if change else ():
            target.sendall(each)
        for each in records:
            target.sendall(each)


def flip(record, at):
    return [record[:at] + bytes([record[at] ^ 1]) + record[at + 1 :]]


@pytest.mark.parametrize(
    "change",
    [
        lambda record: flip(record, len(record) - 1),
        lambda record: flip(record, 1),
        lambda record: [record, record],
        lambda record: [],
    ],
    ids=["altered", "lengthened", "replayed", "left_out"],
)
def test_a_record_that_is_tampered_with_while_the_job_forms_is_named(change):
    with Job(3, "scenario", "join") as job, socket.create_server(("127.0.0.1", 0)) as proxy:
        wait_for_listener(job.start(0))
        job.start(1)
        victim = job.start(2, MASTER_PORT=proxy.getsockname()[1])
        with proxy.accept()[0] as near, socket.create_connection(("127.0.0.1", job.port)) as far:
            for ends in (near, far), (far, near, change):
                threading.Thread(target=relay, args=ends, daemon=True).start()
            message = victim.finish()
    assert "rank 0" in message and "a record from it is not genuine" in message


def test_ranks_that_disagree_are_told_so():
    with Job(3, "scenario", "join") as job:
        for rank, value in enumerate(["", "1", "0"]):
            job.start(rank, ROUNDEL_ENCRYPT=value)
        for output in job.finish():
            assert f"ROUNDEL_ENCRYPT is 1 on rank 0 ({HOST}) but 0 on rank 2 ({HOST})" in output


def test_a_newcomer_that_disagrees_stays_outside_and_the_job_goes_on():
    with Job(3, "elastic_trainer", *ENDLESS, ROUNDEL_MIN_RANKS=1) as job:
        watch = follow_all(job)
        first = watch.group(3)
        outsider = job.start(3, WORLD_SIZE=4, ROUNDEL_JOIN_HOSTS="127.0.0.1", ROUNDEL_ENCRYPT=0)
        outsider.finish(1)
        assert "ROUNDEL_ENCRYPT is 0 here but 1 in the job" in outsider.errors()
        watch.trains(3)
        assert watch.epochs[-1] == first


def test_info_says_what_is_encrypted():
    assert "between hosts: AES-256-GCM, from OpenSSL" in succeed(ROUNDEL, "info")
    assert "mpi, nccl none" in succeed(ROUNDEL, "info")
    assert "off: as ROUNDEL_ENCRYPT asks" in succeed(ROUNDEL, "info", ROUNDEL_ENCRYPT=0)
