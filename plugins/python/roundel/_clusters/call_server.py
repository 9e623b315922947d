"""The caller's end of run(): gives each rank the call, and collects what comes of it."""

from __future__ import annotations

import contextlib
import secrets
import socket
import threading
import time

from .._core import RoundelError
from .call_protocol import Request, Result, Ticket, receive, send
from .connections import Acceptor, Connection
from .failures import Failure
from .job import LOOPBACK, this_host

# Once the launcher has exited, only a lost host's connection stays open for so long.
DRAIN_SECONDS = 2.0


class CallServer:
    """A context that serves ranks on threads of its own. Read the outcome after leaving it."""

    def __init__(self, request: Request, is_local: bool) -> None:
        self.results: list[Result] = []
        # The network has spoilt a message, which may have been a result.
        self.corruption: Failure | None = None
        self._request = request
        self._failures: list[Failure] = []
        self._has_failed_rank_exited = False
        self._ranks: dict[threading.Thread, socket.socket] = {}
        key = secrets.token_hex(32)
        self._acceptor = Acceptor(key, is_local, self._serve)
        self.ticket = Ticket(this_host(LOOPBACK).key, self._acceptor.port, key)

    def __enter__(self) -> CallServer:
        self._acceptor.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._acceptor.__exit__()
        deadline = time.monotonic() + DRAIN_SECONDS
        for thread, peer in self._ranks.copy().items():
            thread.join(deadline - time.monotonic())
            # This wakes the thread, if it has not finished with the connection.
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)
            thread.join()

    def cause(self) -> Failure | None:
        """The failure that ended the job. An elastic job has outlived all but its last."""
        failures = self._failures[::-1] if self._request.is_elastic else self._failures
        return min(failures, key=lambda each: each.is_secondary, default=None)

    def _serve(self, connection: Connection) -> None:
        with contextlib.closing(connection):
            self._ranks[threading.current_thread()] = connection.socket
            who = "a rank"
            try:
                with contextlib.suppress(EOFError):
                    who = receive(connection)
                    self._serve_rank(who, connection)
            except RoundelError as error:
                self._note_corruption(who, error)

    def _note_corruption(self, who: str, error: RoundelError) -> None:
        reason = str(error).removeprefix("roundel: ")
        failure = Failure(who, f"could not be heard: {reason}")
        # After a failed rank's exit, it may be the launcher that has cut this one short.
        if not self._has_failed_rank_exited:
            self._failures.append(failure)
        self.corruption = self.corruption or failure

    def _serve_rank(self, who: str, connection: Connection) -> None:
        try:
            send(connection, self._request)
            outcome = receive(connection)
        except EOFError:
            # After a failed rank's exit, it is the launcher that ends the others.
            if not self._has_failed_rank_exited:
                self._failures.append(Failure(who, "died before its function returned"))
            return
        if isinstance(outcome, Result):
            self.results.append(outcome)
        else:
            self._failures.append(outcome)

        # A rank takes the end of its connection for the caller's death, so it closes first.
        with contextlib.suppress(EOFError):
            connection.receive()
        if isinstance(outcome, Failure):
            self._has_failed_rank_exited = True
