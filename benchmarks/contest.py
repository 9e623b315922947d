"""Lets jobs take turns, so that the machine's moods hit all of them alike.

Each job is started once. It is stopped while the others run, since some libraries use a core even
when they are idle. A job may offer several forms of its work.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

TURN_SECONDS = 0.3


@dataclass
class Entry:
    library: str
    setting: str
    # Each has its own further environment.
    commands: list[tuple[list[str], dict[str, str]]]
    ranks: int = 2
    # False for one that idles quietly, and would take a stop for a death.
    stops: bool = True
    lines: list[IO[str]] = field(default_factory=list)
    pids: list[int] = field(default_factory=list)
    # For each form, the seconds that a call took in each round.
    times: dict[str, list[float]] = field(default_factory=dict)

    def signal(self, number: int) -> None:
        for pid in self.pids if self.stops else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def time(self, form: str, calls: int) -> float:
        for line in self.lines:
            print(json.dumps([form, calls]), file=line, flush=True)
        return max(float(line.readline()) for line in self.lines)


def serve(forms: dict[str, Callable[[], Any]]) -> None:
    """A rank's side. It returns when the contest is over."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["CONTEST"])
        line = connection.makefile("rw")
        print(json.dumps([os.getpid(), list(forms)]), file=line, flush=True)
        while request := line.readline():
            form, calls = json.loads(request)
            # The first call also brings the ranks together.
            forms[form]()
            start = time.perf_counter()
            for _ in range(calls):
                forms[form]()
            print((time.perf_counter() - start) / calls, file=line, flush=True)


@contextlib.contextmanager
def _running(entry: Entry) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/contest")
        listener.listen()
        common = os.environ | {"CONTEST": f"{folder}/contest"}
        processes = [subprocess.Popen(words, env=common | more) for words, more in entry.commands]
        try:
            for _ in range(entry.ranks):
                while not select.select([listener], [], [], 0.1)[0]:
                    if any(process.poll() is not None for process in processes):
                        raise SystemExit(f"{entry.library} did not start")
                with listener.accept()[0] as connection:
                    entry.lines.append(connection.makefile("rw"))
                pid, forms = json.loads(entry.lines[-1].readline())
                entry.pids.append(pid)
                entry.times = {form: [] for form in forms}
            entry.signal(signal.SIGSTOP)
            yield
        finally:
            entry.signal(signal.SIGCONT)
            for line in entry.lines:
                line.close()
            for process in processes:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(30)
                process.kill()


def hold(entries: list[Entry], rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        for entry in entries:
            stack.enter_context(_running(entry))
        for _ in range(rounds):
            for entry in entries:
                entry.signal(signal.SIGCONT)
                for form, times in entry.times.items():
                    calls = max(int(TURN_SECONDS / entry.time(form, 2)), 3)
                    times.append(entry.time(form, calls))
                entry.signal(signal.SIGSTOP)


def report(entries: list[Entry]) -> None:
    """The ratios are to the first form of the first entry."""
    base = next(iter(entries[0].times.values()))
    print(f"{'library':10} {'setting':34} {'form':22} {'ms':>7} {'ratio':>6}  quartiles")
    for entry in entries:
        for form, times in entry.times.items():
            low, middle, high = statistics.quantiles([a / b for a, b in zip(times, base)])
            print(
                f"{entry.library:10} {entry.setting:34} {form:22} "
                f"{statistics.median(times) * 1e3:7.2f} {middle:6.2f}  {low:.2f}-{high:.2f}"
            )
