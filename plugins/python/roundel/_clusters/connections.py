"""Connections from ranks to the process that called for them. Both ends prove a shared key."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import threading
from collections.abc import Callable
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge

from .._core import RoundelError
from .job import LOOPBACK, parse_ports

# As long as the library gives a caller to prove itself.
HANDSHAKE_SECONDS = 10
# A firewall that drops packets would otherwise take minutes to show.
CONNECT_SECONDS = 30


class Acceptor:
    """A context that calls `serve` with each proven connection, on a thread of its own.

    `serve` owns the connection.
    """

    def __init__(self, key: str, is_local: bool, serve: Callable[[Connection], None]) -> None:
        self._key = key.encode()
        self._serve = serve
        self._listener = _listen(is_local)
        self._listener.setblocking(True)
        self._thread = threading.Thread(target=self._accept, name="roundel-accept", daemon=True)
        self.port: int = self._listener.getsockname()[1]

    def __enter__(self) -> Acceptor:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._listener:
            self._stop_listening()
            self._thread.join()

    def _stop_listening(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                peer, _ = self._listener.accept()
                threading.Thread(target=self._admit, args=[peer], daemon=True).start()
        # If it was a lack of descriptors that ended this, the other ranks must not wait for ever.
        self._stop_listening()

    def _admit(self, peer: socket.socket) -> None:
        peer.setblocking(True)
        connection = Connection(peer.detach())
        try:
            limit_reads(connection, HANDSHAKE_SECONDS)
            deliver_challenge(connection, self._key)
            answer_challenge(connection, self._key)
            limit_reads(connection, 0)
        except (AuthenticationError, EOFError, OSError):
            connection.close()
        else:
            self._serve(connection)


def connect(address: str, port: int, key: str) -> Connection:
    """Raises OSError if nobody answers there."""
    peer = socket.create_connection((address, port), CONNECT_SECONDS)
    peer.setblocking(True)
    connection = Connection(peer.detach())
    answer_challenge(connection, key.encode())
    deliver_challenge(connection, key.encode())
    # A data loader's workers would keep it open, and so hide this rank's death.
    os.register_at_fork(after_in_child=connection.close)
    return connection


def socket_of(connection: Connection) -> socket.socket:
    """Another descriptor for it, which the caller closes."""
    duplicate = socket.socket(fileno=os.dup(connection.fileno()))
    # The two share this flag, and a default timeout in the program would have changed it.
    duplicate.setblocking(True)
    return duplicate


def limit_reads(connection: Connection, seconds: int) -> None:
    """0 is no limit. settimeout() would not do, as a Connection reads the descriptor itself."""
    with socket_of(connection) as end:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", seconds, 0))


def _listen(is_local: bool) -> socket.socket:
    if is_local:
        return socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN)
    has_ipv6 = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
    allowed = os.environ.get("ROUNDEL_PORTS", "").strip()
    refusal = None
    for port in parse_ports(allowed):
        try:
            return socket.create_server(
                ("", port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=has_ipv6
            )
        except OSError as error:
            refusal = error.strerror
    which = f"a port of ROUNDEL_PORTS={allowed}" if allowed else "a port"
    raise RoundelError(f"roundel: cannot listen for the ranks on {which}: {refusal}")
