"""Only a job's own ranks get in. The peers here speak the handshake with Python's own HMAC."""

import contextlib
import hmac
import os
import socket
import struct
import sys
import threading
from pathlib import Path

import pytest
from harness import ROUNDEL, TIMEOUT, run, succeed
from listeners import listening_addresses, wait_for_listener
from namespaces import SpreadJob, network
from ranks import Job

SECRET = "correct horse battery staple"
PROTOCOL = 2
GREETING = struct.Struct("8si20s")
CREDENTIAL = struct.Struct("iiqq32s32s")
CALLER, CALLEE = 0, 1
X25519_BASE_POINT = bytes([9]) + bytes(31)
JOINED = [f"{rank}/3 {rank}/3 shm" for rank in range(3)]


def job_of_three(*words, **variables):
    return Job(3, "scenario", "join", *words, **{"ROUNDEL_SECRET": SECRET} | variables)


def credential(secret, maker, claims, challenges, share=X25519_BASE_POINT):
    key = hmac.digest(secret.encode(), b"roundel meeting\0", "sha256")
    statement = struct.pack("iiiiqq", maker, 0, *claims, 0) + share + b"".join(challenges)
    return CREDENTIAL.pack(*claims, 0, share, hmac.digest(key, statement, "sha256"))


def read(connection, count):
    return connection.recv(count, socket.MSG_WAITALL)


def connect(port):
    connection = socket.create_connection(("127.0.0.1", port))
    # A timeout of Python's would turn MSG_WAITALL off.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", TIMEOUT, 0))
    return connection


def greet(connection, version=PROTOCOL, challenge=bytes(20)):
    """Returns the other end's challenge."""
    connection.sendall(GREETING.pack(b"roundel", version, challenge))
    magic, its_version, its_challenge = GREETING.unpack(read(connection, GREETING.size))
    assert (magic, its_version) == (b"roundel\0", PROTOCOL)
    return its_challenge


def is_closed(connection):
    with contextlib.suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def finish_forming(job):
    job.start(1)
    job.start(2)
    assert job.finish() == JOINED


def test_rank_0_proves_itself_and_a_credential_is_good_only_once():
    with job_of_three() as job:
        wait_for_listener(job.start(0))
        with connect(job.port) as first, connect(job.port) as replay:
            challenges = bytes(20), greet(first)
            # The wrong size gets it turned away after the handshake.
            recorded = credential(SECRET, CALLER, (1, 99, 0), challenges)
            first.sendall(recorded)
            heard = read(first, CREDENTIAL.size)
            share = CREDENTIAL.unpack(heard)[4]
            assert heard == credential(SECRET, CALLEE, (0, 3, 0), challenges, share)

            assert greet(replay) != challenges[1]
            replay.sendall(recorded)
            assert read(replay, CREDENTIAL.size) == bytes(CREDENTIAL.size) and is_closed(replay)
        finish_forming(job)


def test_a_process_with_another_secret_is_told_so_and_the_job_goes_on():
    with job_of_three() as job:
        job.start(0)
        stale = job.start(1, ROUNDEL_SECRET="the secret of an earlier job")
        message = stale.finish()
        job.ranks.remove(stale)
        finish_forming(job)
    assert "ROUNDEL_SECRET" in message and "has another" in message
    assert "earlier" not in message and "horse" not in message


@pytest.mark.parametrize(
    "version, secret, words",
    [(PROTOCOL, "not the right secret", "has another"), (1, SECRET, "speaks version 1")],
)
def test_a_rank_refuses_an_impostor_or_another_version_as_rank_0(version, secret, words):
    with job_of_three() as job:
        job.holder.listen()
        rank = job.start(1)
        with job.holder.accept()[0] as connection:
            challenges = greet(connection, version), bytes(20)
            if version == PROTOCOL:
                heard = read(connection, CREDENTIAL.size)
                _, _, waited, _, share, _ = CREDENTIAL.unpack(heard)
                assert heard == credential(SECRET, CALLER, (1, 3, waited), challenges, share)
                connection.sendall(credential(secret, CALLEE, (0, 3, 0), challenges) + bytes(8))
            assert words in rank.finish()


def test_rank_0_says_which_version_it_turned_away():
    with job_of_three(ROUNDEL_START_TIMEOUT=3) as job:
        wait_for_listener(job.start(0))
        with connect(job.port) as newer:
            greet(newer, version=7)
            assert is_closed(newer)
        assert "speaks protocol version 7, but rank 0 speaks version 2" in job.ranks[0].finish()


def test_a_link_wants_the_key_of_this_very_job():
    with job_of_three("pause", ROUNDEL_TRANSPORT="tcp") as job:
        assert [rank.read_line() for rank in job.start_all()] == ["joined"] * 3
        [(_, port)] = listening_addresses(job.ranks[0].process.pid)
        with connect(port) as outsider:
            outsider.sendall(credential(SECRET, CALLER, (1, 1, 0), (bytes(20), greet(outsider))))
            assert read(outsider, CREDENTIAL.size) == bytes(CREDENTIAL.size) and is_closed(outsider)
        for rank in job.ranks:
            rank.resume()
        job.finish()


def copy(source, target, record):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            record += data
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def test_neither_the_secret_nor_its_key_is_on_the_wire_or_in_the_log():
    records = bytearray(), bytearray()
    with job_of_three(ROUNDEL_LOG="info") as job, socket.create_server(("127.0.0.1", 0)) as tap:
        wait_for_listener(job.start(0))
        job.start(1, MASTER_PORT=tap.getsockname()[1])
        job.start(2)
        with tap.accept()[0] as near, connect(job.port) as far:
            upwards = threading.Thread(target=copy, args=(near, far, records[0]))
            upwards.start()
            copy(far, near, records[1])
            upwards.join()
        assert job.finish() == JOINED
        assert all(
            "has joined" in rank.errors() and "horse" not in rank.errors() for rank in job.ranks
        )

    key = hmac.digest(SECRET.encode(), b"roundel meeting\0", "sha256")
    assert all(len(each) > 200 and b"horse" not in each and key[:8] not in each for each in records)


def test_info_and_errors_hide_the_secret():
    assert "ROUNDEL_SECRET=(hidden)" in succeed(ROUNDEL, "info", ROUNDEL_SECRET=SECRET)
    errors = run(ROUNDEL, "info", ROUNDEL_SECRET="horse").stderr
    assert "from 16 to 1024" in errors and "horse" not in errors


def test_the_launcher_makes_a_secret_for_each_job_and_keeps_it_off_command_lines():
    script = "printenv ROUNDEL_SECRET; tr '\\0' ' ' </proc/$PPID/cmdline >&2"
    results = [run(ROUNDEL, "run", "-np", 3, "sh", "-c", script) for _ in range(2)]
    (first,), (second,) = (
        {line.split()[1] for line in each.stdout.splitlines()} for each in results
    )
    assert first != second and len(first) == 64
    assert "-np 3" in results[0].stderr and first not in results[0].stderr


def with_key_file(home, **variables):
    return job_of_three(ROUNDEL_SECRET="", HOME=home, XDG_CONFIG_HOME="", **variables)


def write_key(home, content, mode=0o600):
    path = home / ".config" / "roundel" / "key"
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    path.chmod(mode)


def test_ranks_that_start_together_make_one_private_key_file(tmp_path):
    with with_key_file(tmp_path) as job:
        job.start_all()
        assert job.finish() == JOINED
    (key,) = (tmp_path / ".config" / "roundel").iterdir()
    assert (key.name, key.stat().st_mode & 0o777, len(key.read_text())) == ("key", 0o600, 65)


def test_a_key_file_from_any_editor_is_the_same_as_the_variable(tmp_path):
    write_key(tmp_path, b"\xef\xbb\xbf" + SECRET.encode() + b" \r\n\r\n")
    with with_key_file(tmp_path) as job:
        job.start(0, ROUNDEL_SECRET=f" {SECRET}\r")
        finish_forming(job)


@pytest.mark.parametrize(
    "content, mode, words",
    [
        (SECRET, 0o644, "mode 600"),
        ("short", 0o600, "fewer than 16"),
        (SECRET + "\0more", 0o600, "not text"),
        (SECRET * 99, 0o600, "at most 1024"),
        (None, 0, "cannot use"),
    ],
)
def test_a_key_file_that_will_not_do_is_named(tmp_path, content, mode, words):
    if content is None:
        (tmp_path / ".config").touch()
    else:
        write_key(tmp_path, content.encode(), mode)
    with with_key_file(tmp_path) as job:
        message = job.start(1).finish()
    assert words in message and ".config/roundel/key" in message


def test_hosts_with_different_key_files_are_told_what_to_do(tmp_path):
    with with_key_file(tmp_path / "here") as job:
        job.start(0)
        assert (
            "the same ROUNDEL_SECRET or key file" in job.start(1, HOME=tmp_path / "there").finish()
        )


def test_a_job_that_is_open_to_the_network_says_so():
    with (
        network(2) as hosts,
        SpreadJob(hosts, [0, 1, 1], "scenario", "join", ROUNDEL_SECRET="None") as job,
    ):
        job.start_all()
        job.finish()
        assert "anyone who can reach these hosts" in job.ranks[0].errors()


def flood(stack, port, rank):
    """Returns the callers. Each has been greeted, or else dropped already."""
    callers = [stack.enter_context(connect(port)) for _ in range(400)]
    read(callers[-1], GREETING.size)
    assert len(list(Path(f"/proc/{rank.process.pid}/fd").iterdir())) < 320
    return callers


@pytest.mark.parametrize("waits", [False, pytest.param(True, marks=pytest.mark.full)])
def test_silent_callers_are_bounded_in_number_and_time(waits):
    with job_of_three("pause", ROUNDEL_TRANSPORT="tcp") as job, contextlib.ExitStack() as stack:
        wait_for_listener(job.start(0))
        last = flood(stack, job.port, job.ranks[0])[-1]
        assert not waits or is_closed(last)
        job.start(1)
        job.start(2)

        assert [rank.read_line() for rank in job.ranks] == ["joined"] * 3
        [(_, port)] = listening_addresses(job.ranks[1].process.pid)
        last = flood(stack, port, job.ranks[1])[-1]
        assert not waits or is_closed(last)
        for rank in job.ranks:
            rank.resume()
        job.finish()


def test_silent_callers_give_way_to_ranks_when_descriptors_run_out():
    scarce = ("prlimit", "--nofile=64")
    with job_of_three("pause", ROUNDEL_TRANSPORT="tcp") as job, contextlib.ExitStack() as stack:
        wait_for_listener(job.start(0, scarce))
        flood(stack, job.port, job.ranks[0])
        job.start(1, scarce)
        job.start(2)

        assert [rank.read_line() for rank in job.ranks] == ["joined"] * 3
        [(_, port)] = listening_addresses(job.ranks[1].process.pid)
        flood(stack, port, job.ranks[1])
        for rank in job.ranks:
            rank.resume()
        assert job.finish() == [f"{rank}/3 {rank}/3 tcp" for rank in range(3)]


NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")
def test_another_user_gets_no_status():
    code = """if True:
        import socket, sys
        with socket.socket(socket.AF_UNIX) as client:
            client.connect("\\0" + sys.argv[1])
            print(len(socket.recv_fds(client, 1, 1)[1]))
    """
    with job_of_three("pause") as job:
        assert [rank.read_line() for rank in job.start_all()] == ["joined"] * 3
        prefix = f"@roundel-job-{job.ranks[0].process.pid}-"
        (name,) = {
            word for word in Path("/proc/net/unix").read_text().split() if word.startswith(prefix)
        }
        ask = sys.executable, "-c", code, name[1:]
        assert (succeed(*ask), succeed(*NOBODY, *ask, cwd="/")) == ("1\n", "0\n")
