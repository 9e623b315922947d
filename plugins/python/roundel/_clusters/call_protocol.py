"""What passes between the caller of run() and a rank, on one connection that lasts the rank's life.

It is encrypted under keys that come from the ticket's, and only a whole and genuine message is
unpickled. The rank sends its name, gets a Request, and sends a Result or a Failure. The job's own
collectives could not carry these: the function starts and ends the job itself, and a failure may be
what ended it.
"""

from __future__ import annotations

import io
import json
import marshal
import pickle
from collections import ChainMap
from types import CodeType
from typing import Any, ClassVar, NamedTuple

from .connections import Connection
from .failures import Failure

# The launcher passes on variables with this prefix, and through no command line.
TICKET_VARIABLE = "ROUNDEL_CALL_TICKET"


class Ticket(NamedTuple):
    """How a rank reaches the caller. `host` is the key of the caller's Host."""

    host: str
    port: int
    key: str

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str) -> Ticket:
        return cls(*json.loads(text))


class Request(NamedTuple):
    pickled_call: bytes
    path: list[str]
    is_same_python: bool
    is_elastic: bool


class Result(NamedTuple):
    rank: int
    pickled_value: bytes


def send(connection: Connection, message: str | Request | Result | Failure) -> None:
    connection.send(pickle.dumps(message))


def receive(connection: Connection) -> Any:
    return pickle.loads(connection.receive())


def pickled(what: str, value: object) -> bytes:
    # Only programs that use run() pay for this import.
    import cloudpickle

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        # cloudpickle's own reducer drops the file's name in newer releases. Tracebacks need it, and
        # so does whatever reads a function's source, such as AutoGraph and TorchScript.
        dispatch_table: ClassVar[object] = ChainMap(
            {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))},
            cloudpickle.CloudPickler.dispatch_table,
        )

    stream = io.BytesIO()
    try:
        Pickler(stream).dump(value)
    except Exception as error:
        raise pickle.PicklingError(f"roundel: {what} cannot be pickled: {error}") from error
    return stream.getvalue()
