"""Watches the processes of examples/elastic_trainer, and checks what they print."""

import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from collections import defaultdict
from typing import NamedTuple

from harness import BIN, ROUNDEL, TIMEOUT, environment

TRAINER = BIN / "elastic_trainer"
# So many steps that only the test ends it.
ENDLESS = (10**9, 1)

JOINED = re.compile(r"epoch (\d+): rank (\d+) of (\d+), process (\d+), from step (\d+)")
END = re.compile(r"epoch (\d+): ended with step (\d+) committed")
REPORT = re.compile(r"step (\d+) total (\d+) accuracy ([\d.]+) weights (\w+) ranks (\d+)")


class Epoch(NamedTuple):
    number: int
    # By rank.
    processes: list
    seen_at: float


class Watch:
    def __init__(self):
        self.changed = threading.Condition()
        self.lines = []
        self.epochs = []
        self.members = defaultdict(dict)
        self.readers = []

    def follow(self, stream):
        own = os.dup(stream.fileno())
        self.readers.append(threading.Thread(target=self.read, args=[own], daemon=True))
        self.readers[-1].start()

    def read(self, descriptor):
        with open(descriptor, "rb") as stream:
            self.take(stream)

    def take(self, stream):
        for line in stream:
            with self.changed:
                self.lines.append(line.decode())
                if joined := JOINED.search(self.lines[-1]):
                    self.note_rank(*map(int, joined.groups()[:4]))
                self.changed.notify_all()

    def note_rank(self, epoch, rank, size, process):
        members = self.members[epoch]
        members[rank] = process
        if len(members) == size:
            self.epochs.append(Epoch(epoch, [members[i] for i in range(size)], time.monotonic()))

    @property
    def text(self):
        return "".join(self.lines)

    def wait(self, find):
        with self.changed:
            found = self.changed.wait_for(find, TIMEOUT)
            assert found, self.text[-6000:]
            return found

    def group(self, size=None, after=None, without=()):
        """The first epoch that fits, once all of its ranks have the state."""

        def fits(epoch):
            return (
                size in (None, len(epoch.processes))
                and (after is None or epoch.number > after.number)
                and not set(without) & set(epoch.processes)
            )

        return self.wait(lambda: next(filter(fits, self.epochs), None))

    def says(self, pattern):
        return self.wait(lambda: re.search(pattern, self.text))

    def trains(self, size):
        """Waits for a group of that size to report a step beyond any so far."""

        def latest():
            reports = REPORT.findall(self.text)
            return max(((int(each[0]), int(each[4])) for each in reports), default=(0, 0))

        before = latest()[0]
        self.wait(lambda: (now := latest())[0] > before and now[1] == size)

    def check(self):
        """Returns the last accuracy."""
        weights = {}
        committed = 0
        for line in self.lines:
            if report := REPORT.search(line):
                step, total = int(report[1]), int(report[2])
                assert total == step * (step + 1) // 2, "a step was lost, or applied twice"
                assert weights.setdefault(step, report[4]) == report[4], f"they differ at {step}"
                committed, accuracy = max(committed, step), float(report[3])
        starts = defaultdict(set)
        for epoch, *_, step in JOINED.findall(self.text):
            starts[int(epoch)].add(int(step))
        # A rank whose broadcast failed prints nothing, so those of one epoch agree.
        assert all(len(steps) == 1 for steps in starts.values()), starts
        for ended, step in set(END.findall(self.text)):
            later = [min(steps) for epoch, steps in starts.items() if epoch > int(ended)]
            assert min(later, default=int(step)) >= int(step), "a committed step was lost"
        assert committed > 0
        return accuracy


@contextlib.contextmanager
def launched(*flags, command=(TRAINER, *ENDLESS), entry=(), **variables):
    """A watch on `roundel run`, with the launcher as its `process`."""
    words = [*entry, ROUNDEL, "run", *flags, *command]
    watch = Watch()
    with subprocess.Popen(
        [str(word) for word in words],
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as watch.process:
        watch.follow(watch.process.stdout)
        try:
            yield watch
        finally:
            watch.process.kill()
            watch.readers[0].join(TIMEOUT)


def status_of(watch):
    status = watch.process.wait(TIMEOUT)
    watch.readers[0].join(TIMEOUT)
    return status


def follow_all(job):
    """Starts the ranks of a ranks.Job, with no launcher."""
    watch = Watch()
    for rank in job.start_all():
        watch.follow(rank.process.stdout)
    return watch


def kill(*processes, number=signal.SIGKILL):
    for process in processes:
        os.kill(process, number)
    return processes
