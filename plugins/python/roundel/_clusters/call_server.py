"""The caller's end of run(): gives each rank the call, and collects what comes of it."""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
import struct
import threading
import time
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge

from .._core import RoundelError
from .call_protocol import Request, Result, Ticket
from .failures import Failure
from .job import LOOPBACK, parse_ports, this_host

# As long as the library gives a caller to prove itself.
HANDSHAKE_SECONDS = 10
# Once the launcher has exited, only a lost host's connection stays open for so long.
DRAIN_SECONDS = 2.0


class CallServer:
    """A context that serves ranks on threads of its own. Read the outcome after leaving it."""

    def __init__(self, request: Request, is_local: bool) -> None:
        self.results: list[Result] = []
        self._request = request
        self._failures: list[Failure] = []
        self._has_failed_rank_exited = False
        self._ranks: dict[threading.Thread, socket.socket] = {}
        self._listener = _listen(is_local)
        self._listener.setblocking(True)
        self._acceptor = threading.Thread(target=self._accept, name="roundel-run", daemon=True)
        port = self._listener.getsockname()[1]
        self.ticket = Ticket(this_host(LOOPBACK).key, port, secrets.token_hex(32))

    def __enter__(self) -> CallServer:
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._listener:
            _shut_down(self._listener)
            self._acceptor.join()
        deadline = time.monotonic() + DRAIN_SECONDS
        for thread, peer in self._ranks.copy().items():
            thread.join(deadline - time.monotonic())
            _shut_down(peer)
            thread.join()

    def cause(self) -> Failure | None:
        """The failure that ended the job. An elastic job has outlived all but its last."""
        failures = self._failures[::-1] if self._request.is_elastic else self._failures
        return min(failures, key=lambda each: each.is_secondary, default=None)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                peer, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[peer], daemon=True).start()
        # If it was a lack of descriptors that ended this, the other ranks must not wait for ever.
        _shut_down(self._listener)

    def _serve(self, peer: socket.socket) -> None:
        peer.setblocking(True)
        with Connection(peer.fileno()) as connection:
            try:
                if self._is_rank(peer, connection):
                    self._ranks[threading.current_thread()] = peer
                    with contextlib.suppress(EOFError, OSError):
                        self._serve_rank(connection.recv(), connection)
            finally:
                # The two share one descriptor, which the connection closes.
                peer.detach()

    def _is_rank(self, peer: socket.socket, connection: Connection) -> bool:
        _limit_reads(peer, HANDSHAKE_SECONDS)
        try:
            deliver_challenge(connection, self.ticket.key.encode())
            answer_challenge(connection, self.ticket.key.encode())
        except (AuthenticationError, EOFError, OSError):
            return False
        _limit_reads(peer, 0)
        return True

    def _serve_rank(self, who: str, connection: Connection) -> None:
        try:
            connection.send(self._request)
            outcome = connection.recv()
        except (EOFError, OSError):
            # After a failed rank's exit, it is the launcher that ends the others.
            if not self._has_failed_rank_exited:
                self._failures.append(Failure(who, "died before its function returned"))
            return
        if isinstance(outcome, Result):
            self.results.append(outcome)
        else:
            self._failures.append(outcome)

        # A rank takes the end of its connection for the caller's death, so it closes first.
        with contextlib.suppress(EOFError, OSError):
            connection.recv_bytes()
        if isinstance(outcome, Failure):
            self._has_failed_rank_exited = True


def _shut_down(end: socket.socket) -> None:
    """Wakes the thread that waits on it, if that has not finished with it."""
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _limit_reads(peer: socket.socket, seconds: int) -> None:
    """0 is no limit. settimeout() would not do, as a Connection reads the descriptor itself."""
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", seconds, 0))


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
