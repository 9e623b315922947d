"""Lets jobs take short turns, so that changes in the machine's load affect all of them alike."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .works import Work

TURN_SECONDS = 0.05
TRIAL_ROUNDS = 3
SETTINGS_KEPT = 2
ANSWER_BYTES = 64


@dataclass(eq=False)
class Job:
    """It is started once, and stopped between its turns, since some libraries never idle."""

    # Each has its own further environment.
    commands: list[tuple[list[str], dict[str, str]]]
    ranks: int = 2
    # False for one that idles quietly, and would take a stop for a death.
    stops: bool = True
    _lines: list[socket.socket] = field(default_factory=list)
    _pids: list[int] = field(default_factory=list)

    def _signal(self, number: int) -> None:
        for pid in self._pids if self.stops or number == signal.SIGKILL else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def order(self, *words: object) -> float:
        """Gives the slowest rank's answer."""
        self._signal(signal.SIGCONT)
        for line in self._lines:
            line.sendall(f"{' '.join(map(str, words))}\n".encode())
        answers, silent = [], list(self._lines)
        while silent:
            for line in select.select(silent, [], [])[0]:
                silent.remove(line)
                answers.append(line.recv(ANSWER_BYTES))
            if b"" in answers:
                raise SystemExit(f"this has failed: {' '.join(self.commands[0][0])}")
        self._signal(signal.SIGSTOP)
        return max(map(float, answers))

    def prepare(self, work: Work) -> None:
        self.order("prepare", work.collective, work.dtype, len(work.counts), *work.counts)

    def _accept_rank(
        self, listener: socket.socket, processes: list[subprocess.Popen[bytes]]
    ) -> None:
        while not select.select([listener], [], [], 0.1)[0]:
            if any(process.poll() is not None for process in processes):
                raise SystemExit(f"this did not start: {' '.join(self.commands[0][0])}")
        self._lines.append(listener.accept()[0])
        self._pids.append(int(self._lines[-1].recv(ANSWER_BYTES)))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/control")
            listener.listen()
            common = os.environ | {"COMPARISON_SOCKET": f"{folder}/control"}
            processes = [
                subprocess.Popen(words, stdin=subprocess.DEVNULL, env=common | more)
                for words, more in self.commands
            ]
            try:
                for _ in range(self.ranks):
                    self._accept_rank(listener, processes)
                self._signal(signal.SIGSTOP)
                yield
            except BaseException:
                # A rank that is in the middle of a turn would not notice that its line has closed.
                self._signal(signal.SIGKILL)
                raise
            finally:
                self._signal(signal.SIGCONT)
                for line in self._lines:
                    line.close()
                for process in processes:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(10)
                    process.terminate()


class Setting(NamedTuple):
    words: str
    job: Job
    variant: int = 0


class Runner(NamedTuple):
    """A library, whose best setting counts. One without settings is left out."""

    name: str
    settings: Sequence[Setting]
    # If it differs from the race's.
    work: Work | None = None


class Race(NamedTuple):
    name: str
    work: Work
    # The others are compared with the first.
    runners: Sequence[Runner]


class Result(NamedTuple):
    name: str
    setting: str
    # For a call, in each round.
    seconds: list[float]


def _take_turns(calls: dict[Setting, int], rounds: int) -> dict[Setting, list[float]]:
    times: dict[Setting, list[float]] = {each: [] for each in calls}
    for _ in range(rounds):
        for each, count in calls.items():
            times[each].append(each.job.order("time", each.variant, count))
    return times


def _calls_in_a_turn(setting: Setting) -> int:
    setting.job.order("check", setting.variant)
    calls = 1
    while (seconds := setting.job.order("time", setting.variant, calls)) * calls < TURN_SECONDS / 8:
        calls *= 8
    return max(int(TURN_SECONDS / seconds), 1)


def _by_speed(runner: Runner, times: dict[Setting, list[float]]) -> list[Setting]:
    timed = [each for each in runner.settings if each in times]
    return sorted(timed, key=lambda each: statistics.median(times[each]))


def run(race: Race, rounds: int) -> list[Result]:
    """Short trial rounds keep each library's two best settings, and the better one counts."""
    runners = [each for each in race.runners if each.settings]
    works = {each.job: runner.work or race.work for runner in runners for each in runner.settings}
    for job, work in works.items():
        job.prepare(work)

    calls: dict[Setting, int] = {}
    for runner in runners:
        own = {each: _calls_in_a_turn(each) for each in runner.settings}
        trials = _take_turns(own, TRIAL_ROUNDS) if len(own) > SETTINGS_KEPT else None
        calls |= {
            each: own[each]
            for each in (_by_speed(runner, trials) if trials else [*own])[:SETTINGS_KEPT]
        }
    times = _take_turns(calls, rounds)

    for job in works:
        job.prepare(Work())
    fastest = [_by_speed(runner, times)[0] for runner in runners]
    return [Result(runner.name, best.words, times[best]) for runner, best in zip(runners, fastest)]
