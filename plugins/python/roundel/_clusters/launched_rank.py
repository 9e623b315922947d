"""The program that run() gives to the launcher: one rank, which fetches its call and makes it."""

from __future__ import annotations

import os
import pickle
import socket
import sys
import threading
import time
from typing import NoReturn

import cloudpickle

from .._core import RoundelError
from .._runtime.lifecycle import EXIT_DISMISSED
from .._runtime.place import is_initialized, rank
from .call_protocol import TICKET_VARIABLE, Request, Result, Ticket, pickled, receive, send
from .connections import Connection, connect
from .failures import Failure, capture
from .job import LOOPBACK, this_host

# The caller takes a death after another rank's exit for the launcher's doing, so a rank that has
# lost a peer waits this long before it exits.
PEER_DEATH_SECONDS = 0.5


def _address_of_caller(ticket: Ticket) -> str:
    """The caller's host is where the launcher's ssh came from."""
    if this_host(LOOPBACK).key == ticket.host:
        return LOOPBACK
    if "SSH_CONNECTION" not in os.environ:
        sys.exit("roundel: cannot find the caller of run(), as ssh has not set SSH_CONNECTION")
    return os.environ["SSH_CONNECTION"].split()[0]


def _connect(ticket: Ticket) -> Connection:
    address = _address_of_caller(ticket)
    try:
        return connect(address, ticket.port, ticket.key, "the caller of run()")
    except OSError as error:
        sys.exit(
            f"roundel: cannot reach the caller of run() at {address} port {ticket.port}: {error}; "
            "let this host connect to it, or start a script with `roundel run`"
        )


def _exit_with_caller(connection: Connection) -> NoReturn:
    """The caller sends nothing after the request, so this wakes only if it has died."""
    try:
        connection.receive()
    except EOFError:
        pass
    except RoundelError as error:
        print(error, file=sys.stderr)
    finally:
        os._exit(1)


def _attempt(who: str, worker: int, request: Request) -> Result | Failure:
    paths = request.path + sys.path if request.is_same_python else sys.path + request.path
    sys.path[:] = dict.fromkeys(paths)
    try:
        value = pickle.loads(request.pickled_call)()
        # In an elastic job, the rank need not be the launcher's number for the worker.
        return Result(rank() if is_initialized() else worker, pickled("the result", value))
    except BaseException as error:
        if request.is_elastic and isinstance(error, SystemExit) and error.code == EXIT_DISMISSED:
            raise
        return capture(who, error, cloudpickle.dumps)


def _main() -> None:
    worker = int(os.environ["RANK"])
    who = f"rank {worker} ({socket.gethostname()})"
    try:
        connection = _connect(Ticket.decode(os.environ.pop(TICKET_VARIABLE)))
        send(connection, who)
        request: Request = receive(connection)
    except (EOFError, RoundelError) as error:
        sys.exit(str(error))
    threading.Thread(target=_exit_with_caller, args=[connection], daemon=True).start()

    outcome = _attempt(who, worker, request)
    send(connection, outcome)
    if isinstance(outcome, Failure):
        print(outcome if outcome.is_secondary else outcome.trace, file=sys.stderr)
        if outcome.is_secondary and not request.is_elastic:
            time.sleep(PEER_DEATH_SECONDS)
        # An orderly exit would wait for threads that the function had no chance to stop.
        os._exit(1)


if __name__ == "__main__":
    _main()
