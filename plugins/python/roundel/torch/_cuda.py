"""Orders operations on CUDA tensors by PyTorch's streams, and takes memory from its allocator.

An operation follows the current stream of its submit, and the current stream of its wait follows
the operation. The host waits only until the device has been given it.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .. import _core
from .._ops.operations import WORKSPACE_BYTES
from .._ops.plans import Plan
from . import _launch_order

if TYPE_CHECKING:
    from .._core import Results


@contextlib.contextmanager
def using(stream: Any) -> Iterator[None]:
    """On a thread that has chosen no device, torch.cuda.stream() alone makes a context on GPU 0."""
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        yield


@functools.cache
def _idle_stream(device: int) -> Any:
    """torch.cuda.Stream() comes from a pool, so other code may put work on it."""
    handle = ctypes.c_void_p()
    with torch.cuda.device(device):
        torch.cuda.check_error(torch.cuda.cudart().cudaStreamCreate(ctypes.addressof(handle)))
    return torch.cuda.ExternalStream(handle.value, device)


def _allocate_unused(shape: tuple[int, ...], dtype: Any, device: int) -> Any:
    """PyTorch hands out a stream's freed memory while that stream may still be using it. So this
    comes from a stream that never has work. CUDA's own allocator may give any stream such memory,
    and make it wait."""
    is_native = torch.cuda.get_allocator_backend() == "native"
    stream = _idle_stream(device) if is_native else torch.cuda.Stream(device)
    with using(stream):
        tensor = torch.empty(0, dtype=dtype, device=stream.device)
        # With deterministic algorithms, torch.empty() would launch a kernel to fill it.
        size = math.prod(shape) * tensor.element_size()
        tensor.set_(torch.UntypedStorage(size, device=stream.device), 0, shape)
    if not is_native:
        stream.synchronize()
    return tensor


class DeviceRows:
    """Memory for a result whose length the ranks decide. The coordinator's thread may ask."""

    def __init__(self, like: Any) -> None:
        self.result = like.new_empty((0, *like.shape[1:]))
        self._stream = torch.cuda.current_stream(like.device)

    def __call__(self, rows: int) -> int:
        like = self.result
        self.result = _allocate_unused((rows, *like.shape[1:]), like.dtype, like.device.index)
        # If nobody waits for the operation, the library makes this stream wait for it.
        self.result.message_stream(self._stream)
        return int(self.result.data_ptr())


def record_use(held: object, stream: Any) -> None:
    """Keeps the allocator from reusing any tensor within `held` before the stream has come here."""
    if isinstance(held, (tuple, list)):
        for each in held:
            record_use(each, stream)
    elif isinstance(held, torch.Tensor):
        if held.is_cuda and held.layout is torch.strided:
            held.message_stream(stream)
    elif isinstance(held, Plan):
        record_use(held.owner, stream)
    elif isinstance(held, DeviceRows):
        held.result.message_stream(stream)


class StreamSubmission:
    """A submission whose wait() makes the current stream wait."""

    def __init__(self, submission: _core.Submission, device: int, owner: object) -> None:
        self._submission, self._device, self._owner = submission, device, owner
        self.test, self.wait_briefly = submission.test, submission.wait_briefly

    def wait(self) -> Results:
        stream = torch.cuda.current_stream(self._device)
        results = self._submission.wait_on_stream(stream.cuda_stream)
        record_use(self._owner, stream)
        self._owner = None
        return results


class _Workspace(NamedTuple):
    tensor: Any
    process: int


# By the group, which is None for the shared one, and the device.
_workspaces: dict[tuple[_core.Group | None, int], _Workspace] = {}


def close(group: _core.Group) -> None:
    """Closing waits for the device, so the workspace is kept until then."""
    kept = [_workspaces.pop(each) for each in list(_workspaces) if each[0] is group]
    try:
        group.close()
    finally:
        kept.clear()


def groups_in_use() -> list[tuple[_core.Group | None, int]]:
    """Each with its device. A forked child has the parent's, but is no part of them."""
    return [key for key, each in list(_workspaces.items()) if each.process == os.getpid()]


class Submitter:
    def __init__(self, device: int) -> None:
        self.device = device

    def _workspace(self, group: _core.Group | None) -> Any:
        key = group, self.device
        if key not in _workspaces:
            # Another thread may be here too, and only one of the two may ever be used.
            made = _allocate_unused((WORKSPACE_BYTES,), torch.uint8, self.device)
            _workspaces.setdefault(key, _Workspace(made, os.getpid()))
        return _workspaces[key].tensor

    def submit(
        self, group: _core.Group | None, plan: Plan[Any], will_wait: bool
    ) -> StreamSubmission:
        if group is None:
            _launch_order.wait_for_turn(None)
        stream = torch.cuda.current_stream(self.device).cuda_stream
        ordering = stream, self._workspace(group).data_ptr()
        start = _core.submit if group is None else group.submit
        submission = start(plan.operations, plan.owner, will_wait, ordering)
        return StreamSubmission(submission, self.device, plan.owner)


submitter_for = functools.cache(Submitter)
