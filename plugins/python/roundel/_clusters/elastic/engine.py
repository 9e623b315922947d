"""What the driver needs of Ray or of Spark."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from .protocol import Ending

# It takes the GPUs that the engine has given to the worker, and the engine's cloudpickle.dumps.
Work = Callable[[list[str], Callable[[Any], bytes]], Ending]


class Task(Protocol):
    """A worker as its engine knows it. It may still be waiting for resources."""

    def is_done(self) -> bool: ...

    def ending(self) -> Ending:
        """Once it is done, gives what the work returned, or the engine's reason as a Failure."""

    def cancel(self) -> None:
        """Ends or withdraws it, and gives back its resources. It may be done already."""


class Engine(Protocol):
    # Where workers reach the driver's host.
    driver_address: str

    def count_slots(self) -> int:
        """How many workers the cluster has room for, if nothing else runs on it."""

    def start(self, work: Work) -> Task:
        """Returns at once. The work gets the main thread of a process that ends with it."""
