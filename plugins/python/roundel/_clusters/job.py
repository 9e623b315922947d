"""Turns processes that a cluster's scheduler has started into the ranks of one job."""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, SupportsIndex

from .._core import RoundelError, read_option

# With either of these, ranks would try to meet in the store of some other job.
FOREIGN_VARIABLES = ("TORCHELASTIC_USE_AGENT_STORE", "ROUNDEL_STORE")
LOOPBACK = "127.0.0.1"
MAX_PORT = 65535
# Whole GPUs, and MIG's parts of them. Capabilities 0 to 2 are for managing the GPUs.
GPU_FILES = ("nvidia[0-9]*", "nvidia-caps/nvidia-cap[3-9]", "nvidia-caps/nvidia-cap[1-9][0-9]*")


class Host(NamedTuple):
    key: str
    name: str
    address: str


class SlotInfo(NamedTuple):
    """A process's place in the job. `worker` is the scheduler's number for it."""

    worker: int
    host: Host
    rank: int
    size: int
    local_rank: int
    local_size: int
    cross_rank: int
    cross_size: int

    def __str__(self) -> str:
        return f"rank {self.rank} ({self.host.name})"


def this_host(address: str) -> Host:
    """Ranks have one key if the library counts them as local. Names need not differ."""
    key = name = socket.gethostname()
    with contextlib.suppress(OSError):
        key = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    with contextlib.suppress(OSError):
        key += f"/{os.stat('/proc/self/ns/net').st_ino}"
    with contextlib.suppress(OSError):
        gpus = sorted(file.name for each in GPU_FILES for file in Path("/dev").glob(each))
        key = "/".join([key, *gpus])
    return Host(key, name, address)


def assign_slots(hosts: Sequence[Host]) -> list[SlotInfo]:
    """Takes each worker's host, and gives slots in rank order. A host's ranks are consecutive."""
    workers_of: dict[str, list[int]] = {}
    for worker, host in enumerate(hosts):
        workers_of.setdefault(host.key, []).append(worker)

    cross_sizes = Counter(local for each in workers_of.values() for local in range(len(each)))
    assigned: Counter[int] = Counter()
    slots: list[SlotInfo] = []
    for workers in workers_of.values():
        for local, worker in enumerate(workers):
            in_job = (len(slots), len(hosts))
            across = (assigned[local], cross_sizes[local])
            slots.append(SlotInfo(worker, hosts[worker], *in_job, local, len(workers), *across))
            assigned[local] += 1
    return slots


def job_variables(
    start_timeout: float, nics: Iterable[str] | None, extra: Mapping[str, object] | None
) -> dict[str, str]:
    """What the driver gives to all ranks of a new job."""
    variables = {name: value for name, value in os.environ.items() if name.startswith("ROUNDEL_")}
    variables["ROUNDEL_START_TIMEOUT"] = str(start_timeout)
    if nics:
        variables["ROUNDEL_IFACE"] = join_names(nics)
    variables.update({name: str(value) for name, value in (extra or {}).items()})
    variables["ROUNDEL_SECRET"] = secrets.token_hex(32)
    return without_foreign(variables)


def join_names(names: Iterable[str]) -> str:
    if isinstance(names, str):
        return names
    return ",".join(sorted(names) if isinstance(names, (set, frozenset)) else names)


def without_foreign(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in FOREIGN_VARIABLES}


def slot_variables(slot: SlotInfo, address: str, port: int) -> dict[str, str]:
    variables = {
        "RANK": slot.rank,
        "WORLD_SIZE": slot.size,
        "LOCAL_RANK": slot.local_rank,
        "LOCAL_WORLD_SIZE": slot.local_size,
        "MASTER_ADDR": address,
        "MASTER_PORT": port,
        "HOROVOD_RANK": slot.rank,
        "HOROVOD_SIZE": slot.size,
        "HOROVOD_LOCAL_RANK": slot.local_rank,
        "HOROVOD_LOCAL_SIZE": slot.local_size,
        "HOROVOD_CROSS_RANK": slot.cross_rank,
        "HOROVOD_CROSS_SIZE": slot.cross_size,
        "HOROVOD_HOSTNAME": slot.host.name,
    }
    return {name: str(value) for name, value in variables.items()}


def device_variables(
    slot: SlotInfo,
    slots: Sequence[SlotInfo],
    devices: Sequence[Sequence[str]] | Mapping[int, Sequence[str]],
) -> dict[str, str]:
    """Takes the GPUs that the scheduler gave to each worker, and shows a rank those of its host.

    The local rank then leads to its own, and copies between a host's ranks have both ends.
    """
    in_order = sorted(slots, key=lambda each: each.local_rank)
    neighbours = (each.worker for each in in_order if each.host.key == slot.host.key)
    visible = dict.fromkeys(device for worker in neighbours for device in devices[worker])
    return {"CUDA_VISIBLE_DEVICES": ",".join(visible)} if visible else {}


def reserve_rendezvous_port(
    slots: Sequence[SlotInfo], variables: Mapping[str, str]
) -> socket.socket:
    """On rank 0's host, gives a socket whose name is MASTER_ADDR and MASTER_PORT."""
    return reserve_port(_rendezvous_address(slots), variables)


def reserve_port(address: str, variables: Mapping[str, str]) -> socket.socket:
    """It never listens. While it is open a rank can listen there, as both set SO_REUSEADDR."""
    allowed = variables.get("ROUNDEL_PORTS", os.environ.get("ROUNDEL_PORTS", "")).strip()
    ports = parse_ports(allowed)
    refusal = None
    # An exclusive bind keeps clear of other jobs' reservations. It also fails for a minute after
    # a connection has closed, which could use up a short range.
    for exclusive in (True, False):
        for port in ports:
            try:
                return _hold(address, port, exclusive)
            except OSError as error:
                refusal = error.strerror
    which = f"a port of ROUNDEL_PORTS={allowed}" if allowed else "a port"
    raise RoundelError(f"roundel: cannot reserve {which} on {address}: {refusal}")


def parse_ports(text: str) -> Sequence[int]:
    """The ports to try for a value of ROUNDEL_PORTS. With 0, the system chooses."""
    first, _, last = (read_option("ROUNDEL_PORTS", os.fsencode(text)) or "0-0").partition("-")
    return range(int(first), int(last) + 1)


def _hold(address: str, port: int, exclusive: bool) -> socket.socket:
    holder = socket.socket(_family_of(address))
    try:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, not exclusive)
        holder.bind((address, port))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    except OSError:
        holder.close()
        raise
    return holder


def _rendezvous_address(slots: Sequence[SlotInfo]) -> str:
    own = slots[0].host
    other = next((slot.host for slot in slots if slot.host.key != own.key), None)
    if other is None:
        return LOOPBACK
    address = _resolve(own.address)
    if not address.startswith("127.") and address != "::1":
        return address

    # Debian maps a host's own name to loopback. Connecting a datagram socket sends nothing, and
    # shows by which address this host reaches another.
    peer = _resolve(other.address)
    with socket.socket(_family_of(peer), socket.SOCK_DGRAM) as probe:
        probe.connect((peer, MAX_PORT))
        return str(probe.getsockname()[0])


def _resolve(name: str) -> str:
    try:
        return str(socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)[0][4][0])
    except OSError as error:
        raise RoundelError(f"roundel: cannot find the address of {name}: {error}") from None


def _family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def require_count(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, SupportsIndex) or value.__index__() < least:
        raise ValueError(f"roundel: {name} is {value!r}, not a whole number of {least} or more")
    return value.__index__()


def warn_of_ignored(caller: str, **arguments: object) -> None:
    names = ", ".join(name for name, value in arguments.items() if value)
    if names:
        warnings.warn(f"roundel: {caller} ignores {names}", stacklevel=3)
