"""What a training function needs in order to go on in another group."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, Protocol

from .._ops.objects import broadcast_object
from .._runtime.devices import confirm_results
from .._runtime.place import is_initialized, rank
from . import loop
from .checkpointing import Checkpointing, ShardedParts
from .files import Codec
from .persistence import Persistence

Restore = Callable[[], object]


class State:
    """What a training function needs to go on in another group. It is for one thread at a time.

    A subclass gives it save(), restore() and sync(). Its sync() leaves what is saved alone. For
    persist(), it also gives it get_saved() and set_saved().
    """

    _persistence: Persistence | Checkpointing | None = None
    _codec: type[Codec] = Codec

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

    def persist(self, folder: str | os.PathLike[str]) -> None:
        """Keeps recent commits in a folder, from which a job that lost all its ranks resumes.

        Every rank calls it, before `elastic.run`, which starts from the latest file that is there.
        """
        kinds = type(self).__mro__
        saves, gets = (
            next(each for each in kinds if name in vars(each)) for name in ("save", "get_saved")
        )
        if gets is State or kinds.index(saves) < kinds.index(gets):
            raise TypeError(
                f"roundel: {saves.__name__} has a save() of its own, so it needs get_saved() and "
                "set_saved() too in order to persist"
            )
        self._persistence = (Checkpointing if self._sharded_parts() else Persistence)(self, folder)

    def _sharded_parts(self) -> ShardedParts | None:
        return None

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
        if self._persistence is not None and loop.is_training():
            self._persistence.note_commit()
        self.check_host_updates()

    def check_host_updates(self) -> None:
        """Raises HostsUpdatedInterrupt on all ranks if any are joining or leaving.

        Every rank calls it at the same step. It waits for the others only within `elastic.run`, in
        an elastic job or for a state that persists.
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

    def get_saved(self) -> Any:
        """The copy that save() made. Another thread pickles it, so nothing may change it later."""
        raise NotImplementedError

    def set_saved(self, saved: Any) -> None:
        """Takes what get_saved() gave, in an earlier job, as its copy and goes back to that."""
        raise NotImplementedError

    def reset(self) -> None:
        """Runs in each new group, before the callbacks."""


class Part(Protocol):
    def copy(self) -> Any:
        """The result is stored in files, so it is made of no class of this package."""

    def assign(self, copied: Any) -> None:
        """Leaves `copied` as it is, and shares no memory with it afterwards."""

    def share(self) -> None:
        """Gives all ranks rank 0's values."""


@dataclass
class InCheckpoints:
    """A part that there is no room to copy, and that a checkpoint restores."""

    part: Part

    def copy(self) -> None:
        return None

    def assign(self, copied: None) -> None:
        pass

    def share(self) -> None:
        self.part.share()


def require_same_names(stored: Iterable[str], own: Iterable[str]) -> None:
    if set(stored) != set(own):
        raise ValueError(f"it has {sorted(stored)}, and not {sorted(own)}")


def require_same_shapes(arrays: list[Any], variables: list[Any]) -> None:
    if len(arrays) != len(variables):
        raise ValueError(f"it has {len(arrays)} variables, and not {len(variables)}")
    for array, each in zip(arrays, variables):
        if any(
            own not in (None, its)
            for own, its in zip_longest(each.shape, array.shape, fillvalue=-1)
        ):
            raise ValueError(f"it gives {each.name} shape {array.shape}, not {tuple(each.shape)}")


@dataclass
class Attributes:
    owner: State
    names: list[str]

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self.owner, name) for name in self.names}

    def _assign(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(self.owner, name, value)

    def copy(self) -> dict[str, Any]:
        # An array or a list is changed in place.
        return copy.deepcopy(self._values())

    def assign(self, copied: dict[str, Any]) -> None:
        require_same_names(copied, self.names)
        self._assign(copy.deepcopy(copied))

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

    def _parts(self) -> dict[str, Part]:
        return {"values": Attributes(self, self._names)}

    def save(self) -> None:
        # An attribute may come to be another object, and the copy goes back into this one.
        self._saved = {name: (each, each.copy()) for name, each in self._parts().items()}

    def restore(self) -> None:
        for part, copied in self._saved.values():
            part.assign(copied)

    def get_saved(self) -> Any:
        return {name: copied for name, (_, copied) in self._saved.items()}

    def set_saved(self, saved: Any) -> None:
        parts = self._parts()
        require_same_names(saved, parts)
        self._saved = {name: (each, saved[name]) for name, each in parts.items()}
        ObjectState.restore(self)

    def sync(self) -> None:
        for each in self._parts().values():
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

    def _parts(self) -> dict[str, Part]:
        from ..keras._state import Training

        part = Training(self.model, self.optimizer)
        return {"variables": InCheckpoints(part) if part.is_sharded else part, **super()._parts()}

    def _sharded_parts(self) -> ShardedParts | None:
        from ..keras._sharding._checkpoint import load_checkpoint, save_checkpoint
        from ..keras._state import Training

        part = Training(self.model, self.optimizer)
        if not part.is_sharded:
            return None
        objects = {"model": self.model} | part.optimizers_outside_model()
        return ShardedParts(objects, save_checkpoint, load_checkpoint)

    def reset(self) -> None:
        # A trace may hold the old size, or a process set's old number.
        self.model.train_function = self.model.test_function = self.model.predict_function = None
