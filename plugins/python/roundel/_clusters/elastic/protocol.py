"""What passes between the driver and a worker.

The Job and the Ending go through the engine, which can encrypt them. A task of Spark cannot be told
anything once it runs, so each worker also has a connection to the driver, for as long as it lives.
That is encrypted, and carries only JSON: an Offer, the driver's Assignment, a Group for each group
that the worker enters, and null once the function has ended. The driver can then send NOTICE,
which stands for SIGTERM. Anything else from it, or the end of the connection, ends the worker.
"""

from __future__ import annotations

import enum
import json
import math
import socket
from collections.abc import Callable
from typing import Any, NamedTuple, Union

from ..connections import Connection
from ..failures import Failure
from ..job import Host, SlotInfo

# A host that vanishes closes no connection. These find that out in a minute.
KEEPALIVE_SECONDS = 10
KEEPALIVE_PROBES = 5
NOTICE = "notice"


class Job(NamedTuple):
    driver_address: str
    driver_port: int
    key: str
    variables: dict[str, str]
    call: Callable[[], object]


class Offer(NamedTuple):
    """`port` is held for the job to meet at, in case this worker becomes rank 0."""

    worker: int
    host: Host
    gpus: list[str]
    port: int

    @classmethod
    def decode(cls, fields: list[Any]) -> Offer:
        worker, host, gpus, port = fields
        return cls(worker, Host(*host), gpus, port)


class Rendezvous(NamedTuple):
    """`attempt` changes when the driver starts over, and the job's secret with it."""

    attempt: int
    address: str
    port: int


class Assignment(NamedTuple):
    """`join_hosts` is empty for the first workers."""

    rendezvous: Rendezvous
    slot: SlotInfo
    join_hosts: list[str]
    visible_gpus: str

    @classmethod
    def decode(cls, fields: list[Any]) -> Assignment:
        rendezvous, (worker, host, *place), join_hosts, visible_gpus = fields
        slot = SlotInfo(worker, Host(*host), *place)
        return cls(Rendezvous(*rendezvous), slot, join_hosts, visible_gpus)


class Group(NamedTuple):
    """A worker's place in a group. The first workers are in epoch 0 until they have met."""

    epoch: int
    rank: int
    size: int


class Returned(NamedTuple):
    value: Any


class Departure(enum.Enum):
    # It has exited with ROUNDEL_EXIT_DISMISSED.
    LEFT = enum.auto()
    # The driver had no use for this attempt at the task.
    UNASSIGNED = enum.auto()


Ending = Union[Returned, Departure, Failure]


def send(connection: Connection, message: Offer | Assignment | Group | str | None) -> None:
    connection.send(json.dumps(message).encode())


def receive(connection: Connection, seconds: float = math.inf) -> Any:
    return json.loads(connection.receive(seconds))


def keep_alive(connection: Connection) -> None:
    end = connection.socket
    end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEPALIVE_SECONDS)
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_SECONDS)
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, KEEPALIVE_PROBES)
    # No probe goes while data is unacknowledged.
    milliseconds = 1000 * KEEPALIVE_SECONDS * (KEEPALIVE_PROBES + 1)
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    # A report that was held back would be lost if the worker died.
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
