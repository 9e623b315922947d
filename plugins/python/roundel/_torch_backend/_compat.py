"""The private names of torch.distributed that registering the backend needs.

Every program that imports PyTorch comes here, so one that has moved must not fail the import.
"""

from __future__ import annotations

from typing import Any

from torch.distributed import distributed_c10d as c10d

MAKE_GROUP = "_new_process_group_helper"
SET_TIMEOUT = "_set_pg_timeout"


def backends_by_device(backend: str) -> dict[str, str]:
    names = c10d.BackendConfig(backend).get_device_backend_map()
    return {device: str(name) for device, name in names.items()}


def rename_backend(group: Any, name: str) -> None:
    """Sets what get_backend() gives, and what new_group() takes by default."""
    c10d._world.pg_map[group] = name, *c10d._world.pg_map[group][1:]
    c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(name))
