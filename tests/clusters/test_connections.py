"""Run by test_engines.py: what the network can see and do between a rank and its caller."""

import contextlib
import queue
import random
import socket
import threading

import pytest
import roundel
from proxy import FROM_CALLER, TO_CALLER, cut_after, cut_within, drop, flip, reorder, replay
from roundel._clusters.connections import Acceptor, connect

KEY = "a key that both ends know"
RECORD_BYTES = 1 << 16
ALTERED, CUT = "a record from it is not genuine", "the connection has ended in the middle"
SECONDS = 60


@contextlib.contextmanager
def connected():
    accepted = queue.SimpleQueue()
    with Acceptor(KEY, True, accepted.put) as acceptor:
        caller = connect("127.0.0.1", acceptor.port, KEY, "the driver")
        callee = accepted.get(timeout=SECONDS)
    with contextlib.closing(caller), contextlib.closing(callee):
        yield caller, callee


def send_in_background(connection, messages):
    def send():
        with contextlib.suppress(EOFError):
            for each in messages:
                connection.send(each)

    thread = threading.Thread(target=send, daemon=True)
    thread.start()
    return thread


def test_messages_of_any_size_arrive_whole_while_others_go_the_opposite_way():
    sizes = [0, 1, *range(RECORD_BYTES - 9, RECORD_BYTES - 6), 20_000_003, 0, 5]
    there, back = ([random.randbytes(size) for size in sizes] for _ in range(2))
    with connected() as (caller, callee):
        with pytest.raises(TimeoutError):
            callee.receive(0)
        senders = send_in_background(caller, there), send_in_background(callee, back)
        for one, other in zip(there, back):
            assert (callee.receive(SECONDS), caller.receive(SECONDS)) == (one, other)
        for each in senders:
            each.join()
        callee.close()
        with pytest.raises(EOFError, match=r"lost the driver at 127.0.0.1 port \d+: it has closed"):
            caller.receive(SECONDS)


def test_each_connection_and_direction_has_its_own_key(proxy):
    for _ in range(2):
        with connected() as ends:
            for each in ends:
                each.send(b"the same words")
            assert [each.receive(SECONDS) for each in ends] == [b"the same words"] * 2
    assert len({records[0] for records in proxy.captured}) == 4


@pytest.mark.parametrize(
    "fault, reason",
    [(each, ALTERED) for each in (flip, replay, reorder, drop)]
    + [(each, CUT) for each in (cut_within, cut_after)],
)
def test_a_spoilt_message_is_an_error_that_names_the_peer(proxy, fault, reason):
    proxy.spoil(FROM_CALLER, 1, fault)
    with connected() as (caller, callee):
        sender = send_in_background(caller, [b"first", random.randbytes(2 * RECORD_BYTES)])
        assert callee.receive(SECONDS) == b"first"
        with pytest.raises(roundel.RoundelError, match=f"the worker at 127.0.0.1: {reason}"):
            callee.receive(SECONDS)
        sender.join()


def test_a_caller_with_another_key_is_told_so_and_is_not_served():
    served = []
    with Acceptor(KEY, True, served.append) as acceptor:
        with pytest.raises(roundel.RoundelError, match=r"the driver at .* has another secret"):
            connect("127.0.0.1", acceptor.port, KEY.upper(), "the driver")
        assert served == []


def test_the_library_refuses_a_socket_that_blocks_and_an_empty_secret():
    with socket.socket() as end:
        with pytest.raises(ValueError, match="O_NONBLOCK"):
            roundel._core.open_channel(end.fileno(), True, KEY, "nobody", 1)
        with pytest.raises(ValueError, match="needs a secret"):
            roundel._core.open_channel(end.fileno(), True, "", "nobody", 1)


def test_neither_the_argument_nor_the_result_of_run_shows(proxy):
    argument = b"confidential" * 1000
    assert roundel.run(bytes.upper, [argument], np=3) == [argument.upper()] * 3
    captured = b"".join(record for records in proxy.captured for record in records)
    assert len(captured) > 6 * len(argument) and b"confidential" not in captured.lower()


def test_run_does_not_call_a_function_that_was_altered(proxy, capfd, tmp_path):
    proxy.spoil(TO_CALLER, 0, flip)
    with pytest.raises(roundel.RoundelError, match="rank 0"):
        roundel.run((tmp_path / "called").touch)
    errors = capfd.readouterr().err
    assert "lost the caller of run() at 127.0.0.1" in errors and ALTERED in errors
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(
    "fault, reason, limits", [(flip, ALTERED, {}), (cut_within, CUT, {"min_np": 2})]
)
def test_run_raises_for_a_spoilt_result_even_if_it_is_elastic(proxy, fault, reason, limits):
    proxy.spoil(FROM_CALLER, 1, fault)
    with pytest.raises(roundel.RoundelError, match=rf"rank \d .* at 127.0.0.1: {reason}"):
        roundel.run(lambda: roundel.init(), np=3, grace=0, **limits)
