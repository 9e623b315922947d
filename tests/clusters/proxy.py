"""Stands between an Acceptor and its callers, records what passes, and can spoil it."""

import contextlib
import socket
import struct
import threading

from roundel._clusters.connections import Acceptor

HANDSHAKE_PARTS, HEADER_BYTES = (32, 88), 64
FROM_CALLER, TO_CALLER = "from the caller", "to the caller"


def flip(records):
    record = bytearray(next(records))
    record[-1] ^= 1
    yield record
    yield from records


def replay(records):
    record = next(records)
    yield from (record, record)
    yield from records


def reorder(records):
    first = next(records)
    yield from (next(records), first)
    yield from records


def drop(records):
    next(records)
    yield from records


def cut_within(records):
    yield next(records)[:-1]


def cut_after(records):
    yield next(records)


def records_of(stream):
    with contextlib.suppress(OSError):
        while len(header := stream.read(HEADER_BYTES)) == HEADER_BYTES:
            yield header + stream.read(struct.unpack_from("I", header)[0])


class Proxy:
    """Every Acceptor that is made from now on gives the proxy's port as its own."""

    def __init__(self, monkeypatch):
        # The records of each connection and direction.
        self.captured = []
        self._faults = {}
        self._listener = socket.create_server(("127.0.0.1", 0))
        make = Acceptor.__init__

        def make_behind_proxy(acceptor, *arguments):
            make(acceptor, *arguments)
            self._target, acceptor.port = acceptor.port, self._listener.getsockname()[1]

        monkeypatch.setattr(Acceptor, "__init__", make_behind_proxy)
        threading.Thread(target=self._accept, daemon=True).start()

    def spoil(self, direction, after, fault):
        """On the next connection only, once so many records have passed."""
        self._faults[direction] = after, fault

    def close(self):
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                callee = socket.create_connection(("127.0.0.1", self._target))
                for way, source, sink in (FROM_CALLER, caller, callee), (TO_CALLER, callee, caller):
                    arguments = source, sink, *self._faults.pop(way, (0, iter))
                    threading.Thread(target=self._relay, args=arguments, daemon=True).start()

    def _relay(self, source, sink, after, fault):
        self.captured.append(passed := [])
        with contextlib.suppress(OSError), source.makefile("rb") as stream:
            for size in HANDSHAKE_PARTS:
                sink.sendall(stream.read(size))
            records = records_of(stream)
            for _ in range(after):
                sink.sendall(next(records))
            for record in fault(records):
                passed.append(record)
                sink.sendall(record)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
