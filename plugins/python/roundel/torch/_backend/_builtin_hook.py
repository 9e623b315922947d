"""DDP's FP16 hook in C++ needs a type of future that Python cannot make, so Python's is used."""

from __future__ import annotations

import functools
from typing import Any

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ._compat import REGISTER_BUILTIN_HOOK


@functools.cache
def install(group_class: type) -> None:
    original = getattr(DistributedDataParallel, REGISTER_BUILTIN_HOOK)

    @functools.wraps(original)
    def register(model: Any, comm_hook_type: Any) -> Any:
        is_ours = isinstance(model.process_group, group_class)
        if not is_ours or comm_hook_type != dist.BuiltinCommHookType.FP16_COMPRESS:
            return original(model, comm_hook_type)

        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

        return model.register_comm_hook(model.process_group, fp16_compress_hook)

    setattr(DistributedDataParallel, REGISTER_BUILTIN_HOOK, register)
