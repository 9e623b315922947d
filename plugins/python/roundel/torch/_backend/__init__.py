"""The "roundel" backend of torch.distributed, which importing roundel.torch registers."""

from __future__ import annotations

import torch.distributed as dist

from ._group import NAME, RoundelGroup

dist.Backend.register_backend(NAME, RoundelGroup, devices=["cpu", "cuda"])
