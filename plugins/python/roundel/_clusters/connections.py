"""Connections from ranks to the process that called for them.

The library proves a shared key and encrypts messages. This only makes sockets and waits on them.
"""

from __future__ import annotations

import contextlib
import math
import os
import select
import socket
import threading
import time
from collections.abc import Callable

from .._core import RoundelError, open_channel
from .job import LOOPBACK, parse_ports

# As long as the library gives a caller to prove itself.
HANDSHAKE_SECONDS = 10
# A firewall that drops packets would otherwise take minutes to show.
CONNECT_SECONDS = 30
# The process that accepts may hold the GIL for long, as when it pickles a large object.
ANSWER_SECONDS = 300


class Connection:
    """Whole messages, of which one thread at a time may receive.

    Its end raises EOFError. Another key, or a message that was altered, repeated, reordered or cut
    short, raises RoundelError. Both name `peer`. It owns the socket, even if the handshake fails.
    """

    def __init__(self, end: socket.socket, is_caller: bool, key: str, peer: str) -> None:
        self.socket = end
        self.peer = peer
        self._sending = threading.Lock()
        seconds = ANSWER_SECONDS if is_caller else HANDSHAKE_SECONDS
        try:
            end.setblocking(False)
            self._channel = open_channel(end.fileno(), is_caller, key, peer, seconds)
        except BaseException:
            end.close()
            raise

    def send(self, message: bytes) -> None:
        with self._sending:
            try:
                while not self._channel.send(message):
                    self._wait(select.POLLOUT, math.inf)
            except BaseException:
                # The next message would pass for the rest of this one.
                with contextlib.suppress(OSError):
                    self.socket.shutdown(socket.SHUT_WR)
                raise

    def receive(self, seconds: float = math.inf) -> bytes:
        """After TimeoutError, it can be called again."""
        deadline = time.monotonic() + seconds
        while (message := self._channel.receive()) is None:
            if not self._wait(select.POLLIN, deadline - time.monotonic()):
                raise TimeoutError(f"roundel: {self.peer} has sent no message for {seconds:g} s")
        return message

    def close(self) -> None:
        self._channel.close()
        self.socket.close()

    def _wait(self, event: int, seconds: float) -> bool:
        watch = select.poll()
        watch.register(self.socket, event)
        return seconds > 0 and bool(watch.poll(None if seconds == math.inf else 1000 * seconds))


class Acceptor:
    """A context that calls `serve` with each proven connection, on a thread of its own.

    `serve` owns the connection.
    """

    def __init__(self, key: str, is_local: bool, serve: Callable[[Connection], None]) -> None:
        self._key = key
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
                end, (address, *_) = self._listener.accept()
                threading.Thread(target=self._admit, args=[end, address], daemon=True).start()
        # If it was a lack of descriptors that ended this, the other ranks must not wait for ever.
        self._stop_listening()

    def _admit(self, end: socket.socket, address: str) -> None:
        # A socket for both families gives IPv4's addresses in IPv6's form.
        peer = f"the worker at {address.removeprefix('::ffff:')}"
        try:
            connection = Connection(end, False, self._key, peer)
        except (EOFError, RoundelError):
            return
        self._serve(connection)


def connect(address: str, port: int, key: str, name: str) -> Connection:
    """Raises OSError if nobody listens there. `name` says in errors who should."""
    end = socket.create_connection((address, port), CONNECT_SECONDS)
    connection = Connection(end, True, key, f"{name} at {address} port {port}")
    # A data loader's workers would keep it open, and so hide this rank's death.
    os.register_at_fork(after_in_child=connection.close)
    return connection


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
