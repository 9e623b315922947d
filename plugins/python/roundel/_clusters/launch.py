"""run(), which calls a function on the ranks that `roundel run` starts."""

from __future__ import annotations

import functools
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from .._core import RoundelError
from .call_protocol import TICKET_VARIABLE, Request, pickled
from .call_server import CallServer
from .job import join_names, require_count, without_foreign

T = TypeVar("T")

LAUNCHER = Path(__file__).parents[1] / "bin" / "roundel"
RANK_MODULE = f"{__package__}.launched_rank"
# The launcher's exit status for a bad flag or value.
EXIT_USAGE = 2


def run(
    func: Callable[..., T],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int = 1,
    min_num_proc: int | None = None,
    max_num_proc: int | None = None,
    slots: int | None = None,
    reset_limit: int | None = None,
    cooldown_range: Sequence[float] | None = None,
    hosts: str | None = None,
    hostfile: str | os.PathLike[str] | None = None,
    host_discovery_script: str | os.PathLike[str] | None = None,
    start_timeout: float | None = None,
    ssh_port: int | None = None,
    ssh_identity_file: str | os.PathLike[str] | None = None,
    disable_cache: bool | None = None,
    output_filename: str | os.PathLike[str] | None = None,
    verbose: int | None = None,
    use_gloo: bool | None = None,
    use_mpi: bool | None = None,
    mpi_args: str | None = None,
    network_interface: str | None = None,
    network_interfaces: Iterable[str] | None = None,
    executable: str | os.PathLike[str] | None = None,
    np: int | None = None,
    min_np: int | None = None,
    max_np: int | None = None,
    grace: float | None = None,
) -> list[T]:
    """Calls `func(*args, **kwargs)` on the ranks of a new job, and gives the results in rank order.

    `func` calls init(). `np` is another name for `num_proc`, `executable` is the ranks' Python, and
    the other arguments are flags of `roundel run`. If a rank fails the others get `grace` seconds
    to end, and its exception is raised here, or RoundelError if it died. An elastic job gives the
    results of the ranks that it ended with.
    """
    size = require_count("num_proc", num_proc if np is None else np)
    elastic_flags = _flags(
        min_np=min_num_proc if min_np is None else min_np,
        max_np=max_num_proc if max_np is None else max_np,
        host_discovery_script=host_discovery_script,
    )
    flags = _flags(
        num_proc=size,
        slots_per_host=slots,
        reset_limit=reset_limit,
        blacklist_cooldown_range=cooldown_range,
        hosts=hosts,
        hostfile=hostfile,
        start_timeout=start_timeout,
        grace=grace,
        ssh_port=ssh_port,
        ssh_identity_file=ssh_identity_file,
        disable_cache=bool(disable_cache),
        output_filename=output_filename,
        verbose=bool(verbose),
        gloo=bool(use_gloo),
        mpi=bool(use_mpi),
        mpi_args=mpi_args,
        network_interfaces=join_names(network_interface or network_interfaces or ()) or None,
    )
    call = pickled("the function or its arguments", functools.partial(func, *args, **kwargs or {}))
    # Another Python must not get this one's libraries before its own.
    request = Request(call, sys.path, executable is None, is_elastic=bool(elastic_flags))
    is_local = not (hostfile or host_discovery_script) and _is_localhost(hosts)
    python = os.fspath(executable or sys.executable)

    with CallServer(request, is_local) as server:
        words = [*flags, *elastic_flags, "--", python, "-u", "-m", RANK_MODULE]
        status = _launch(words, {TICKET_VARIABLE: server.ticket.encode()})
    if status != 0 or not (request.is_elastic or len(server.results) == size):
        raise _error_of(server, status)
    if server.corruption is not None:
        raise server.corruption.to_exception()
    return [pickle.loads(result) for _, result in sorted(server.results)]


def _flags(**values: object) -> list[str]:
    words = []
    for name, value in values.items():
        if value is None or value is False:
            continue
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words += map(str, value if isinstance(value, (list, tuple)) else [value])
    return words


def _is_localhost(hosts: str | None) -> bool:
    names = {each.partition(":")[0] for each in (hosts or "localhost").split(",")}
    return names <= {"localhost", "127.0.0.1"}


def _launch(words: Sequence[str], variables: Mapping[str, str]) -> int:
    """Returns or raises only once the job's last process has gone."""
    environment = without_foreign({**os.environ, **variables})
    launcher = subprocess.Popen([LAUNCHER, "run", *words], env=environment)
    try:
        return launcher.wait()
    finally:
        # Ctrl-C in a terminal reaches the launcher too, but a notebook's interrupt may not.
        launcher.terminate()
        try:
            launcher.wait()
        finally:
            # After a second interrupt, this cuts the grace period short.
            launcher.send_signal(signal.SIGINT)
            launcher.wait()


def _error_of(server: CallServer, status: int) -> Exception:
    ending = f"`roundel run` ended with status {status}"
    cause = server.cause()
    if cause is not None:
        if not cause.trace:
            cause = cause._replace(summary=f"{cause.summary}, and {ending}")
        return cause.to_exception()
    kind = ValueError if status == EXIT_USAGE else RoundelError
    return kind(f"roundel: {ending}; the reason is on standard error")
