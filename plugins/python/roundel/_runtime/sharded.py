"""What the ranks each hold a different part of, and which of those this process has."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from .place import place

# The attribute by which a framework's tensor or variable leads to its Sharded.
MARK = "_roundel_sharded"

_live: weakref.WeakSet[Sharded] = weakref.WeakSet()


class Sharded:
    def __init__(self, name: str) -> None:
        self.name = name
        # A digest of the values that it was given from outside, which all ranks have to share.
        self.origin = 0
        self.lay_out()
        _live.add(self)

    def lay_out(self) -> None:
        """Goes over to the present group. The caller then fills in all its values."""
        here = place()
        self.member, self.members, self.epoch = here.rank, here.size, here.epoch

    @property
    def is_current(self) -> bool:
        here = place()
        return (self.member, self.members, self.epoch) == (here.rank, here.size, here.epoch)

    def require_current(self) -> None:
        if not self.is_current:
            raise ValueError(
                f"roundel: {self.name} was shared out among other ranks than the job has now, so "
                "parts of it are missing; load it with hvd.load_checkpoint() or, in an elastic "
                "job, keep it in a state that persists"
            )

    def refuse_saving(self) -> NoReturn:
        raise ValueError(
            f"roundel: this rank has only a share of {self.name}, so it cannot save it alone; "
            "call hvd.save_checkpoint() on every rank"
        )

    def require_whole(self) -> None:
        if self.members > 1:
            self.refuse_saving()

    def __reduce_ex__(self, protocol: object) -> Any:
        self.require_whole()
        return _restore, (type(self), vars(self))

    def __deepcopy__(self, memo: object) -> Any:
        return _restore(type(self), vars(self))


def _restore(kind: type[Sharded], state: dict[str, Any]) -> Sharded:
    restored = object.__new__(kind)
    vars(restored).update(state)
    _live.add(restored)
    return restored


def sharded_of(value: Any) -> Any:
    return getattr(value, MARK, None)


def find_sharded(fits: Callable[[Sharded], bool] = lambda _: True) -> Sharded | None:
    """A model that the program has dropped may still be in a cycle."""
    if any(map(fits, _live)):
        gc.collect()
    return next(filter(fits, _live), None)


def refuse_joining() -> None:
    if held := find_sharded(lambda each: each.members > 1):
        raise ValueError(
            f"roundel: this rank cannot join(), since the others need its share of {held.name}; "
            "give all ranks the same number of steps"
        )
