"""Makes the collectives of all groups reach a GPU in the program's order.

NCCL can deadlock if two ranks launch the kernels of two communicators in different orders. Each
group has its own threads, so a group's operation is submitted only once those of other groups have
been launched. A send or a receive holds nothing up, since its peer may be far behind. Nor does an
asynchronous call of Horovod's API, which other ranks are free to make later.
"""

from __future__ import annotations

import collections
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._backend._work import Work

_lock = threading.RLock()
# The works that nobody has waited for, in order, each with its group. One leaves as soon as it can,
# since it holds its tensors.
_unsettled: collections.OrderedDict[int, tuple[object, Work]] = collections.OrderedDict()


def _due_before(group: object) -> Work | None:
    """All in the queue are of one group, unless several threads submit at once."""
    with _lock:
        its_group, oldest = next(iter(_unsettled.values()), (None, None))
    return (
        oldest if oldest is not None and (its_group is not group or oldest.is_launched()) else None
    )


def wait_for_turn(group: object) -> None:
    while (work := _due_before(group)) is not None:
        work.settle_aside()
        remove(work)


def add(group: object, work: Work) -> None:
    with _lock:
        _unsettled[id(work)] = group, work


def remove(work: Work) -> None:
    with _lock:
        _unsettled.pop(id(work), None)
