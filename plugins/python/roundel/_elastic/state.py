"""What a training function needs in order to go on in another group."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from .._ops.objects import broadcast_object
from .._runtime.devices import confirm_results
from .._runtime.place import is_initialized, rank
from . import loop

Restore = Callable[[], object]


class State:
    """What a training function needs to go on in another group. It is for one thread at a time.

    A subclass gives it save(), restore() and sync(). Its sync() leaves what is saved alone. A state
    lives in memory; to outlast the job, store its values and not the state.
    """

    def __init__(
        self,
        bcast_object: Callable[[Any], Any] = broadcast_object,
        get_rank: Callable[[], int] = rank,
    ) -> None:
        self._bcast_object = bcast_object
        self._rank = get_rank
        self._reset_callbacks: list[Callable[[], object]] = []

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], object]]) -> None:
        """They run in each new group, before the sync. A newcomer does not run them."""
        self._reset_callbacks += callbacks

    def on_reset(self) -> None:
        """Calls reset() and then the callbacks. `elastic.run` does so in each new group."""
        self.reset()
        for each in self._reset_callbacks:
            each()

    def commit(self) -> None:
        """Calls save() and check_host_updates(). No later failure goes back beyond this point.

        Every rank calls it at the same step.
        """
        if is_initialized():
            confirm_results(None)
        self.save()
        self.check_host_updates()

    def check_host_updates(self) -> None:
        """Raises HostsUpdatedInterrupt on all ranks if any are joining or leaving.

        Every rank calls it at the same step. It waits for the others only within `elastic.run`, in
        an elastic job.
        """
        loop.confirm_saved_state()

    def save(self) -> None:
        """Keeps a copy in this process."""
        raise NotImplementedError

    def restore(self) -> None:
        """Goes back to that copy."""
        raise NotImplementedError

    def sync(self) -> None:
        """Takes rank 0's values. Every rank calls it."""
        raise NotImplementedError

    def reset(self) -> None:
        """Runs in each new group, before the callbacks."""


class Part(Protocol):
    def capture(self) -> Restore:
        """The result can be called any number of times."""

    def share(self) -> None:
        """Gives all ranks rank 0's values."""


@dataclass
class Attributes:
    owner: State
    names: list[str]

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self.owner, name) for name in self.names}

    def _assign(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(self.owner, name, value)

    def capture(self) -> Restore:
        # An array or a list is changed in place.
        saved = copy.deepcopy(self._values())
        return lambda: self._assign(copy.deepcopy(saved))

    def share(self) -> None:
        if self.names:
            self._assign(self.owner._bcast_object(self._values()))


class ObjectState(State):
    """A state whose keywords become its attributes. It saves deep copies of them.

    A value is anything that can be pickled. restore() and sync() put new objects in their place.
    """

    def __init__(
        self,
        bcast_object: Callable[[Any], Any] = broadcast_object,
        get_rank: Callable[[], int] = rank,
        **kwargs: Any,
    ) -> None:
        super().__init__(bcast_object, get_rank)
        self._names = list(kwargs)
        for name, value in kwargs.items():
            setattr(self, name, value)
        ObjectState.save(self)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        def __setattr__(self, name: str, value: Any) -> None: ...

    def _parts(self) -> list[Part]:
        return [Attributes(self, self._names)]

    def save(self) -> None:
        self._saved = [each.capture() for each in self._parts()]

    def restore(self) -> None:
        for each in self._saved:
            each()

    def sync(self) -> None:
        for each in self._parts():
            each.share()
        # A subclass may have more to share, so elastic.run saves only when all of it has come.
        if not loop.is_syncing():
            ObjectState.save(self)


class ModelState(ObjectState):
    """For a Keras model. It is here because roundel.keras itself imports roundel.tensorflow."""

    def __init__(self, model: Any, optimizer: Any, values: dict[str, Any]) -> None:
        if not model.built:
            raise ValueError("roundel: the model has no weights yet; call model.build() first")
        self.model = model
        self._optimizer = optimizer
        super().__init__(**values)

    @property
    def optimizer(self) -> Any:
        """The one that was given, or else the one that the model is compiled with now."""
        return self._optimizer or getattr(self.model, "optimizer", None)

    @optimizer.setter
    def optimizer(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    def _parts(self) -> list[Part]:
        from ..keras._state import Training

        return [Training(self.model, self.optimizer), *super()._parts()]

    def reset(self) -> None:
        # A trace may hold the old size, or a process set's old number.
        self.model.train_function = self.model.test_function = self.model.predict_function = None
