"""What is known about one parameter's gradient, whichever optimizers have that parameter.

`parameter.grad` holds what has been reduced, what this rank has found since, or their sum. Adding
up the reduced part again would be wrong, so it is held aside while the rest is on its way.
"""

from __future__ import annotations

import enum
from typing import Any

import torch

from ._compat import version_of
from ._replicas import checksum
from ._sharded_gradient import ShardedGradient

# A tensor's address and version can both come again in a new one, so the tensor itself is marked.
MARK = "_roundel_version"


class Usage(enum.IntEnum):
    """What the program has done with a reduced gradient before any step took it."""

    NONE = 0
    KEPT = 1
    CHANGED = 2
    DROPPED = 3


class Gradient:
    def __init__(self, parameter: Any) -> None:
        self.parameter = parameter
        self.forget()

    def forget(self) -> None:
        self._was_reduced = False
        self._was_dropped = False
        # The optimizers that have taken a step with the reduced gradient, by their ids.
        self._stepped_by: set[int] = set()
        self._held: Any = None
        self._is_held_changed = False
        self._sent: Any = None
        self._usage: Usage | None = None
        self._checksum: int | None = None
        # A backward pass has added to it since it was last sent.
        self.has_new = False

    @property
    def is_in_flight(self) -> bool:
        return self._sent is not None

    @property
    def is_holding(self) -> bool:
        return self._held is not None

    def _is_untouched(self, tensor: Any) -> bool:
        return bool(vars(tensor).get(MARK) == version_of(tensor))

    def usage(self) -> Usage:
        """It stays the same from the first addition until the next reduction has ended."""
        if self._usage is not None:
            return self._usage
        tensor = self.parameter.grad
        if self._was_dropped:
            return Usage.DROPPED
        if not self._was_reduced or self._stepped_by:
            return Usage.NONE
        if tensor is None:
            return Usage.DROPPED
        return Usage.KEPT if self._is_untouched(tensor) else Usage.CHANGED

    # Before and after a reduction

    def prepare(self, is_average: bool, is_wait_cheap: bool = False) -> None:
        """Leaves in `parameter.grad` only what is still to be reduced."""
        tensor = self.parameter.grad
        if self._sent is not None:
            if tensor is self._sent:
                self.parameter.grad = None
            return
        if self._usage is not None:
            return
        self._usage = self.usage()
        if isinstance(tensor, ShardedGradient):
            self._set_share_aside(tensor)
            return
        if tensor is None or not self._was_reduced:
            return
        is_untouched = self._is_untouched(tensor)
        # What all ranks have is its own average, so a changed gradient may simply go again.
        if is_average and not is_untouched:
            return
        # Looking for zeros waits for a GPU, so it is done only where that saves a reduction.
        if (is_wait_cheap or not is_untouched) and not tensor.is_sparse and not tensor.any():
            return
        self._held, self._is_held_changed, self.parameter.grad = tensor, not is_untouched, None

    def _set_share_aside(self, share: ShardedGradient) -> None:
        if share.part.is_zeroed:
            self.parameter.grad = torch.zeros_like(self.parameter)
        else:
            self._held, self._is_held_changed = share, not self._is_untouched(share)
            self.parameter.grad = None

    def put_back(self) -> None:
        """Undoes prepare() for a pass that has added nothing, such as that of autograd.grad()."""
        if self._held is not None:
            self.parameter.grad, self._held = self._held, None
        self._usage = None

    def send(self, sparse_dim: int) -> Any:
        """The tensor to reduce. It is dense, or else has that many sparse dimensions."""
        parameter, tensor = self.parameter, self.parameter.grad
        if tensor is None:
            tensor = parameter.grad = _zeros(parameter, sparse_dim)
        elif tensor.layout is not torch.strided and not sparse_dim:
            tensor = parameter.grad = tensor.to_dense()
        self._sent, self.has_new, self._checksum = tensor, False, None
        return tensor

    def receive(self, result: Any) -> None:
        held, self._held, self._sent = self._held, None, None
        if isinstance(result, ShardedGradient) and held is not None:
            result.add_earlier(held)
        elif held is not None:
            with torch.no_grad():
                result = result.add_(held) if held.is_sparse else held.add_(result)
        self._was_reduced, self._was_dropped, self._usage = True, False, None
        self._stepped_by.clear()
        if self.has_new:
            self._held, self._usage = result, Usage.KEPT
        elif self.parameter.grad is not result:
            self.parameter.grad = result

    def mark(self) -> None:
        """Says that the gradient, as it is now, is the same on all ranks."""
        tensor = self.parameter.grad
        if tensor is not None and not self.has_new:
            vars(tensor)[MARK] = None if self._is_held_changed else version_of(tensor)
            self._is_held_changed = False

    def make_own(self) -> None:
        """Has the whole gradient reduced again."""
        self._was_reduced, self.has_new = False, True

    # Between the passes of a step

    def note_accumulated(self) -> None:
        self._checksum = checksum(self.parameter.grad)

    def was_changed_unreduced(self) -> bool:
        """Whether this rank's part was changed since note_accumulated(), other than to zero."""
        noted, self._checksum, tensor = self._checksum, None, self.parameter.grad
        if tensor is None:
            self.has_new = False
        if noted is None or tensor is None or checksum(tensor) == noted:
            return False
        return bool((tensor.coalesce().values() if tensor.is_sparse else tensor).any())

    # At a step

    def is_own(self, optimizer_id: int) -> bool:
        """Whether this rank has something to reduce. It may have been set by hand."""
        tensor = self.parameter.grad
        if tensor is None:
            return False
        if self.has_new or not self._was_reduced:
            return True
        if optimizer_id in self._stepped_by and MARK not in vars(tensor):
            self._was_reduced = False
            return True
        return False

    def is_left_over(self, optimizer_id: int) -> bool:
        """Whether this optimizer has taken a step with it. The program may have refilled it."""
        return optimizer_id in self._stepped_by

    def is_changed_in_place(self) -> bool:
        tensor = self.parameter.grad
        return tensor is not None and MARK in vars(tensor) and not self._is_untouched(tensor)

    def is_in_doubt(self, doubts_all: bool) -> bool:
        """Whether the reduced gradient may have been changed since."""
        tensor = self.parameter.grad
        if tensor is None or not self._was_reduced or self.has_new:
            return False
        return doubts_all or isinstance(tensor, ShardedGradient) or not self._is_untouched(tensor)

    def note_step(self, optimizer_id: int) -> None:
        self._stepped_by.add(optimizer_id)
        self._was_dropped = False
        if self._was_reduced:
            self.mark()

    def note_zeroed(self) -> None:
        was_dropped = self.usage() is not Usage.NONE
        self.forget()
        self._was_dropped = was_dropped


def _zeros(parameter: Any, sparse_dim: int) -> Any:
    if not sparse_dim:
        return torch.zeros_like(parameter)
    indices = parameter.new_empty((sparse_dim, 0), dtype=torch.int64)
    values = parameter.new_empty((0, *parameter.shape[sparse_dim:]))
    return torch.sparse_coo_tensor(indices, values, parameter.shape, check_invariants=False)
