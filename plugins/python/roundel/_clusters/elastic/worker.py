"""The life of a worker's process. It becomes a rank only when the driver gives it a place."""

from __future__ import annotations

import contextlib
import hmac
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from ..._core import RoundelError
from ..._runtime import lifecycle
from ..._runtime.place import place
from ..connections import Connection, connect
from ..failures import capture
from ..job import FOREIGN_VARIABLES, reserve_port, slot_variables, this_host
from .protocol import (
    NOTICE,
    Assignment,
    Departure,
    Ending,
    Group,
    Job,
    Offer,
    Returned,
    keep_alive,
    receive,
    send,
)


def work(job: Job, number: int, gpus: list[str], dumps: Callable[[Any], bytes]) -> Ending:
    # Ray's own handler raises SystemExit, which would pass for an exception of the function.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    connection = None
    try:
        connection = _connect(job)
        return _serve(job, number, gpus, connection)
    except BaseException as error:
        if isinstance(error, SystemExit) and error.code == lifecycle.EXIT_DISMISSED:
            return Departure.LEFT
        return capture(f"a worker ({socket.gethostname()})", error, dumps)
    finally:
        if connection is not None:
            _report(connection, None)


def _connect(job: Job) -> Connection:
    try:
        connection = connect(job.driver_address, job.driver_port, job.key, "the driver")
    except EOFError as error:
        raise RoundelError(str(error)) from None
    except OSError as error:
        raise RoundelError(
            f"roundel: cannot reach the driver at {job.driver_address} port {job.driver_port}: "
            f"{error}; let this host connect to it, or set ROUNDEL_PORTS to ports that are open"
        ) from None
    keep_alive(connection)
    return connection


def _serve(job: Job, number: int, gpus: list[str], connection: Connection) -> Ending:
    host = this_host(connection.socket.getsockname()[0])
    with reserve_port(host.address, job.variables) as holder:
        try:
            send(connection, Offer(number, host, gpus, holder.getsockname()[1]))
            assignment = Assignment.decode(receive(connection))
        except EOFError:
            return Departure.UNASSIGNED
        if assignment.slot.rank > 0:
            holder.close()

        _set_variables(job, assignment)
        threading.Thread(target=_obey_driver, args=[connection], daemon=True).start()
        lifecycle.observe_groups(lambda: _report(connection, _own_group()))
        value = job.call()
    lifecycle.shutdown()
    return Returned(value)


def _set_variables(job: Job, assignment: Assignment) -> None:
    attempt, address, port = assignment.rendezvous
    for name in FOREIGN_VARIABLES:
        os.environ.pop(name, None)
    if assignment.visible_gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = assignment.visible_gpus
    os.environ.update(job.variables | slot_variables(assignment.slot, address, port))
    os.environ["ROUNDEL_JOIN_HOSTS"] = ",".join(assignment.join_hosts)
    secret = hmac.digest(job.variables["ROUNDEL_SECRET"].encode(), b"%d" % attempt, "sha256")
    os.environ["ROUNDEL_SECRET"] = secret.hex()


def _own_group() -> Group:
    own = place()
    return Group(own.epoch, own.rank, own.size)


def _report(connection: Connection, group: Group | None) -> None:
    # Without the driver, this process is about to end anyway.
    with contextlib.suppress(EOFError):
        send(connection, group)


def _obey_driver(connection: Connection) -> NoReturn:
    try:
        while receive(connection) == NOTICE:
            os.kill(os.getpid(), signal.SIGTERM)
    except EOFError:
        pass
    except RoundelError as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(1)
