"""One rank on Spark, as a child of the task's Python worker.

Spark reuses its workers. A process of its own leaves no job, variable or GPU memory behind in one,
and leaves the worker alive to say which rank crashed, and how.
"""

from __future__ import annotations

import ctypes
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import IO

from pyspark import cloudpickle

from .._runtime.lifecycle import shutdown
from .failures import Failure, capture

PR_SET_PDEATHSIG = 1


def run_in_child(
    who: str, call: bytes, variables: Mapping[str, str], executable: str | None
) -> bytes | Failure:
    """Gives the pickled result of the pickled call."""
    # Files, because a pipe would stay open as long as any process that the rank has forked.
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as reply:
        pickle.dump((who, sys.path, executable is None, call), request)
        request.seek(0)
        descriptors = (request.fileno(), reply.fileno())
        command = [executable or sys.executable, "-u", "-m", __name__]
        command += map(str, (os.getpid(), *descriptors))
        code = subprocess.call(
            command, stdin=subprocess.DEVNULL, env=variables, pass_fds=descriptors
        )
        reply.seek(0)
        try:
            outcome: bytes | Failure = pickle.load(reply)
        except (EOFError, pickle.UnpicklingError):
            return Failure(who, f"{_describe_end(code)} before its function returned")
        return outcome


def _describe_end(code: int) -> str:
    if code < 0:
        return f"died of signal {-code} ({signal.strsignal(-code)})"
    return f"exited with code {code}"


def _end_with(parent: int) -> None:
    """Spark stops a task by killing its worker, and knows nothing of this process."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        sys.exit("roundel: the Spark worker that started this rank is not its parent")


def _pickle_result(result: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(result))
    except Exception as error:
        raise pickle.PicklingError(f"roundel: the result cannot be pickled: {error}") from error


def _attempt(request: IO[bytes]) -> bytes | Failure:
    who, path, is_same_python, call = pickle.load(request)
    # The worker's path has what addPyFile() sent, but also its own Python's libraries.
    sys.path[:] = dict.fromkeys(path + sys.path if is_same_python else sys.path + path)
    try:
        result = pickle.loads(call)()
        # An elastic worker has captured its failure itself.
        return result if isinstance(result, Failure) else _pickle_result(result)
    except BaseException as error:
        return capture(who, error, cloudpickle.dumps)


def _main(parent: int, request_descriptor: int, reply_descriptor: int) -> None:
    _end_with(parent)
    with open(request_descriptor, "rb") as request, open(reply_descriptor, "wb") as reply:
        outcome = _attempt(request)
        pickle.dump(outcome, reply)
    if isinstance(outcome, Failure):
        # An orderly exit would wait for threads that the function had no chance to stop.
        os._exit(1)
    shutdown()


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
