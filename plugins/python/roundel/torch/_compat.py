"""Every private name of PyTorch's that Horovod's API needs, and what differs between versions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from .._runtime.private_names import require

F = TypeVar("F")


def _require(path: str, owner: Any = torch) -> Any:
    return require(owner, path, f"PyTorch {torch.__version__}")


BatchNorm = _require("nn.modules.batchnorm._BatchNorm")
# Before 2.3 it is only for CUDA.
GradScaler = torch.amp.GradScaler if torch.__version__ >= "2.3" else torch.cuda.amp.GradScaler
LoaderIterator = _require("utils.data.dataloader._BaseDataLoaderIter")
EXTRA_STATE_KEY: str = _require("nn.modules.module._EXTRA_STATE_KEY_SUFFIX")

# Unlike torch.compiler.disable(), it imports the compiler only when the function is called.
uncompiled: Callable[[F], F] = _require("_disable_dynamo")
is_compiling: Callable[[], bool] = (
    torch.compiler.is_compiling if torch.__version__ >= "2.3" else _require("_utils.is_compiling")
)

# It counts the changes in place, except for those that go through `.data`.
version_of: Callable[[Any], int] = operator.attrgetter("_version")
# These take a sparse tensor that is not coalesced.
indices_of = _require("Tensor._indices")
values_of = _require("Tensor._values")
_require("Tensor._version")
_require("Tensor._post_accumulate_grad_hooks")

# The number of the backward pass that this thread is in.
current_pass: Callable[[], int] = _require("_C._current_graph_task_id")
# At the end of a pass, it gives the node that started it from within another pass, or None.
current_node: Callable[[], Any] = _require("_C._current_autograd_node")
at_end_of_pass = _require("autograd.Variable._execution_engine.queue_callback")
_will_run = _require("_C._will_engine_execute_node")

# For a tensor that has no memory, and whose operations are its class's.
make_wrapper = _require("Tensor._make_wrapper_subclass")
no_torch_function = _require("_C._disabled_torch_function_impl")

when_cuda_starts: Callable[[Callable[[], None]], None] = _require("cuda._lazy_call")

if torch.distributed.is_available():
    default_store = _require("distributed.distributed_c10d._get_default_store")


def count_storage_users(storage: Any) -> int:
    return int(_require("_C._storage_Use_Count")(storage._cdata))


def is_in_backward() -> bool:
    return current_pass() != -1


def is_captured(accumulator: Any) -> bool:
    """Whether torch.autograd.grad() is to return that leaf's gradient. PyTorch says so only by
    refusing this question."""
    try:
        _will_run(accumulator)
    except RuntimeError:
        return True
    return False


def compiled_module_class() -> Any:
    """What torch.compile() makes of a module. This imports the compiler, as any optimizer has."""
    return _require("_dynamo.eval_frame.OptimizedModule")


def has_compiled() -> bool:
    """Whether torch.compile() has traced anything in this process."""
    return bool(_require("_dynamo.convert_frame.FRAME_COUNTER"))


def argument_names(op: Any) -> list[str]:
    return [each.name for each in op._schema.arguments]


def allow_in_foreach(kind: type) -> None:
    """Before 2.2, clipping takes such tensors one at a time."""
    getattr(_require("utils._foreach_utils"), "_foreach_supported_types", []).append(kind)


def left_out_of_ddp(module: Any) -> Any:
    return getattr(module, "_ddp_params_and_buffers_to_ignore", [])


def leave_out_of_ddp(module: Any, names: list[str]) -> None:
    module._ddp_params_and_buffers_to_ignore = [*left_out_of_ddp(module), *names]


def count_gradient_hooks(parameter: Any) -> int:
    return len(parameter._post_accumulate_grad_hooks)


def copy_step_marks(step: Any, *originals: Any) -> None:
    """PyTorch marks each step() that it has wrapped for hooks or for a scheduler, and would
    otherwise wrap this one again."""
    for each in originals:
        vars(step).update(vars(each))
    vars(step).pop("__wrapped__", None)
