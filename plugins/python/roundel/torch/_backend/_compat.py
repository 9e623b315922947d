"""Every private name of PyTorch's that the backend needs, and what differs between versions."""

from __future__ import annotations

import datetime
import inspect
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ..._runtime.private_names import require

T = TypeVar("T")


def _require(path: str) -> Any:
    return require(torch, path, f"PyTorch {torch.__version__}")


FutureBase = _require("_C.Future")
is_profiling = _require("autograd._profiler_enabled")
begin_record = _require("autograd._record_function_with_args_enter")
end_record = _require("autograd._record_function_with_args_exit")
coalescing = _require("distributed.distributed_c10d._coalescing_manager")
_require("distributed.ProcessGroup._register_backend")

REGISTER_BUILTIN_HOOK = "_register_builtin_comm_hook"
_require(f"nn.parallel.DistributedDataParallel.{REGISTER_BUILTIN_HOOK}")

# The thread on which async_save() gathers its plans. Its name is all that tells it from others.
CHECKPOINT_THREAD = "AsyncCheckpointExecutor"


def never_compiled(owner: T) -> T:
    """Keeps the compiler out of a class's methods and all that they call, since C++ calls them
    from compiled code. torch.compiler.disable() would import the compiler, and slow every call."""
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for each in filter(inspect.isfunction, vars(owner).values()):
            frames.set_code_exec_strategy(each.__code__, skip)
    return owner


def factor_of(premultiplied_sum: Any) -> Any:
    """A number or a tensor. Only what is pickled shows it."""
    return premultiplied_sum.__getstate__()[1]


def plain_group(device: str, kind: str, store: Any, rank: int, size: int, timeout: Any) -> Any:
    """A group of PyTorch's own, with Gloo or NCCL for that type of device."""
    if kind == "gloo":
        backend = dist.ProcessGroupGloo(store, rank, size, timeout=timeout)
    else:
        options = dist.ProcessGroupNCCL.Options()
        options._timeout = timeout
        backend = dist.ProcessGroupNCCL(store, rank, size, options)
    group = dist.ProcessGroup(rank, size)
    backend_type = getattr(dist.ProcessGroup.BackendType, kind.upper())
    group._register_backend(torch.device(device), backend_type, backend)
    return group


def group_named(name: str) -> Any:
    return torch._C._distributed_c10d._resolve_process_group(name)


def wait_with_tensor(tensor: Any, work: Any) -> None:
    """Makes the functional wait_tensor() wait for the work."""
    torch._C._distributed_c10d._register_work(tensor, work)


def backend_of(group: Any, device: Any) -> Any:
    return group._get_backend(device)


def set_timeout(backend: Any, timeout: datetime.timedelta) -> None:
    backend._set_default_timeout(timeout)
